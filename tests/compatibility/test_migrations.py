"""Stored data that no fixture has."""

import copy

import torch
from torch import nn

import subspan
from subspan.engine.growth import Growth
from subspan.runs import migrations


def boosted():
    model = nn.Linear(2, 1)
    data = torch.eye(2), torch.ones(2, 1)
    return subspan.Boosted(torch.optim.SGD(model.parameters(), 0.1), model, nn.MSELoss(), data, every=2)


def test_a_subspace_search_without_averages_or_an_allowance_loads():
    current = boosted().state_dict()
    early = copy.deepcopy(current)
    del early["outer"]["rule"]["averages"], early["outer"]["rule"]["allowance"]
    optimizer = boosted()
    optimizer.load_state_dict(early)
    assert optimizer.state_dict()["outer"]["rule"]["allowance"] == current["outer"]["rule"]["allowance"]


def test_a_current_search_is_left_as_it_is():
    rule = {"anchors": {}, "averages": [{"weight": 1}], "allowance": {"saved": 7, "caution": 4}}
    checkpoint = {"outer": {"number": 3, "rule": rule}, "task": {}, "growth": {"power": 1, "rounds": 3, "limit": 2}}
    assert migrations.upgrade_checkpoint("model", checkpoint) == checkpoint


def test_a_run_that_began_without_growth_keeps_its_rate():
    growth = Growth(nn.Linear(1, 1), workers=4, power=1)
    growth.load_state_dict(migrations.upgrade_checkpoint("model", {"task": {}})["growth"])
    growth.keep_round([1.0])
    assert growth.factor == 1

import copy
import math
import tracemalloc

import pytest
import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from subspan import InputError, Updater
from subspan.optim.catalogue import NAMED
from subspan.optim.gradients import RowGradient
from subspan.runs.storage import load_state, save_state

TORCH = {
    "sgd": lambda p: torch.optim.SGD(p, 0.01),
    "momentum": lambda p: torch.optim.SGD(p, 0.01, momentum=0.9),
    "nesterov": lambda p: torch.optim.SGD(p, 0.01, momentum=0.9, nesterov=True),
    "adam": lambda p: torch.optim.Adam(p, 0.01),
    "adamw": lambda p: torch.optim.AdamW(p, 0.01),
    "nadam": lambda p: torch.optim.NAdam(p, 0.01),
    "adagrad": lambda p: torch.optim.Adagrad(p, 0.01),
    "adadelta": lambda p: torch.optim.Adadelta(p, 0.01),
    "rmsprop": lambda p: torch.optim.RMSprop(p, 0.01),
}


def network(sparse=False):
    torch.manual_seed(0)
    return nn.Sequential(nn.Embedding(30, 5, sparse=sparse), nn.Tanh(), nn.Linear(5, 1))


def backward(model, step, rows=None):
    ids = torch.randint(30, (8,), generator=torch.Generator().manual_seed(step)) if rows is None else rows
    (model(ids)[:, 0] - ids / 30).square().mean().backward()


def run(model, updater, steps, rows=None):
    for step in steps:
        backward(model, step, rows)
        updater.step()
    return model.state_dict()


def one_step(gradient, **stages):
    """Return what the pipeline makes of a gradient: minus the step that SGD takes at rate 1."""
    model = nn.Embedding(4, 2, _weight=torch.zeros(4, 2))
    Updater(model, {"name": "sgd", "lr": 1}, gradient=stages).step({"weight": gradient})
    return -model.weight.detach()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("choice", "reference"),
    [
        *(({"name": name.upper(), "lr": 0.01}, make) for name, make in TORCH.items()),
        ("Adam", torch.optim.Adam),
        (torch.optim.RAdam, torch.optim.RAdam),
        ("torch.optim:Adamax", torch.optim.Adamax),
        ({"name": "torch.optim.ASGD", "lr": 0.02}, lambda p: torch.optim.ASGD(p, 0.02)),
        ({"name": "adam", "betas": [0.5, 0.9]}, lambda p: torch.optim.Adam(p, betas=(0.5, 0.9))),
    ],
)
def test_dense_rules_equal_torch_over_100_steps(choice, reference):
    ours, theirs = network(), network()
    optimizer = reference(theirs.parameters())
    for step in range(100):
        backward(theirs, step)
        optimizer.step()
        optimizer.zero_grad()
    torch.testing.assert_close(run(ours, Updater(ours, choice), range(100)), theirs.state_dict(), rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMED)
@pytest.mark.parametrize("stages", [{}, {"accumulate": 2, "noise": 0.01, "clip_value": 0.1, "clip_norm": 0.2}])
def test_a_sparse_rule_that_is_not_lazy_equals_its_dense_twin(name, stages):
    ends = [
        run(model, Updater(model, {"name": name, "lr": 0.01, "lazy": False}, gradient=stages), range(100))
        for model in (network(sparse=True), network())
    ]
    torch.testing.assert_close(*ends)


@pytest.mark.parametrize("name", NAMED)
def test_a_lazy_rule_moves_touched_rows_as_the_dense_one_and_no_others(name):
    rows, start = torch.tensor([3, 7, 3, 3, 20]), network()[0].weight.detach()
    lazy, dense = (run(m, Updater(m, {"name": name, "lr": 0.01}), range(30), rows) for m in (network(True), network()))
    untouched = torch.isin(torch.arange(30), rows, invert=True)
    torch.testing.assert_close(lazy["0.weight"][rows], dense["0.weight"][rows])
    assert lazy["0.weight"][untouched].equal(start[untouched])
    assert not lazy["0.weight"][rows].equal(start[rows])


@pytest.mark.parametrize(("dtype", "fused"), [(torch.float32, False), (torch.float32, True), (torch.complex64, False)])
def test_adagrad_has_torchs_state_before_its_first_step(dtype, fused):
    """torch 2.11 fails without it."""
    model, options = nn.Linear(2, 1, dtype=dtype), {"initial_accumulator_value": 0.5, "fused": fused}
    expected = list(torch.optim.Adagrad(model.parameters(), **options).state.values())
    updater, found = Updater(model, {"name": "adagrad", **options}), []
    with register_optimizer_step_pre_hook(lambda rule, *_: found.extend(copy.deepcopy(list(rule.state.values())))):
        updater.step({name: torch.ones_like(parameter) for name, parameter in model.named_parameters()})
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_row_adagrad_follows_its_formula():
    model = nn.Embedding(2, 2, _weight=torch.zeros(2, 2))
    updater = Updater(model, {"name": "row_adagrad", "lr": 1})
    for _ in range(2):
        updater.step({"weight": RowGradient(torch.tensor([1, -1, 1]), torch.tensor([[1.0, 3], [9, 9], [0, 4]]))})
    moved = 1 / 5 + 1 / math.sqrt(50)  # the gradient is (1, 7), whose mean square is 25
    torch.testing.assert_close(model.weight.data, torch.tensor([[0, 0], [-moved, -7 * moved]]))


@pytest.mark.parametrize("name", NAMED)
def test_a_lazy_step_allocates_nothing_the_size_of_the_table(name):
    model = nn.Embedding(200_000, 4, sparse=True)
    updater = Updater(model, name, gradient={"clip_norm": 1, "noise": 0.1})

    def step():
        model(torch.tensor([5, 99_999, 5])).sum().backward()
        updater.step()

    step()  # makes the state
    tracemalloc.start()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        step()
        outside_torch = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0 < max(event.cpu_memory_usage for event in profile.events()) < 10_000
    assert outside_torch < 200_000


@pytest.mark.parametrize("sparse", [False, True])
def test_pipeline_stages_and_their_order(sparse):
    def gradient(*values):
        rows = torch.tensor(values, dtype=torch.float32).reshape(-1, 2)
        return (
            RowGradient(torch.arange(len(rows)), rows) if sparse else torch.cat([rows, torch.zeros(4 - len(rows), 2)])
        )

    def first(*values, **stages):
        return one_step(gradient(*values), **stages).flatten()[: len(values)].tolist()

    nan, inf = math.nan, math.inf
    assert first(nan, inf, -inf, 2, replace_nonfinite=True) == pytest.approx([0, 1e15, -1e15, 2])
    assert first(3, -9, clip_value=4) == [3, -4]
    assert first(3, 4, clip_norm=10) == [3, 4]
    assert first(3e37, 4e37, clip_norm=1) == pytest.approx([0.6, 0.8])
    assert first(3, inf, nan, 0, replace_nonfinite=True, clip_value=4, clip_norm=1) == pytest.approx([0.6, 0.8, 0, 0])
    assert all(abs(value) == 0.5 for value in first(0, 0, noise=1e6, clip_value=0.5))


def test_repeated_rows_are_summed_before_any_stage():
    repeated = RowGradient(torch.tensor([1, 1]), torch.tensor([[3.0, 5], [3, -4]]))
    assert one_step(repeated, clip_value=4)[1].tolist() == [4, 1]


def test_noise_has_the_given_deviation():
    model = nn.Embedding(100, 100, _weight=torch.zeros(100, 100))
    Updater(model, {"name": "sgd", "lr": 1}, gradient={"noise": 0.3}).step({"weight": torch.zeros(100, 100)})
    assert model.weight.std().item() == pytest.approx(0.3, rel=0.03)


@pytest.mark.parametrize("sparse", [False, True])
def test_accumulating_equals_one_larger_batch(sparse):
    halves, whole, rows = network(sparse), network(sparse), torch.tensor([1, 2, 2, 9])
    updater = Updater(halves, "adam", gradient={"accumulate": 2})
    for half, updates in zip(rows.chunk(2), (False, True), strict=True):
        backward(halves, 0, half)
        assert updater.step() is updates
    torch.testing.assert_close(halves.state_dict(), run(whole, Updater(whole, "adam"), [0], rows))


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("constant", {0: 1, 99: 1}),
        ("exponential", {19: 1, 20: 0.99, 45: 0.99**2}),
        ({"name": "milestones", "milestones": [10, 30], "factor": 0.5}, {9: 1, 10: 0.5, 30: 0.25}),
        ("linear", {0: 1, 25: 0.75, 100: 0}),
        ({"name": "cosine", "final": 0.2, "steps": 60}, {0: 1, 20: 0.8, 60: 0.2, 90: 0.2}),
        ({"name": "linear", "warmup": 20}, {0: 0.05, 9: 0.5, 20: 1, 60: 0.5}),
    ],
)
def test_schedules(schedule, expected):
    model = nn.Linear(1, 1, bias=False).double()
    updater, moves = Updater(model, {"name": "sgd", "lr": 1}, schedule=schedule, steps=100), []
    for _ in range(101):
        model.weight.data.zero_()
        model.weight.sum().backward()
        updater.step()
        moves.append(-model.weight.item())
    assert {step: moves[step] for step in expected} == pytest.approx(expected)


def test_the_plateau_schedule_cuts_after_its_patience():
    updater, rates = Updater(network(), {"name": "sgd", "lr": 1}, schedule={"name": "plateau", "final": 0.05}), []
    for improved in (True, False, True, False, False, False, False):
        updater.observe(improved)
        rates.append(updater.scheduled_lr)
    assert rates == pytest.approx([1, 1, 1, 1, 0.1, 0.1, 0.05])


def test_rate_and_trainable_set_change_without_losing_state():
    ours, theirs = network(), network()
    updater, optimizer = Updater(ours, "adam"), torch.optim.Adam(theirs.parameters())
    for step in range(30):
        if step in (10, 20):
            updater.lr = optimizer.param_groups[0]["lr"] = step / 1000
            updater.train_only("2" if step == 10 else "*")
            theirs[0].requires_grad_(step == 20)
        if step == 25:
            updater.reset("2.bias")
            del optimizer.state[theirs[2].bias]
        run(ours, updater, [step])
        backward(theirs, step)
        optimizer.step()
        optimizer.zero_grad()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*NAMED, "torch.optim.RAdam"])
@pytest.mark.parametrize("sparse", [False, True])
def test_state_survives_a_file_in_the_middle_of_accumulating(name, sparse, tmp_path):
    def make(model):
        return Updater(model, name, gradient={"accumulate": 3, "noise": 0.01}, schedule="cosine", steps=9)

    updater = make(model := network(sparse))
    run(model, updater, range(7))
    save_state(tmp_path / "state", updater.state_dict(), "torch")
    resumed = make(twin := copy.deepcopy(model))
    resumed.load_state_dict(load_state(tmp_path / "state", "torch"))
    torch.testing.assert_close(run(model, updater, range(7, 20)), run(twin, resumed, range(7, 20)), rtol=0, atol=0)


def test_a_parameter_without_a_gradient_is_skipped_and_none_at_all_is_an_error():
    model = network()
    updater, before = Updater(model, "adamw"), model[0].weight.clone()
    model[2].weight.sum().backward()
    assert updater.step()
    assert model[0].weight.equal(before)
    with pytest.raises(InputError, match="No trainable parameter has a gradient"):
        updater.step()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"optimizer": "adamm"}, "Did you mean 'adam'"),
        ({"optimizer": {"name": "adam", "momentum": 0.9}}, "has no option 'momentum'"),
        ({"optimizer": {"name": "adam", "betas": [2, 0.9]}}, "refuses the options"),
        ({"optimizer": "torch.optim.LBFGS"}, "evaluates the loss itself"),
        ({"optimizer": "torch.nn.Linear"}, "not a subclass"),
        ({"optimizer": "no.such:Thing"}, "Cannot import"),
        ({"gradient": {"clip_nrom": 1}}, "Did you mean 'clip_norm'"),
        ({"schedule": "cosin"}, "'cosine'"),
        ({"schedule": "cosine"}, "Set schedule.steps"),
        ({"schedule": {"factor": 0.5}}, "has no effect"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        Updater(network(), **arguments)


@pytest.mark.parametrize("name", ["adagrad", "row_adagrad", "adam"])
def test_the_state_of_a_smaller_table_is_refused(name):
    small, grown = (nn.Embedding(rows, 4, sparse=True) for rows in (10, 11))
    updater = Updater(small, name)
    small(torch.tensor([1])).sum().backward()
    updater.step()
    with pytest.raises(InputError, match="does not fit"):
        Updater(grown, name).load_state_dict(updater.state_dict())

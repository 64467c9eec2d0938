"""Adam without torch's Optimizer class takes the steps of that class."""

import copy

import pytest
import torch

from subspan import Updater


@pytest.mark.parametrize("options", [{}, {"weight_decay": 0.3}, {"betas": (0.5, 0.6)}])
@pytest.mark.parametrize(("name", "kind"), [("adam", torch.optim.Adam), ("adamw", torch.optim.AdamW)])
def test_the_bits_are_torchs(name, kind, options):
    ours = torch.nn.Linear(5, 3)
    theirs = copy.deepcopy(ours)
    steppers = Updater(ours, {"name": name, "lr": 0.1, **options}), kind(theirs.parameters(), lr=0.1, **options)
    for inputs in torch.randn(4, 7, 5, generator=torch.Generator().manual_seed(0)):
        for model, stepper in zip((ours, theirs), steppers, strict=True):
            model.zero_grad()
            model(inputs).square().sum().backward()
            stepper.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)

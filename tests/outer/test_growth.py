"""A learning rate that grows with the workers, on a loss whose stable rates are known."""

import pytest
import torch
from runs import records
from torch import nn

import subspan
from subspan.engine.growth import Growth
from subspan.optim.updater import start_afresh

pytestmark = pytest.mark.slow
RATE = 0.8  # gradient descent on (w − y)² diverges at a rate above 1


def fit(out, epochs, **outer):
    class Constant(nn.Module):
        def __init__(self):
            super().__init__()
            self.value = nn.Parameter(torch.zeros(1))
            self.register_buffer("largest", torch.zeros(1))

        def forward(self, x):
            if self.training:
                self.largest.copy_(self.largest.maximum(self.value.detach().abs()))
            return self.value.expand(len(x))

    model, y = Constant(), 1 + 0.01 * torch.randn(640, generator=torch.Generator().manual_seed(0))
    outer = {"rule": "subspace", "every": 8, "batch_size": 32, "history": 0} | outer
    settings = {"optimizer": {"name": "sgd", "lr": RATE}, "train.batch_size": 4, "outer": outer}
    result = subspan.fit(model, nn.MSELoss(), (y, y), out=out, epochs=epochs, workers=2, settings=settings)
    return model, result


def test_a_round_that_diverges_is_undone_and_a_resume_is_exact(tmp_path):
    model, whole = fit(tmp_path / "whole", 5, growth=1)
    undone = [line["step"] for line in records(tmp_path / "whole", "undone")]
    assert undone[0] < 3 * 160  # before the break below
    early = [line for line in records(tmp_path / "whole", "step") if line["step"] < undone[0] + 16]
    rounds = [line["step"] % undone[0] // 16 for line in early]
    assert len(set(rounds)) > 2
    assert [line["lr"] for line in early] == pytest.approx([RATE * 2 ** (number / 20) for number in rounds])
    assert model.value.item() == pytest.approx(1, abs=0.1)
    assert model.largest.item() < 1 + 3**0.5  # where the loss passes three times the first

    fit(tmp_path / "parts", 3, growth=1)
    assert fit(tmp_path / "parts", 5, growth=1)[1].weights_sha256 == whole.weights_sha256


def test_divergence_at_the_users_own_rate_is_still_an_error(tmp_path):
    with pytest.raises(subspan.RunError, match="diverged"):
        fit(tmp_path, 1, growth=1, scaling=1, every=80)


def test_the_rate_rises_gradually_after_a_resume_with_more_workers():
    alone, four = (Growth(nn.Linear(1, 1), workers, power=1) for workers in (1, 4))
    for _ in range(30):
        alone.keep_round([1.0])
    four.load_state_dict(alone.state_dict())
    assert four.factor == 1


def test_an_undone_round_leaves_no_accumulated_gradient():
    model = nn.Linear(1, 1, bias=False)
    before, updater = model.weight.item(), subspan.Updater(model, "sgd", gradient={"accumulate": 2})
    updater.step({"weight": torch.full((1, 1), 1000.0)})
    start_afresh(updater)
    assert [updater.step({"weight": torch.zeros(1, 1)}) for _ in range(2)] == [False, True]
    assert model.weight.item() == before

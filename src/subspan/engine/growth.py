"""Raise the learning rate of several workers gradually, and undo a round that diverges."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from subspan.engine.task import Loss

_RAMP = 20  # rounds; the loss is most sharply curved at the start
_TOLERANCE = 3  # times the largest loss of the first round
_RETREAT = 0.8  # the share of the power that is left after a round is undone


class Growth:
    """The factor on the learning rate, which rises from 1 to `workers` to the `power`.

    Merging the workers' moves removes noise, so they can take longer steps than one worker. How
    much longer is only found by trying. After a round that diverges, the factor is 1 again, and it
    rises to a lower limit. At a factor of 1, divergence ends the run as usual.
    """

    def __init__(self, model: nn.Module, workers: int, power: float) -> None:
        self._model = model
        self._workers = workers
        self._power = power
        self._rounds = 0  # since the start, or since one was undone
        self._limit: float | None = None
        self._buffers: list[Tensor] = []

    @property
    def factor(self) -> float:
        """The factor for the present round."""
        return math.pow(self._workers, self._power * min(self._rounds / _RAMP, 1))

    @property
    def limit(self) -> float:
        """The highest loss that is not divergence."""
        return self._limit or math.inf

    def begin_round(self) -> None:
        """Copy the running statistics, which a diverging round would spoil."""
        if self.factor > 1:
            self._buffers = [buffer.clone() for buffer in self._model.buffers()]

    def is_too_much(self, loss: Loss) -> bool:
        """Say whether a step's loss shows that the raised rate diverges."""
        return self.factor > 1 and not float(loss) < self.limit

    def keep_round(self, losses: Sequence[float]) -> None:
        """Hear all the workers' losses of a round that went well."""
        if self._limit is None:
            self._limit = _TOLERANCE * max(map(abs, losses))
        self._rounds += 1

    def undo_round(self) -> None:
        """Put the running statistics back, and lower the factor."""
        for buffer, saved in zip(self._model.buffers(), self._buffers, strict=True):
            buffer.copy_(saved)
        self._rounds = 0
        self._power *= _RETREAT

    def state_dict(self) -> dict[str, Any]:
        """Return what decides the factor and the limit."""
        rounds = {"rounds": self._rounds, "workers": self._workers}
        return {"power": self._power, "limit": self._limit} | rounds

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from what `state_dict` returned. With other workers, the rise begins again."""
        self._power = state["power"]
        self._rounds = state["rounds"] if state["workers"] == self._workers else 0
        self._limit = state["limit"]

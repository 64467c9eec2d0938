"""Outer rules for people who keep their own loop."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from torch import distributed as dist
from torch import nn
from torch.optim import Optimizer

from subspan.cluster.distributed import DistributedGroup
from subspan.cluster.group import Group
from subspan.engine.settings import TrainSettings
from subspan.outer.rounds import Rounds
from subspan.outer.settings import OuterSettings
from subspan.runs import migrations
from subspan.runs.settings import Table
from subspan.runtime.errors import InputError
from subspan.runtime.machine import is_under_torchrun
from subspan.tasks.problem import Problem, ProblemTask
from subspan.tasks.stepper import Loss

log = logging.getLogger(__name__)


class Boosted(Optimizer):
    """Wraps a torch optimizer, and every few steps searches its recent moves for a better point.

    After each round of `every` steps, in which the weights have moved from x by Δ, it sets them to

        x + Δ + Dα

    where the columns of D are Δ and the last few such steps, and α minimises the loss on one batch
    of `data`. The correction Dα is kept only if it lowers the loss on a second batch too. This is
    SEBOOST (Richardson et al., NeurIPS 2016).

    If torch.distributed is initialised, each round also merges the workers, so the model needs no
    `DistributedDataParallel`. All workers must then take the same number of steps.

    Args:
        optimizer: Takes the steps within a round.
        model: The module that it trains.
        loss: As for `fit`. Only the search uses it.
        data: As for `fit`. Only the search uses it, and it must be the same on every worker.
        every: The steps in a round.
        seed: Decides which examples each search draws.
        examples_per_step: The size of your batches on each worker, which `share` needs to know.
        **outer: Other keys of the `outer` settings, such as `history=4` or `rule="nesterov"`.

    Raises:
        InputError: If an argument or a setting is invalid. That includes `scaling` and
            `whole_epochs`, which need subspan's loop.

    Example:
        >>> import torch
        >>> model = nn.Linear(3, 1)
        >>> x = torch.randn(256, 3)
        >>> sgd = torch.optim.SGD(model.parameters(), lr=0.01)
        >>> optimizer = Boosted(sgd, model, nn.MSELoss(), (x, x[:, :1]), every=5)
        >>> for batch in x.split(16):
        ...     optimizer.zero_grad()
        ...     nn.functional.mse_loss(model(batch), batch[:, :1]).backward()
        ...     optimizer.step()
        >>> optimizer.last_round["round"]
        3
    """

    def __init__(
        self,
        optimizer: Optimizer,
        model: nn.Module,
        loss: Loss,
        data: Any,
        *,
        every: int,
        seed: int = 0,
        examples_per_step: int | None = None,
        **outer: Any,
    ) -> None:
        if not isinstance(optimizer, Optimizer):
            raise InputError(
                "Give Boosted a torch optimizer first, then the model, the loss and the data."
            )
        settings = OuterSettings.parse({"rule": "subspace", "every": every or 0, **outer}, "outer")
        if settings.scaling or settings.growth or settings.whole_epochs:
            raise InputError(
                "scaling, growth and whole_epochs are for subspan's own loop. "
                "Set the rate and the data yourself."
            )
        if settings.share and not examples_per_step:
            raise InputError("share counts work in examples. Give examples_per_step too.")
        # Optimizer.__init__ would make second copies of what `__getattr__` passes on.
        self.optimizer = optimizer
        self._every = every
        self._steps = 0
        self.last_round: Table = {}
        """The latest round's record, as in a run's log."""
        train = TrainSettings.parse({"seed": seed})
        self._membership = ExitStack()
        group = Group()
        if dist.is_available() and dist.is_initialized():
            workers = DistributedGroup(train.timeout, next(model.parameters()).device)
            group = self._membership.enter_context(workers)  # sync
        elif is_under_torchrun():
            log.warning("torch.distributed is not initialised, so this worker trains on its own.")
        self._examples = every * group.size * (examples_per_step or 0)  # in a round
        self._task = ProblemTask(Problem(model, loss, data), train, group)
        self._rounds = Rounds(model, settings, group) if settings.is_needed(group.size) else None
        if self._rounds:
            self._rounds.begin()  # sync

    def __getattr__(self, name: str) -> Any:
        """Pass on `param_groups` and the rest, so that schedulers and scalers work on this too."""
        if name == "optimizer":
            raise AttributeError(name)
        return getattr(self.optimizer, name)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear the gradients.

        Args:
            set_to_none: Drop them, rather than fill them with zeros.
        """
        self.optimizer.zero_grad(set_to_none)

    def step(self, closure: Callable[[], float] | None = None) -> float | None:  # type: ignore[override]
        """Take the wrapped optimizer's step, and end the round if it is due.

        Args:
            closure: Computes the loss again, for an optimizer that needs that.

        Returns:
            Whatever the wrapped optimizer's `step` returns.
        """
        if self._rounds and not self._steps:  # weights may have been loaded since `__init__`
            self._rounds.begin()  # sync
        loss = self.optimizer.step() if closure is None else self.optimizer.step(closure)
        self._steps += 1
        if self._rounds and self._steps % self._every == 0:
            self.last_round = self._rounds.end(self._task.samples, self._examples)  # sync
        return loss

    def state_dict(self) -> dict[str, Any]:
        """Return everything needed to continue, apart from the model's weights.

        Returns:
            The optimizer's state and the search's, as tensors and plain values.
        """
        outer = None
        if self._rounds:
            outer = self._rounds.state_dict() | {"snapshot": dict(self._rounds.snapshot)}
        return {"optimizer": self.optimizer.state_dict(), "steps": self._steps, "outer": outer}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Continue exactly where another Boosted was, even within a round.

        Args:
            state_dict: What its `state_dict` returned.

        Raises:
            InputError: If the state is a plain optimizer's.
        """
        if "optimizer" not in state_dict:
            raise InputError(
                "That state is not a Boosted's. Load it into the optimizer within, `.optimizer`."
            )
        self.optimizer.load_state_dict(state_dict["optimizer"])
        self._steps = state_dict["steps"]
        if self._rounds and (outer := state_dict["outer"]):
            self._rounds.load_state_dict(migrations.upgrade_rounds(outer))
            for name, weights in self._rounds.snapshot.items():
                weights.copy_(outer["snapshot"][name])

"""The user's own optimizer and scheduler, in the place of a Rule."""

import inspect
import logging
import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor
from torch.optim import Optimizer, lr_scheduler
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from subspan.optim.gradients import Gradients, RowGradient
from subspan.runs.settings import Table
from subspan.runtime.errors import InputError

log = logging.getLogger(__name__)
Interval = Literal["step", "epoch"]
_BY_STEP = lr_scheduler.OneCycleLR, lr_scheduler.CyclicLR


@dataclass
class OwnOptimizer:
    """Steps a torch optimizer as a hand-written loop would, and saves it with its scheduler."""

    optimizer: Optimizer
    scheduler: LRScheduler | None = None
    interval: Interval | None = None

    def __post_init__(self) -> None:
        if self.scheduler and getattr(self.scheduler, "optimizer", None) is not self.optimizer:
            raise InputError(
                "The scheduler is not of this optimizer. Give both, or a function that makes the "
                "scheduler from the optimizer."
            )
        if self.interval not in (None, "step", "epoch"):
            raise InputError(f"scheduler_interval is {self.interval!r}. Give 'step' or 'epoch'.")
        if self.interval and not self.scheduler:
            raise InputError("scheduler_interval is given without a scheduler. Give one too.")
        groups = self.optimizer.param_groups
        if any("lr" not in group for group in groups):
            raise InputError("The optimizer has no learning rate. Give each of its groups an 'lr'.")
        is_by_step = isinstance(self.scheduler, _BY_STEP)
        if self.scheduler and not (self.interval or is_by_step or groups[0]["lr"]):
            log.warning(
                "The scheduler is stepped after each epoch, and gives the first a rate of 0. "
                'If it counts steps, pass scheduler_interval="step".'
            )
        self.interval = self.interval or ("step" if is_by_step else "epoch")
        self._scheduled = 0
        self._parameters: Mapping[str, Tensor] = {}
        if self.scheduler:
            # A run is known by the rates that it began with. Most schedulers note them so too.
            for group in groups:
                group.setdefault("initial_lr", group["lr"])
        self._first_rate = float(groups[0]["initial_lr" if self.scheduler else "lr"])

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        """Arrive in a worker. Pickling loses the mark by which a scheduler sees the steps."""
        vars(self).update(state)
        warnings.filterwarnings("ignore", r".*`optimizer\.step\(\)`", UserWarning)

    def attach(self, parameters: Mapping[str, Tensor]) -> None:
        """Take the model's parameters. Others would be neither trained nor saved."""
        own = {each for group in self.optimizer.param_groups for each in group["params"]}
        if strangers := own - set(parameters.values()):
            raise InputError(
                f"{len(strangers)} of the optimizer's parameters are not the model's. "
                "Make the optimizer from this model, and put all that is learned in it."
            )
        self._parameters = parameters

    def require_goal(self, goal: str) -> None:
        """Refuse a ReduceLROnPlateau that would take each improvement for a setback."""
        if isinstance(self.scheduler, ReduceLROnPlateau) and self.scheduler.mode != goal:
            raise InputError(
                f"The scheduler hears stop.metric, whose goal is {goal!r}. Give it mode={goal!r}."
            )

    def start(self) -> None:
        """Hear that a run starts afresh, which a scheduler that has been used does not."""
        if (count := getattr(self.scheduler, "last_epoch", 0)) > 0:
            log.warning(
                "The scheduler has already taken %d step(s), and goes on from there. "
                "To start it over, make it and the optimizer anew.",
                count,
            )

    def settings(self) -> Table:
        """Return the `optimizer` section that stands for it in the run's record."""
        return {"name": type(self.optimizer), "lr": self._first_rate}

    def fingerprint(self) -> Table:
        """Describe the groups and the scheduler, so that a run is not resumed with others."""
        groups = {}
        for number, group in enumerate(self.optimizer.param_groups):
            scheduled = {"lr"} if self.scheduler else set()
            if "base_momentum" in group:  # the scheduler cycles that too
                scheduled |= {"momentum", "betas"}
            options = {key: value for key, value in group.items() if key not in scheduled}
            groups[f"group {number}"] = _plain_ones(options | {"params": len(group["params"])})
        scheduler = self.scheduler and _describe(self.scheduler) | {"interval": self.interval}
        return {"optimizer": groups, "scheduler": scheduler}

    @property
    def factor(self) -> float:
        """What the scheduler has made of the first group's rate, as a share of that."""
        rate = self.optimizer.param_groups[0]["lr"]
        return float(rate / self._first_rate) if self._first_rate else 1

    def apply(self, gradients: Gradients, scale: float) -> None:
        """Take one step, with every group's rate times `scale`."""
        for name, gradient in gradients.items():
            self._parameters[name].grad = _as_torch(gradient, self._parameters[name])
        groups = self.optimizer.param_groups
        rates = [group["lr"] for group in groups]
        try:
            for group in groups:
                group["lr"] = group["lr"] * scale
            self.optimizer.step()
        finally:
            for group, rate in zip(groups, rates, strict=True):
                group["lr"] = rate
            for name in gradients:
                self._parameters[name].grad = None

    def advance(self, interval: Interval, count: int) -> None:
        """Step the scheduler until it has counted that many updates, or epochs."""
        if not self.scheduler or isinstance(self.scheduler, ReduceLROnPlateau):
            return
        while interval == self.interval and self._scheduled < count:
            self.scheduler.step()
            self._scheduled += 1

    def observe(self, value: float) -> None:
        """Tell a ReduceLROnPlateau the metric that picks the best weights."""
        if isinstance(self.scheduler, ReduceLROnPlateau):
            self.scheduler.step(value)

    def state_dict(self) -> dict[str, Any]:
        """Return both states, as a tree of tensors and plain values."""
        scheduler = self.scheduler and _packed(self.scheduler.state_dict())
        optimizer = _packed(self.optimizer.state_dict())
        names = {parameter: name for name, parameter in self._parameters.items()}
        groups = [[names[each] for each in g["params"]] for g in self.optimizer.param_groups]
        return {
            "optimizer": optimizer,
            "groups": groups,
            "scheduler": scheduler,
            "scheduled": self._scheduled,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from what `state_dict` returned."""
        for names in state["groups"][len(self.optimizer.param_groups) :]:  # a hook added these
            self.optimizer.add_param_group({"params": [self._parameters[name] for name in names]})
        self.optimizer.load_state_dict(_unpacked(state["optimizer"]))
        if self.scheduler:
            self.scheduler.load_state_dict(_unpacked(state["scheduler"]))
        self._scheduled = state["scheduled"]


def _as_torch(gradient: Tensor | RowGradient, parameter: Tensor) -> Tensor:
    if not isinstance(gradient, RowGradient):
        return gradient
    rows, values = gradient.summed()
    return torch.sparse_coo_tensor(rows[None], values, parameter.shape, check_invariants=False)


def _describe(scheduler: LRScheduler) -> Table:
    """Return a scheduler's name, and the arguments that it keeps under their own names."""
    kept = {name.lstrip("_"): value for name, value in vars(scheduler).items()}
    names = inspect.signature(type(scheduler)).parameters.keys() - {"last_epoch"}
    arguments = _plain_ones({name: value for name, value in kept.items() if name in names})
    parts = {str(i): _describe(part) for i, part in enumerate(kept.get("schedulers", ()))}
    return {"name": type(scheduler).__name__, **arguments, **parts}


def _plain_ones(options: Mapping[str, Any]) -> Table:
    return {name: str(value) for name, value in options.items() if _is_plain(value)}


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple | list | Counter):
        return all(map(_is_plain, value))
    return isinstance(value, str | int | float)


def _packed(value: Any) -> Any:
    """Spell out what JSON would lose: tuples, counters and keys that are not text.

    A function is left out. It is code, which the resuming program brings again.
    """
    if isinstance(value, Mapping):
        items = [[key, _packed(item)] for key, item in value.items() if not callable(item)]
        return {"counter" if isinstance(value, Counter) else "dict": items}
    if isinstance(value, tuple | list):
        return {"tuple" if isinstance(value, tuple) else "list": list(map(_packed, value))}
    return value.item() if type(value).__module__ == "numpy" and not value.ndim else value


def _unpacked(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return value
    ((kind, items),) = value.items()
    if kind in ("tuple", "list"):
        return (tuple if kind == "tuple" else list)(map(_unpacked, items))
    table = {key: _unpacked(item) for key, item in items}
    return Counter(table) if kind == "counter" else table

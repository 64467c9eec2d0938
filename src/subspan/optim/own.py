"""The user's own optimizer and scheduler, in the place of a Rule."""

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
        self.interval = self.interval or (
            "step" if isinstance(self.scheduler, _BY_STEP) else "epoch"
        )
        self._scheduled = 0
        for group in self.optimizer.param_groups:
            # A run is known by the rates that it began with, whatever has become of them.
            group.setdefault("initial_lr", group["lr"])

    def require_within(self, parameters: Mapping[str, Tensor]) -> None:
        """Refuse parameters that are not the model's, which would be neither trained nor saved."""
        own = {each for group in self.optimizer.param_groups for each in group["params"]}
        if strangers := own - set(parameters.values()):
            raise InputError(
                f"{len(strangers)} of the optimizer's parameters are not the model's. "
                "Make the optimizer from this model, and put all that is learned in it."
            )

    def settings(self) -> Table:
        """Return the `optimizer` section that stands for it in the run's record."""
        rate = float(self.optimizer.param_groups[0]["initial_lr"])
        return {"name": type(self.optimizer), "lr": rate}

    def fingerprint(self) -> Table:
        """Describe the groups and the scheduler, so that a run is not resumed with others."""
        # Schedulers change the rate, and some the momentum too.
        changing = {"lr", "momentum", "betas"} if self.scheduler else {"lr"}
        groups = [
            f"{len(group['params'])} tensors, "
            + ", ".join(f"{k}={v}" for k, v in group.items() if k not in changing and _is_plain(v))
            for group in self.optimizer.param_groups
        ]
        scheduler = self.scheduler and f"{type(self.scheduler).__name__} by {self.interval}"
        return {"parameter groups": groups, "scheduler": scheduler}

    @property
    def factor(self) -> float:
        """What the scheduler has made of the first group's rate, as a share of that."""
        group = self.optimizer.param_groups[0]
        return float(group["lr"] / group["initial_lr"]) if group["initial_lr"] else 1

    def apply(self, parameters: Mapping[str, Tensor], gradients: Gradients, scale: float) -> None:
        """Take one step, with every group's rate times `scale`."""
        for name, gradient in gradients.items():
            parameters[name].grad = _as_torch(gradient, parameters[name])
        groups = self.optimizer.param_groups
        rates = [group["lr"] for group in groups]
        try:
            for group in groups if scale != 1 else ():
                group["lr"] = group["lr"] * scale
            self.optimizer.step()
        finally:
            for group, rate in zip(groups, rates, strict=True):
                group["lr"] = rate
            for name in gradients:
                parameters[name].grad = None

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
        return {"optimizer": optimizer, "scheduler": scheduler, "scheduled": self._scheduled}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from what `state_dict` returned."""
        self.optimizer.load_state_dict(_unpacked(state["optimizer"]))
        if self.scheduler:
            self.scheduler.load_state_dict(_unpacked(state["scheduler"]))
        self._scheduled = state["scheduled"]


def _as_torch(gradient: Tensor | RowGradient, parameter: Tensor) -> Tensor:
    if not isinstance(gradient, RowGradient):
        return gradient
    rows, values = gradient.summed()
    return torch.sparse_coo_tensor(rows[None], values, parameter.shape, check_invariants=False)


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple):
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

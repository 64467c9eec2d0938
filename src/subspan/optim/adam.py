"""torch's Adam and AdamW, through their functional form.

The first `torch.optim.Optimizer` of a process spends two seconds importing torch's compiler. This
takes the same steps with the same state, and imports nothing.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam


class QuickAdam:
    """Stands in for an optimizer that has its default options, apart from `weight_decay`."""

    def __init__(self, groups: list[dict[str, Any]], is_decoupled: bool, decay: float) -> None:
        self.param_groups = groups
        self.defaults: dict[str, Any] = {}
        self.state: defaultdict[Tensor, dict[str, Any]] = defaultdict(dict)
        self._is_decoupled = is_decoupled
        self._decay = decay

    @classmethod
    def of(cls, kind: type, groups: list[dict[str, Any]], options: dict[str, Any]) -> Any:
        """Return the stand-in for `kind(groups, **options)`, or None if it cannot be one."""
        is_decoupled = kind is torch.optim.AdamW
        decay = options.get("weight_decay", 0.01 if is_decoupled else 0)
        is_plain = options.keys() <= {"weight_decay"} and type(decay) in (int, float) and decay >= 0
        is_adam = is_decoupled or kind is torch.optim.Adam
        return cls(groups, is_decoupled, decay) if is_adam and is_plain else None

    @torch.no_grad()
    def step(self) -> None:
        """Update each parameter that has a gradient, at its group's `lr`."""
        for group in self.param_groups:
            parameters = [each for each in group["params"] if each.grad is not None]
            states = [self._state_of(each) for each in parameters]
            adam(
                parameters,
                [each.grad for each in parameters],
                [state["exp_avg"] for state in states],
                [state["exp_avg_sq"] for state in states],
                [],
                [state["step"] for state in states],
                has_complex=any(each.is_complex() for each in parameters),
                decoupled_weight_decay=self._is_decoupled,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=group["lr"],
                weight_decay=self._decay,
                eps=1e-8,
                maximize=False,
            )

    def _state_of(self, parameter: Tensor) -> dict[str, Any]:
        state = self.state[parameter]
        if not state:
            state["step"] = torch.tensor(0.0)
            state["exp_avg"] = torch.zeros_like(parameter)
            state["exp_avg_sq"] = torch.zeros_like(parameter)
        return state

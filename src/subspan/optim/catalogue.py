"""The optimizers that have names, and the `optimizer` section that chooses one."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import torch
from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    field_serializer,
    field_validator,
    model_validator,
)
from torch import Tensor
from torch.optim import Optimizer

from subspan.runs.settings import Section, flatten, name_in
from subspan.runtime.errors import InputError, suggest
from subspan.runtime.imports import import_object


class RowAdagrad(Optimizer):
    """Adagrad with one accumulator for each row, so its state is tiny beside an embedding table."""

    def __init__(self, params: Iterable[Any], lr: float = 0.01, eps: float = 1e-10) -> None:
        if not eps >= 0:
            raise ValueError(f"Invalid epsilon value: {eps}")
        super().__init__(params, {"lr": lr, "eps": eps})

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> None:  # type: ignore[override]
        """Move each row by lr·g / (√s + eps), where s has grown by the row's mean of g²."""
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                squares: Tensor = parameter.grad.square()
                if squares.ndim > 1:
                    squares = squares.mean(list(range(1, squares.ndim)), keepdim=True)
                total = self.state[parameter].setdefault("sum", torch.zeros_like(squares))
                total.add_(squares)
                scale = total.sqrt().add_(group["eps"])
                parameter.addcdiv_(parameter.grad, scale, value=-group["lr"])


# Each name's class, and the options that make it what the name says.
NAMED: dict[str, tuple[type[Optimizer], dict[str, Any]]] = {
    "sgd": (torch.optim.SGD, {}),
    "momentum": (torch.optim.SGD, {"momentum": 0.9}),
    "nesterov": (torch.optim.SGD, {"momentum": 0.9, "nesterov": True}),
    "adam": (torch.optim.Adam, {}),
    "adamw": (torch.optim.AdamW, {}),
    "nadam": (torch.optim.NAdam, {}),
    "adagrad": (torch.optim.Adagrad, {}),
    "row_adagrad": (RowAdagrad, {}),
    "adadelta": (torch.optim.Adadelta, {}),
    "rmsprop": (torch.optim.RMSprop, {}),
}


def require_trusted(stored: Mapping[str, Any], changes: Mapping[str, Any]) -> None:
    """Refuse a run folder's optimizer if it is code to import, unless `changes` name one too."""
    name = str(stored.get("name"))
    is_known = name in NAMED or re.fullmatch(r"torch\.optim(\.[A-Za-z]\w*){1,2}", name)
    if not is_known and name_in(changes, "optimizer") is None:
        raise InputError(
            f"This run's optimizer is {name}, and a run folder may not choose code to import. "
            "If you trust it, repeat it as optimizer.name in `settings`."
        )


class OptimizerSettings(Section):
    """The rule that turns gradients into steps. Any other key is an option of the rule, as torch names it."""  # noqa: E501

    model_config = ConfigDict(extra="allow")

    name: str | type[Optimizer] = "adam"
    """`sgd`, `momentum`, `nesterov`, `adam`, `adamw`, `nadam`, `adagrad`, `row_adagrad`, `adadelta`
    or `rmsprop`, in any letter case; an import path such as `torch.optim.RAdam`; or from Python a
    class."""
    lr: float | None = Field(None, ge=0, le=1e38)
    """The learning rate. By default the rule's own."""
    lr_scale: dict[str, NonNegativeFloat] = {}
    """Factors on the rate for some parameters, by their name or a module's, such as `encoder.0`.
    The longest that fits counts."""
    lazy: bool = True
    """A row-sparse gradient changes only the rows it touches. If false it is made dense first."""

    @model_validator(mode="before")
    @classmethod
    def _from_name_alone(cls, value: Any) -> Any:
        if isinstance(value, Optimizer):
            raise InputError(
                'Give the optimizer as a name, a class or a table such as {"name": "adam", "lr": '
                "0.01}. Only fit() takes one that is made already."
            )
        return {"name": value} if isinstance(value, str | type) else value

    @field_validator("lr_scale", mode="before")
    @classmethod
    def _join_names(cls, factors: Any) -> Any:
        """In TOML, an unquoted `encoder.0` is a table within a table."""
        return flatten(factors) if isinstance(factors, Mapping) else factors

    @field_validator("name")
    @classmethod
    def _fold_case(cls, name: str | type[Optimizer]) -> str | type[Optimizer]:
        return name.lower() if isinstance(name, str) and name.lower() in NAMED else name

    @field_serializer("name")
    def _as_text(self, name: str | type[Optimizer]) -> str:
        return name if isinstance(name, str) else f"{name.__module__}.{name.__qualname__}"

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        accepted = dict(list(inspect.signature(self.rule).parameters.items())[1:])
        closure = inspect.signature(self.rule.step).parameters.get("closure")
        if closure and closure.default is closure.empty:
            raise InputError(
                f"{self.rule.__name__} evaluates the loss itself. "
                "Choose a rule that takes gradients."
            )
        if not any(option.kind is option.VAR_KEYWORD for option in accepted.values()):
            for option in self.options.keys() - accepted.keys():
                hint = suggest(option, {*accepted, *type(self).model_fields})
                raise InputError(
                    f"The optimizer {self._as_text(self.name)} has no option {option!r}. {hint}"
                )
        default_lr = getattr(accepted.get("lr"), "default", None)
        if self.lr is None and not isinstance(default_lr, float | int):
            raise InputError(
                f"The optimizer {self._as_text(self.name)} has no default rate. Set optimizer.lr."
            )
        return self

    @property
    def rule(self) -> type[Optimizer]:
        """The optimizer's class."""
        if not isinstance(self.name, str):
            return self.name
        if self.name in NAMED:
            return NAMED[self.name][0]
        if "." not in self.name and ":" not in self.name:
            raise InputError(f"Unknown optimizer {self.name!r}. {suggest(self.name, NAMED)}")
        rule = import_object(self.name)
        if not (isinstance(rule, type) and issubclass(rule, Optimizer)):
            raise InputError(f"{self.name} is not a subclass of torch.optim.Optimizer.")
        return rule

    @property
    def options(self) -> dict[str, Any]:
        """The arguments for the class, other than parameters and rate."""
        implied = NAMED[self.name][1] if self.name in NAMED else {}
        given = self.model_extra or {}
        return implied | {key: tuple(v) if isinstance(v, list) else v for key, v in given.items()}

    @property
    def rate(self) -> float:
        """The learning rate, given or default."""
        if self.lr is None:
            return float(inspect.signature(self.rule).parameters["lr"].default)
        return self.lr

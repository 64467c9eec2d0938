"""Apply one optimizer to named parameters, whose gradients may be dense or row-sparse."""

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from subspan.optim.adam import QuickAdam
from subspan.optim.catalogue import NAMED, OptimizerSettings, RowAdagrad
from subspan.optim.gradients import Gradients, RowGradient
from subspan.runtime import clock
from subspan.runtime.errors import InputError, suggest

_ROW_BY_ROW = {rule for rule, _ in NAMED.values()}  # a row's step depends on that row alone
_KERNELS: dict[type, str] = {
    torch.optim.SGD: "sgd",
    torch.optim.Adagrad: "adagrad",
    RowAdagrad: "row_adagrad",
}
RowKernel = Callable[[str, Tensor, Tensor, RowGradient, float, float], None]
"""Updates rows in place, given a `kernel_name`, the table, its state, a gradient, lr and eps."""


class Rule:
    """An optimizer and its state.

    Dense steps are torch's. So are row-sparse ones: the touched rows and their state stand in for
    the whole table during torch's step. Where a compiled kernel does the same, it is used.
    """

    def __init__(self, parameters: Mapping[str, Tensor], settings: OptimizerSettings) -> None:
        self.parameters = parameters
        self.settings = settings
        self._class = settings.rule
        self._options = settings.options
        self._state: defaultdict[Tensor, dict[str, Any]] = defaultdict(dict)
        self._lent: dict[str, dict[str, Tensor]] = {}
        self._scales = _scales_of(parameters, settings.lr_scale)
        self._kernel_name = kernel_name(settings)
        self.row_kernel: RowKernel | None = None
        """Takes the place of the CPU's kernel, for a task that brings one for its device."""
        if self._options:
            self._try_options()

    @functools.cached_property
    def _optimizer(self) -> torch.optim.Optimizer:
        """Made on demand: the first costs a second of imports, which a compiled rule can spare."""
        by_scale = defaultdict(list)
        for name, parameter in self.parameters.items():
            by_scale[self._scales[name]].append(parameter)
        optimizer = self._build([{"params": p, "scale": scale} for scale, p in by_scale.items()])
        if self._class not in _ROW_BY_ROW:  # the named rules get their state at their first step
            for parameter, state in optimizer.state.items():
                self._state[parameter] = state | self._state[parameter]
        optimizer.state = self._state
        return optimizer

    def _build(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        optimizer: torch.optim.Optimizer | None = QuickAdam.of(self._class, groups, self._options)
        with clock.paused():
            return optimizer or self._class(groups, **{"lr": self.settings.rate, **self._options})

    def _try_options(self) -> None:
        """Take a step on a dummy, so that a bad value is refused before any work is done."""
        dummy = torch.ones(2, 2, device=next(iter(self.parameters.values())).device)
        dummy.grad = torch.ones_like(dummy)
        try:
            optimizer = self._build([{"params": [dummy], "lr": self.settings.rate}])
            if self._class in _ROW_BY_ROW:
                optimizer.step()
        except (ValueError, TypeError, RuntimeError, IndexError, AssertionError) as error:
            raise InputError(
                f"{self._class.__name__} refuses the options {self._options}: {error}"
            ) from None

    def apply(self, gradients: Gradients, lr: float) -> None:
        """Take one step. Parameters without a gradient stay put, and all end without a `.grad`."""
        with ExitStack() as stand_ins:
            needs_torch = False
            for name, parameter in self.parameters.items():
                gradient = gradients.get(name)
                if isinstance(gradient, RowGradient):
                    if self._kernel_name and (self.row_kernel or _suits_kernel(parameter)):
                        self._apply_kernel(parameter, gradient, lr * self._scales[name])
                        gradient = None
                    elif self._class is torch.optim.SparseAdam:
                        rows, values = gradient.summed()
                        gradient = torch.sparse_coo_tensor(
                            rows[None], values, parameter.shape, check_invariants=False
                        )
                    elif steps_by_row(self.settings):
                        rows, gradient = gradient.summed()
                        stand_ins.enter_context(self._only_rows(parameter, rows))
                    else:
                        gradient = gradient.dense(parameter)
                parameter.grad = gradient
                needs_torch |= gradient is not None
            if needs_torch:
                for group in self._optimizer.param_groups:
                    group["lr"] = lr * group["scale"]
                if self._class is torch.optim.Adagrad:
                    self._start_adagrad()
                self._optimizer.step()
                for parameter in self.parameters.values():
                    parameter.grad = None

    def _start_adagrad(self) -> None:
        """Make any missing state, which torch 2.11's Adagrad does only in its constructor."""
        for parameter in self.parameters.values():
            if parameter.grad is not None and not self._state[parameter]:
                fresh = torch.optim.Adagrad([parameter], **self._options)
                self._state[parameter].update(fresh.state[parameter])

    def _apply_kernel(self, table: Tensor, gradient: RowGradient, lr: float) -> None:
        update = self.row_kernel or _update_on_cpu
        state = self._state[table]
        if self._class is torch.optim.SGD:
            update(self._kernel_name, table, table.new_empty(len(table), 0), gradient, lr, 0.0)
            return
        per_row = self._class is RowAdagrad
        if not state:  # as torch would make it, so that a run can move between devices
            state.update(
                sum=table.new_zeros(len(table), 1 if per_row else table.shape[1]),
                step=torch.tensor(0.0),
            )
        update(self._kernel_name, table, state["sum"], gradient, lr, 1e-10)

    @contextmanager
    def _only_rows(self, table: Tensor, rows: Tensor) -> Iterator[None]:
        """Shrink a table and its state to those rows for a block, then write the rows back."""
        optimizer = self._optimizer  # made now, while the table has its real shape
        whole = table.data
        state = self._state[table]
        whole_state = {key: value for key, value in state.items() if _is_per_row(value)}
        table.grad = None
        table.data = whole[rows]
        state.update({key: value[rows] for key, value in whole_state.items()})
        try:
            yield
        finally:
            table.grad = None
            table.data = whole.index_copy_(0, rows, table.data)
            for key, value in state.items():
                if _is_per_row(value):
                    if key not in whole_state:
                        start = optimizer.defaults.get("initial_accumulator_value", 0)
                        whole_state[key] = value.new_full((len(whole), *value.shape[1:]), start)
                    state[key] = whole_state[key].index_copy_(0, rows, value)

    def lend(self, name: str) -> dict[str, Tensor]:
        """Return a table's state for each row, as it starts. From now on the caller saves it."""
        table = self.parameters[name]
        nothing = RowGradient(torch.zeros(0, dtype=torch.int64), table.new_zeros(0, table.shape[1]))
        self.apply({name: nothing}, 0)  # the first step makes the state
        state = self._state[table]
        if "step" in state:
            state["step"].zero_()
        self._lent[name] = {key: value for key, value in state.items() if _is_per_row(value)}
        return self._lent[name]

    def reset(self, name: str) -> None:
        """Forget one parameter's state."""
        if name in self._lent:
            raise InputError(
                f"The optimizer's state for {name} is partitioned, and cannot be reset."
            )
        self._state.pop(self.parameters[name], None)
        self.__dict__.pop("_optimizer", None)  # some classes make their state in the constructor

    def state_dict(self) -> dict[str, Any]:
        """Return each parameter's state under its name, apart from what is lent."""
        return {
            name: {key: v for key, v in state.items() if key not in self._lent.get(name, {})}
            for name, parameter in self.parameters.items()
            if (state := self._state.get(parameter))
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take over the tensors of `state`, moved to their parameter's device."""
        for name, values in state.items():
            parameter = self.parameters.get(name)
            if parameter is None or not all(self._fits(v, parameter) for v in values.values()):
                raise InputError(
                    f"The optimizer's saved state for {name!r} does not fit this model. "
                    "Start without it."
                )
        # torch keeps step counts on the CPU, unless the whole step runs on the device.
        counts_on_device = self._options.get("fused") or self._options.get("capturable")
        for name, parameter in self.parameters.items():
            self._state[parameter] = loaded = dict(state.get(name, {}))
            for key, value in loaded.items():
                if isinstance(value, Tensor) and (key != "step" or counts_on_device):
                    value = value.to(parameter.device)
                    if value.shape == parameter.shape and not parameter.is_contiguous():
                        # Match the parameter's layout, which affects rounding.
                        value = torch.empty_like(parameter, dtype=value.dtype).copy_(value)
                    loaded[key] = value
            loaded.update(self._lent.get(name, {}))

    def _fits(self, value: Any, parameter: Tensor) -> bool:
        if self._class not in _ROW_BY_ROW or not _is_per_row(value):
            return True
        shape = list(parameter.shape)
        if self._class is RowAdagrad:  # one number for each row
            shape[1:] = [1] * (parameter.ndim - 1)
        return list(value.shape) == shape


def _scales_of(names: Collection[str], factors: Mapping[str, float]) -> dict[str, float]:
    """Give each parameter the factor of its own name, or else of its innermost module's."""
    paths = {name: list(accumulate(name.split("."), "{}.{}".format)) for name in names}
    known = {prefix for path in paths.values() for prefix in path}
    for prefix in factors.keys() - known:
        raise InputError(
            f"optimizer.lr_scale names no parameter {prefix!r}. {suggest(prefix, known)}"
        )
    return {
        name: next((factors[prefix] for prefix in reversed(path) if prefix in factors), 1.0)
        for name, path in paths.items()
    }


def steps_by_row(settings: OptimizerSettings) -> bool:
    """Say whether a step reads and changes only the rows that have a gradient."""
    return settings.lazy and settings.rule in _ROW_BY_ROW


def kernel_name(settings: OptimizerSettings) -> str:
    """Return the name under which kernels know an optimizer, or nothing if they lack it."""
    return _KERNELS.get(settings.rule, "") if settings.lazy and not settings.options else ""


def _update_on_cpu(
    name: str, table: Tensor, state: Tensor, gradient: RowGradient, lr: float, eps: float
) -> None:
    from subspan.optim import kernels  # Numba is slow to import, and dense models never need it

    rules: dict[str, type[kernels.RowRule]] = {
        "sgd": kernels.Descent,
        "adagrad": kernels.Adagrad,
        "row_adagrad": kernels.RowAdagrad,
    }
    kernels.update_rows(rules[name](), table, state, gradient, lr, eps)


def _is_per_row(value: Any) -> bool:
    return isinstance(value, Tensor) and value.ndim > 0


def _suits_kernel(table: Tensor) -> bool:
    return (
        table.is_cpu and table.dtype == torch.float32 and table.ndim == 2 and table.is_contiguous()
    )

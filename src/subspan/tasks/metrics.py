"""Figures for a whole set of examples, which do not depend on how it is cut into batches."""

import copy
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from subspan.cluster.group import Group
from subspan.engine.task import Metrics
from subspan.runtime.errors import InputError

MetricChoice = Mapping[str, Callable[..., Any]]
"""By its name, a torchmetrics object or a function of all outputs and all targets."""
Means = dict[str, tuple[float, float]]
"""Each figure of a batch, with the count that it is a mean over."""
_MOST_HELD = 2**22  # numbers of output, where none need be kept


def checked(metrics: MetricChoice | None) -> MetricChoice:
    """Return the user's metrics as a dict, or refuse them."""
    if metrics is not None and not hasattr(metrics, "items"):
        raise InputError('Give the metrics by their names, as in metrics={"f1": ...}.')
    named = dict(metrics.items()) if metrics else {}
    if "loss" in named:
        raise InputError("A metric called 'loss' would hide the loss. Give it another name.")
    for name, metric in named.items():
        if isinstance(metric, type) or not callable(metric):
            raise InputError(
                f"The metric {name!r} is {metric!r}. Give a torchmetrics object, such as "
                "BinaryF1Score(), or a function of the outputs and the targets."
            )
    return named


class Criterion(NamedTuple):
    """What is known of a loss in torch's style: a module, a function, or a partial one."""

    picks_classes: bool
    is_torchs: bool
    options: Mapping[str, Any]

    @classmethod
    def of(cls, loss: Any) -> "Criterion":
        """Look at a loss."""
        function = getattr(loss, "func", loss)
        if isinstance(loss, nn.Module):
            names = "weight", "ignore_index", "reduction"
            options = {name: getattr(loss, name) for name in names if hasattr(loss, name)}
            is_torchs = type(loss).__module__ == nn.MSELoss.__module__
            return cls(isinstance(loss, nn.CrossEntropyLoss | nn.NLLLoss), is_torchs, options)
        picks_classes = function in (functional.cross_entropy, functional.nll_loss)
        is_torchs = getattr(function, "__module__", "") == functional.__name__
        return cls(picks_classes, is_torchs, getattr(loss, "keywords", {}))

    def counted(self, target: Any) -> Tensor | None:
        """Say which targets are classes that count, or return None if they are not classes."""
        if not self.picks_classes or target.is_floating_point():
            return None
        is_counted: Tensor = target != self.options.get("ignore_index", -100)
        return is_counted

    def mean(self, loss: float, target: Any, examples: int) -> tuple[float, float]:
        """Return a batch's mean loss, and what torch divides by to get that."""
        count: float = examples
        if (is_counted := self.counted(target)) is not None:
            weights = self.options.get("weight")
            kept = target[is_counted]
            count = len(kept) if weights is None else float(weights[kept].cpu().double().sum())
        elif self.is_torchs and isinstance(target, Tensor):
            count = examples if self.options.get("reduction") == "batchmean" else target.numel()
        if self.options.get("reduction") == "sum":
            return loss / examples, examples
        return loss, count


def mean_of(batches: Iterable[Means]) -> Metrics:
    """Return the mean of each figure over all batches. One that counts nothing is left out."""
    sums: defaultdict[str, float] = defaultdict(float)
    counts: defaultdict[str, float] = defaultdict(float)
    for means in batches:
        for name, (value, count) in means.items():
            if count:
                sums[name] += value * count
                counts[name] += count
    return {name: total / counts[name] for name, total in sums.items()}


class WholeSet:
    """Computes the user's metrics over one pass, from the outputs and targets of all workers."""

    def __init__(self, metrics: MetricChoice, criterion: Criterion, group: Group) -> None:
        self._criterion = criterion
        self._group = group
        self._objects = {name: _fresh(m) for name, m in metrics.items() if hasattr(m, "compute")}
        self._functions = {name: m for name, m in metrics.items() if name not in self._objects}
        # A lone worker's objects can take batches as they come, and then those need not be kept.
        self._keeps = bool(self._functions) or group.size > 1
        self._batches: list[list[Tensor]] = []
        self._held = 0
        self._is_empty = True

    def add(self, output: Any, target: Any) -> None:
        """Take in one batch."""
        if not (isinstance(output, Tensor) and isinstance(target, Tensor)):
            raise InputError(
                "metrics need the model's output and the target, each as one tensor. "
                'Let the loss return them, as {"loss": ..., "output": ..., "target": ...}.'
            )
        output = output.float() if output.dtype == torch.bfloat16 else output
        self._batches.append([torch.atleast_1d(each.cpu()) for each in (output, target)])
        self._held += output.numel()
        self._is_empty = False
        if self._held > _MOST_HELD and not self._keeps:
            half = len(self._batches) // 2
            self._update(self._batches[:half])
            del self._batches[:half]
            self._held = sum(output.numel() for output, _ in self._batches)

    def _update(self, batches: list[list[Tensor]]) -> None:
        """Give the objects many batches as one.

        torchmetrics guesses at each update whether it has logits or probabilities, and on a few
        examples it guesses wrong.
        """
        by_shape = defaultdict(list)
        for output, target in batches:
            by_shape[output.shape[1:], target.shape[1:]].append((output, target))
        for metric, pairs in itertools.product(self._objects.values(), by_shape.values()):
            metric.update(*map(torch.cat, zip(*pairs, strict=True)))

    def compute(self) -> Metrics:
        """Return the figures. This is a collective call."""
        others = self._group.collect({"batches": self._batches})  # sync
        # The batches were dealt in turn, and this puts them back in order.
        turns = itertools.zip_longest(self._batches, *(other["batches"] for other in others))
        batches = [pair for turn in turns for pair in turn if pair]
        return self._group.lead(lambda: {} if self._is_empty else self._figures(batches))  # sync

    def _figures(self, batches: list[list[Tensor]]) -> Metrics:
        self._update(batches)
        found = {name: metric.compute() for name, metric in self._objects.items()}
        if self._functions:
            outputs, targets = self._joined(batches)
            found |= {name: metric(outputs, targets) for name, metric in self._functions.items()}
        for name, value in found.items():
            if value is None:
                raise InputError(f"The metric {name!r} gives None. Let it return a number.")
            if isinstance(value, Mapping) or torch.as_tensor(value).numel() != 1:
                raise InputError(f"The metric {name!r} gives several numbers. Give one for each.")
        return {name: float(value) for name, value in found.items()}

    def _joined(self, batches: list[list[Tensor]]) -> tuple[Tensor, Tensor]:
        """Join the batches. Those of a classifier become one row for each target that counts."""
        outputs = []
        targets = []
        for output, target in batches:
            is_counted = self._criterion.counted(target)
            outputs.append(output if is_counted is None else output.movedim(1, -1)[is_counted])
            targets.append(target if is_counted is None else target[is_counted])
        if any(len({each.shape[1:] for each in part}) > 1 for part in (outputs, targets)):
            raise InputError(
                "The batches' outputs differ in shape, so they cannot be joined for a metric. Use "
                'a torchmetrics object, or let the loss return a flat "output" and "target".'
            )
        return torch.cat(outputs), torch.cat(targets)


def _fresh(metric: Any) -> Any:
    """Return an empty copy of a torchmetrics object, which will not call on other workers."""
    metric = copy.deepcopy(metric).cpu()
    metric.reset()
    for part in metric.modules():
        part.sync_on_compute = part._to_sync = False
    return metric

"""One step, or one evaluation, of a model under a loss, for people who keep their own loop."""

import inspect
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from subspan.cluster.group import Group
from subspan.engine.task import Metrics
from subspan.optim.gradients import Gradients
from subspan.optim.updater import Updater, take_gradients
from subspan.outer.objective import Probe
from subspan.runtime import seeds
from subspan.runtime.errors import InputError
from subspan.tasks.batches import (
    TARGET_KEYS,
    Batch,
    as_tensors,
    describe,
    leaves,
    map_tensors,
    size_of,
)
from subspan.tasks.metrics import Criterion, Means, MetricChoice, WholeSet, checked, mean_of

Loss = Callable[..., Any]
Outputs = dict[str, Any]


class Stepper:
    """Runs a model and its loss on batches, to train or to evaluate, inside a loop that you write.

    A batch is a tensor or an array, or a tuple or dict of them. It is moved to the model's device.

    Args:
        model: The module to run.
        loss: One of two kinds. A loss in torch's style is a module, or a function whose second
            parameter is called `target`. It is given the model's output and the batch's last part,
            or of a dict the key `target`, `targets`, `label`, `labels` or `y`. Any other function
            is called as `loss(model, batch)`, and returns a scalar tensor, or a dict that holds one
            as `"loss"` beside extra outputs. If the loss is a mean over anything but the
            examples, such as tokens, give their number as `"loss_count"`.
        updater: Changes the weights in `step`. Evaluating needs none.
        metrics: Figures for `evaluate` that are no means over examples, such as F1 or AUC. Under
            each name is a torchmetrics object, or a function of all outputs and all targets. A
            `loss(model, batch)` must then return those as `"output"` and `"target"`.
        autocast: `"bfloat16"` runs the model and the loss under `torch.autocast`.
        debug: Print the shape and type of each input.

    Raises:
        InputError: If `model` is not a module, or `loss` is a class or is not callable.

    Example:
        >>> model = nn.Linear(3, 1)
        >>> stepper = Stepper(model, nn.MSELoss(), Updater(model, "sgd"))
        >>> batch = torch.ones(4, 3), torch.full((4, 1), 5.0)
        >>> before = stepper.step(batch)["loss"]
        >>> stepper.evaluate([batch])["loss"] < before
        True
    """

    def __init__(
        self,
        model: nn.Module,
        loss: Loss,
        updater: Updater | None = None,
        *,
        metrics: MetricChoice | None = None,
        autocast: Literal["bfloat16"] | None = None,
        debug: bool = False,
    ) -> None:
        if not isinstance(model, nn.Module) or not callable(loss) or isinstance(loss, type):
            raise InputError(
                "Give the model as an nn.Module, "
                "then the loss as a function or a module such as nn.MSELoss()."
            )
        if autocast not in (None, "bfloat16"):
            raise InputError(f"autocast is {autocast!r}. Give 'bfloat16', or None.")
        self.model = model
        self._metrics = checked(metrics)
        self._autocasts = autocast is not None
        self._norms = _norms_of(model)
        self.updater = updater
        self.debug = debug
        self._loss = loss
        self._is_criterion = _is_criterion(loss)
        self._criterion = Criterion.of(loss)
        self._parameters = dict(model.named_parameters())
        self._argument_names = set(_parameter_names(model.forward))

    def step(self, batch: Batch, *, update: bool = True) -> Outputs:
        """Compute a batch's loss and gradients, and hand the gradients to the updater.

        Args:
            batch: The examples.
            update: If false, only compute the outputs, as in evaluation. The model is then left
                exactly as it was.

        Returns:
            `"loss"` as a float, from before the update, and any extra outputs of the loss.

        Raises:
            InputError: If there is no updater to update with, or the loss is not a single number.
        """
        if not update:
            with self.evaluating():
                outputs = self._forward(batch)[0]
        elif self.updater is None:
            raise InputError("This Stepper has no Updater. Give it one, or step with update=False.")
        else:
            outputs = map_tensors(Tensor.detach, self._backward(batch))
            self.updater.step()
        return outputs | {"loss": outputs["loss"].item()}

    def gradients(self, batch: Batch) -> tuple[float, Gradients]:
        """Compute a batch's loss and gradients, and leave the weights alone.

        Args:
            batch: The examples.

        Returns:
            The loss, and the gradients by parameter name, for `Updater.step`. No `.grad` is left.
        """
        loss = self._backward(batch)["loss"].item()
        return loss, take_gradients(self._parameters)

    def evaluate(self, batches: Iterable[Batch]) -> Metrics:
        """Measure the model, with dropout off and batch normalisation frozen.

        Args:
            batches: Any iterable of batches, such as a DataLoader.

        Returns:
            The mean over all examples of the loss, and of each extra output that is a single
            number. For cross-entropy there is also `"accuracy"`. Then come the `metrics`.
        """
        return self._evaluate(batches, Group())

    # The next two serve ProblemTask as well. Their underscore keeps them out of the public surface.

    def _evaluate(self, batches: Iterable[Batch], group: Group) -> Metrics:
        """Measure the model on the batches of all workers. This is a collective call."""
        whole = WholeSet(self._metrics, self._criterion, group) if self._metrics else None

        def measure() -> list[Means]:
            with self.evaluating():
                return [self._measure(batch, whole) for batch in batches]

        means = mean_of(itertools.chain(*group.agree(measure)))  # sync
        return means | (whole.compute() if whole else {})  # sync

    def _measure(self, batch: Batch, whole: WholeSet | None) -> Means:
        outputs, (output, target) = self._forward(batch)
        if whole:
            whole.add(outputs.get("output", output), outputs.get("target", target))
        size = size_of(as_tensors(batch))
        means = {name: (float(v), float(size)) for name, v in outputs.items() if _is_scalar(v)}
        loss = means["loss"][0]
        if count := means.pop("loss_count", None):
            means["loss"] = loss, count[0]
        elif self._is_criterion:
            means["loss"] = self._criterion.mean(loss, target, size)
        if "accuracy" in means and (is_counted := self._criterion.counted(target)) is not None:
            means["accuracy"] = means["accuracy"][0], int(is_counted.sum())
        return means

    def _probe(self, batch: Batch) -> Probe:
        """Run the loss as in evaluation, but differentiably and with fixed random draws."""
        outputs: list[Tensor] = []
        is_recording = torch.is_grad_enabled()
        # cuDNN cannot differentiate a recurrent layer outside training.
        is_recurrent = any(isinstance(module, nn.RNNBase) for module in self.model.modules())
        with (
            self.evaluating(),
            torch.set_grad_enabled(is_recording),
            torch.backends.cudnn.flags(enabled=False) if is_recurrent else nullcontext(),
            seeds.forked(self._device),
            self.model.register_forward_hook(
                lambda _, __, given: outputs.extend(_real_tensors(given))
            ),
        ):
            seeds.reseed(0, self._device or torch.device("cpu"))
            # A search compares losses that are too close for bfloat16.
            loss = self._forward(batch, may_autocast=False)[0]["loss"]
        return Probe(loss, size_of(as_tensors(batch)), outputs)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Turn off dropout and gradients, and freeze batch normalisation, for a `with` block.

        Afterwards each submodule is back in the mode that it had.
        """
        modes = [(module, module.training) for module in self.model.modules()]
        self.model.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            for module, was_training in modes:
                module.training = was_training

    @property
    def _device(self) -> torch.device | None:
        return next(iter(self._parameters.values())).device if self._parameters else None

    def _backward(self, batch: Batch) -> Outputs:
        # A frozen layer's running statistics are as much its weights as its parameters are.
        frozen = [
            norm
            for norm, parameters in self._norms
            if norm.training and not any(each.requires_grad for each in parameters)
        ]
        try:
            for norm in frozen:
                norm.training = False
            outputs = self._forward(batch)[0]
            if outputs["loss"].requires_grad:  # if not, the Updater says that there is no gradient
                outputs["loss"].backward()
        finally:
            for norm in frozen:
                norm.training = True
        return outputs

    def _forward(self, batch: Batch, may_autocast: bool = True) -> tuple[Outputs, tuple[Any, Any]]:
        """Return what the loss gives, and for one in torch's style the output and the target."""
        device = self._device
        batch = map_tensors(lambda tensor: tensor.to(device), batch)
        if self.debug:
            print(describe(batch), file=sys.stderr)  # noqa: T201
        try:
            with self._precision() if self._autocasts and may_autocast else nullcontext():
                if self._is_criterion:
                    pair = self._output_and_target(batch)
                    returned = self._apply_criterion(*pair)
                else:
                    pair = None, None
                    returned = self._loss(self.model, batch)
        except (TypeError, RuntimeError, ValueError, AttributeError, IndexError, KeyError) as error:
            call = "loss(model(inputs), target)" if self._is_criterion else "loss(model, batch)"
            error.add_note(f"subspan called {call} with\n{describe(batch)}")
            if not self._is_criterion:
                error.add_note(
                    "To get the model's output and the target instead, "
                    "name the second parameter `target`."
                )
            raise
        outputs = dict(returned) if isinstance(returned, Mapping) else {"loss": returned}
        loss = outputs.get("loss")
        if not (isinstance(loss, Tensor) and loss.numel() == 1):
            found = f"a {type(returned).__name__}"
            if isinstance(loss, Tensor):
                found = f"a tensor of shape {list(loss.shape)}"
            raise InputError(
                f"The loss returned {found}. "
                "Return one number as a tensor, or a dict that has it as 'loss'."
            )
        return outputs | {"loss": loss.reshape(())} if loss.ndim else outputs, pair

    def _precision(self) -> AbstractContextManager[Any]:
        return torch.autocast(self._device.type if self._device else "cpu", torch.bfloat16)

    def _output_and_target(self, batch: Batch) -> tuple[Any, Any]:
        if isinstance(batch, tuple | list) and len(batch) > 1:
            output = self.model(*batch[:-1])
            target = batch[-1]
        elif isinstance(batch, dict) and (keys := [key for key in TARGET_KEYS if key in batch]):
            target = batch.pop(keys[0])
            by_name = len(batch) > 1 or batch.keys() <= self._argument_names
            output = self.model(**batch) if by_name else self.model(*batch.values())
        else:
            raise InputError(
                "This loss needs a target: make each batch a tuple that ends in it, "
                "or a dict with one of the keys "
                f"{', '.join(TARGET_KEYS)}. Or give a function loss(model, batch)."
            )
        return output, target

    def _apply_criterion(self, output: Any, target: Any) -> Outputs:
        returned = self._loss(output, target)
        outputs = dict(returned) if isinstance(returned, Mapping) else {"loss": returned}
        if not self.model.training and (is_counted := self._criterion.counted(target)) is not None:
            outputs["accuracy"] = (output.argmax(1) == target)[is_counted].float().mean()
        return outputs


def _norms_of(model: nn.Module) -> list[tuple[nn.Module, list[nn.Parameter]]]:
    """Return each layer with running statistics, and its parameters, or else its parent's."""
    found = []
    for parent in model.modules():
        for norm in parent.children():
            if isinstance(norm, _NormBase) and norm.track_running_stats:
                found.append((norm, list(norm.parameters()) or list(parent.parameters())))
    return [(norm, parameters) for norm, parameters in found if parameters]


def _is_scalar(value: Any) -> bool:
    return isinstance(value, int | float) or (isinstance(value, Tensor) and value.ndim == 0)


def _real_tensors(output: Any) -> list[Tensor]:
    return [
        value
        for _, value in leaves(output)
        if isinstance(value, Tensor) and value.is_floating_point()
    ]


def _is_criterion(loss: Loss) -> bool:
    return isinstance(loss, nn.Module) or _parameter_names(loss)[1:2] == ["target"]


def _parameter_names(function: Callable[..., Any]) -> list[str]:
    with suppress(TypeError, ValueError):  # some built-in functions have no signature
        return list(inspect.signature(function).parameters)
    return []

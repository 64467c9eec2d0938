"""One step, or one evaluation, of a model under a loss, for people who keep their own loop."""

import inspect
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from subspan.engine.task import Metrics
from subspan.optim.gradients import Gradients
from subspan.optim.updater import Updater, take_gradients
from subspan.outer.objective import Probe
from subspan.runtime import seeds
from subspan.runtime.errors import InputError
from subspan.tasks.batches import Batch, as_tensors, describe, leaves, map_tensors, size_of

Loss = Callable[..., Any]
Outputs = dict[str, Any]
_TARGET_KEYS = ("target", "targets", "label", "labels", "y")


class Stepper:
    """Runs a model and its loss on batches, to train or to evaluate, inside a loop that you write.

    A batch is a tensor or an array, or a tuple or dict of them. It is moved to the model's device.

    Args:
        model: The module to run.
        loss: One of two kinds. A loss in torch's style is a module, or a function whose second
            parameter is called `target`. It is given the model's output and the batch's last part,
            or of a dict the key `target`, `targets`, `label`, `labels` or `y`. Any other function
            is called as `loss(model, batch)`, and returns a scalar tensor, or a dict that holds one
            as `"loss"` beside extra outputs.
        updater: Changes the weights in `step`. Evaluating needs none.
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
        self, model: nn.Module, loss: Loss, updater: Updater | None = None, *, debug: bool = False
    ) -> None:
        if not isinstance(model, nn.Module) or not callable(loss) or isinstance(loss, type):
            raise InputError(
                "Give the model as an nn.Module, "
                "then the loss as a function or a module such as nn.MSELoss()."
            )
        self.model = model
        self.updater = updater
        self.debug = debug
        self._loss = loss
        self._is_criterion = _is_criterion(loss)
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
                outputs = self._forward(batch)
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
            number. For cross-entropy there is also `"accuracy"`.
        """
        return mean_of(self._measure(batches))

    # The next two serve ProblemTask as well. Their underscore keeps them out of the public surface.

    def _measure(self, batches: Iterable[Batch]) -> list[tuple[int, Metrics]]:
        """Return the size and the single numbers of each batch."""
        measured = []
        with self.evaluating():
            for batch in batches:
                outputs = self._forward(batch).items()
                numbers = {name: float(value) for name, value in outputs if _is_scalar(value)}
                measured.append((size_of(as_tensors(batch)), numbers))
        return measured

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
            loss = self._forward(batch)["loss"]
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
        outputs = self._forward(batch)
        if outputs["loss"].requires_grad:  # if not, the Updater says that there is no gradient
            outputs["loss"].backward()
        return outputs

    def _forward(self, batch: Batch) -> Outputs:
        device = self._device
        batch = map_tensors(lambda tensor: tensor.to(device), batch)
        if self.debug:
            print(describe(batch), file=sys.stderr)  # noqa: T201
        try:
            if self._is_criterion:
                returned = self._apply_criterion(batch)
            else:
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
        return outputs | {"loss": loss.reshape(())} if loss.ndim else outputs

    def _apply_criterion(self, batch: Batch) -> Outputs:
        if isinstance(batch, tuple | list) and len(batch) > 1:
            output = self.model(*batch[:-1])
            target = batch[-1]
        elif isinstance(batch, dict) and (keys := [key for key in _TARGET_KEYS if key in batch]):
            target = batch.pop(keys[0])
            by_name = len(batch) > 1 or batch.keys() <= self._argument_names
            output = self.model(**batch) if by_name else self.model(*batch.values())
        else:
            raise InputError(
                "This loss needs a target: make each batch a tuple that ends in it, "
                "or a dict with one of the keys "
                f"{', '.join(_TARGET_KEYS)}. Or give a function loss(model, batch)."
            )
        outputs = {"loss": self._loss(output, target)}
        is_classifying = not self.model.training and _picks_classes(self._loss)
        if is_classifying and not target.is_floating_point():
            counted = target != getattr(self._loss, "ignore_index", -100)
            outputs["accuracy"] = (output.argmax(1) == target)[counted].float().mean()
        return outputs


def mean_of(measured: Iterable[tuple[int, Metrics]]) -> Metrics:
    """Return the means of the numbers of batches, weighted by their sizes."""
    sums: defaultdict[str, float] = defaultdict(float)
    counts: defaultdict[str, int] = defaultdict(int)
    for size, numbers in measured:
        for name, value in numbers.items():
            sums[name] += value * size
            counts[name] += size
    return {name: total / counts[name] for name, total in sums.items()}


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


def _picks_classes(loss: Loss) -> bool:
    function = getattr(loss, "func", loss)  # see through functools.partial
    is_module = isinstance(loss, nn.CrossEntropyLoss | nn.NLLLoss)
    return is_module or function in (functional.cross_entropy, functional.nll_loss)

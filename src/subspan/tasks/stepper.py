"""One step, or one evaluation, of a model under a loss: the pieces for people who keep their own loop."""

import inspect
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from subspan.optim.gradients import Gradients
from subspan.optim.updater import Updater, take_gradients
from subspan.outer.objective import Probe
from subspan.runtime import seeds
from subspan.runtime.errors import InputError
from subspan.tasks.batches import Batch, describe, leaves, map_tensors, size_of

Loss = Callable[..., Any]
Outputs = dict[str, Any]
_TARGET_KEYS = ("target", "targets", "label", "labels", "y")


class Stepper:
    """Runs `loss` on batches, which it moves to the model's device.

    `loss(model, batch)` returns a scalar tensor, or a dict that holds it as "loss" beside extra outputs.
    A loss in torch's style, which is a module or a function whose second parameter is `target`, is instead
    given the model's output and the batch's last part. `debug` prints each input's shape and type.

    >>> model = nn.Linear(3, 1)
    >>> stepper = Stepper(model, nn.MSELoss(), Updater(model, "sgd"))
    >>> batch = torch.ones(4, 3), torch.zeros(4, 1)
    >>> stepper.step(batch)["loss"] > stepper.evaluate([batch])["loss"]
    True
    """

    def __init__(
        self, model: nn.Module, loss: Loss, updater: Updater | None = None, *, debug: bool = False
    ) -> None:
        if not isinstance(model, nn.Module) or not callable(loss) or isinstance(loss, type):
            raise InputError(
                "Give the model as an nn.Module, then the loss as a function or a module such as nn.MSELoss()."
            )
        self.model = model
        self.updater = updater
        self.debug = debug
        self._loss = loss
        self._is_criterion = _is_criterion(loss)
        self._parameters = dict(model.named_parameters())
        self._argument_names = set(_parameter_names(model.forward))

    def step(self, batch: Batch, *, update: bool = True) -> Outputs:
        """Return the loss, as a float, and any extra outputs. Without `update` the model is left exactly as it was."""
        if not update:
            with self.evaluating():
                outputs = self._forward(batch)
            return outputs | {"loss": outputs["loss"].item()}
        if self.updater is None:
            raise InputError("This Stepper has no Updater. Give it one, or step with update=False.")
        outputs = self._backward(batch)
        self.updater.step()
        detached: Outputs = map_tensors(Tensor.detach, outputs)
        return detached | {"loss": outputs["loss"].item()}

    def gradients(self, batch: Batch) -> tuple[float, Gradients]:
        """Return the loss and the gradients by name, for `Updater.step`."""
        return self._backward(batch)["loss"].item(), take_gradients(self._parameters)

    def evaluate(self, batches: Iterable[Batch]) -> dict[str, float]:
        """Return the mean, over all examples, of the loss and of each extra output that is a single number."""
        return mean_of(self._measure(batches))

    # The next two serve ProblemTask as well. Their underscore keeps them out of the public surface.

    def _measure(self, batches: Iterable[Batch]) -> list[tuple[int, dict[str, float]]]:
        """Return the size and the single numbers of each batch."""
        measured = []
        with self.evaluating():
            for batch in batches:
                outputs = self._forward(batch).items()
                numbers = {
                    k: float(v) for k, v in outputs if isinstance(v, int | float) or _is_scalar(v)
                }
                measured.append((size_of(map_tensors(lambda tensor: tensor, batch)), numbers))
        return measured

    def _probe(self, batch: Batch) -> Probe:
        """Run the loss as in evaluation, but differentiably and with the same random draws each time."""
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
        return Probe(loss, size_of(map_tensors(lambda tensor: tensor, batch)), outputs)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Within the block dropout is off, batch normalisation is frozen and no gradient is recorded."""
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
            returned = (
                self._apply_criterion(batch)
                if self._is_criterion
                else self._loss(self.model, batch)
            )
        except (TypeError, RuntimeError, ValueError, AttributeError, IndexError, KeyError) as error:
            call = "loss(model(inputs), target)" if self._is_criterion else "loss(model, batch)"
            error.add_note(f"subspan called {call} with\n{describe(batch)}")
            if not self._is_criterion:
                error.add_note(
                    "To get the model's output and the target instead, name the second parameter `target`."
                )
            raise
        outputs = dict(returned) if isinstance(returned, Mapping) else {"loss": returned}
        if not (isinstance(loss := outputs.get("loss"), Tensor) and loss.numel() == 1):
            found = (
                f"a tensor of shape {list(loss.shape)}"
                if isinstance(loss, Tensor)
                else f"a {type(returned).__name__}"
            )
            raise InputError(
                f"The loss returned {found}. Return one number as a tensor, or a dict that has it as 'loss'."
            )
        return outputs | {"loss": loss.reshape(())} if loss.ndim else outputs

    def _apply_criterion(self, batch: Batch) -> Outputs:
        if isinstance(batch, tuple | list) and len(batch) > 1:
            output = self.model(*batch[:-1])
            target = batch[-1]
        elif isinstance(batch, dict) and (
            key := next((key for key in _TARGET_KEYS if key in batch), None)
        ):
            target = batch.pop(key)
            by_name = len(batch) > 1 or batch.keys() <= self._argument_names
            output = self.model(**batch) if by_name else self.model(*batch.values())
        else:
            raise InputError(
                "This loss needs a target: make each batch a tuple that ends in it, or a dict with one of the keys "
                f"{', '.join(_TARGET_KEYS)}. Or give a function loss(model, batch)."
            )
        outputs = {"loss": self._loss(output, target)}
        if (
            not self.model.training
            and _picks_classes(self._loss)
            and not target.is_floating_point()
        ):
            counted = target != getattr(self._loss, "ignore_index", -100)
            outputs["accuracy"] = (output.argmax(1) == target)[counted].float().mean()
        return outputs


def mean_of(measured: Iterable[tuple[int, dict[str, float]]]) -> dict[str, float]:
    """Return the means of the numbers of batches, weighted by their sizes."""
    sums: defaultdict[str, float] = defaultdict(float)
    counts: defaultdict[str, int] = defaultdict(int)
    for size, numbers in measured:
        for name, value in numbers.items():
            sums[name] += value * size
            counts[name] += size
    return {name: total / counts[name] for name, total in sums.items()}


def _is_scalar(value: Any) -> bool:
    return isinstance(value, Tensor) and value.ndim == 0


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
    return isinstance(loss, nn.CrossEntropyLoss | nn.NLLLoss) or function in (
        functional.cross_entropy,
        functional.nll_loss,
    )

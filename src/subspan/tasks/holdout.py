"""Hold out examples where the data comes without a validation or test set."""

import torch
from torch import Tensor

from subspan.runtime import seeds
from subspan.runtime.errors import InputError

Examples = tuple[Tensor, Tensor]


def hold_out(examples: Examples, share: float) -> tuple[Examples, Examples | None]:
    """Return the rest and a random share of the examples, the same whatever the run's seed."""
    inputs, targets = examples
    if not share:
        return examples, None
    count = max(1, round(share * len(targets)))
    if count >= len(targets):
        raise InputError(
            "There are too few examples to hold some out. "
            "Give more, or set task.valid and task.test to 0."
        )
    order = torch.randperm(len(targets), generator=seeds.generator(0, "hold out"))
    held, rest = order.tensor_split([count])
    return (inputs[rest], targets[rest]), (inputs[held], targets[held])

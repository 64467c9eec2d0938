"""The images task: classify with an MLP, a small CNN or the CIFAR ResNet."""

from pathlib import Path
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from subspan.runs.settings import Section, Table
from subspan.tasks.holdout import hold_out
from subspan.tasks.images.networks import Classifier
from subspan.tasks.images.read import read_images
from subspan.tasks.problem import Problem

DEFAULTS: Table = {
    "optimizer": {"name": "momentum", "lr": 0.1},
    # A larger search costs more than it gains.
    "outer": {"history": 2, "batch_size": 192, "evaluations": 6},
}


class ImageSettings(Section):
    """The `task` section of an image classification."""

    name: Literal["images"] = "images"
    """Chooses this task."""
    data: Path
    """A folder, tar or zip of MNIST's IDX files, of CIFAR-10's binary batches, or of a folder for
    each class."""
    model: Literal["mlp", "cnn", "resnet"] = "cnn"
    """`mlp`, `cnn` or `resnet`."""
    blocks: int = Field(4, ge=1, le=200)
    """The ResNet's n, which gives it 6n + 2 layers."""
    size: int | None = Field(None, ge=4, le=1024)
    """Scale and crop image files to a square of this side. By default they must all have one
    size."""
    pad: int = Field(0, ge=0, le=1024)
    """In training, pad each image by this many pixels and crop it again at random."""
    flip: bool = False
    """In training, mirror half of the images."""
    valid: float = Field(0.05, ge=0, lt=1)
    """The share of the training images to validate on, if the data has no validation set."""
    test: float = Field(0.1, ge=0, lt=1)
    """The share of the images to test on, if the data has no test set."""
    limit: int | None = Field(None, ge=1)
    """Train on at most this many images."""


def problem(settings: ImageSettings) -> Problem:
    """Return the classification. Images stay bytes until a batch needs them."""
    splits, classes = read_images(settings.data, settings.size)
    data = splits["train"]
    test = splits.get("test")
    valid = splits.get("valid")
    if test is None:
        data, test = hold_out(data, settings.test)
    if valid is None:
        data, valid = hold_out(data, settings.valid)
    if settings.limit and settings.limit < len(data[1]):
        data = hold_out(data, 1 - settings.limit / len(data[1]))[0]

    def loss(model: Classifier, batch: tuple[Tensor, Tensor]) -> dict[str, Tensor]:
        images, labels = batch
        logits = model(augment(images, settings.pad, settings.flip) if model.training else images)
        return {
            "loss": functional.cross_entropy(logits, labels),
            "accuracy": (logits.argmax(1) == labels).float().mean(),
        }

    classifier = Classifier(settings.model, data[0], classes, settings.blocks)
    return Problem(classifier, loss, data, valid=valid, test=test)


def augment(images: Tensor, pad: int, flip: bool) -> Tensor:
    """Shift images [n, height, width, channels] by up to `pad` pixels. `flip` mirrors half."""
    if not (pad or flip):
        return images
    count, height, width, _ = images.shape
    device = images.device
    top, left = torch.randint(2 * pad + 1, (2, count, 1), device=device)
    rows = top + torch.arange(height, device=device)
    columns = left + torch.arange(width, device=device)
    if flip:
        is_mirrored = torch.rand(count, 1, device=device) < 0.5
        columns = torch.where(is_mirrored, columns.flip(1), columns)
    padded = functional.pad(images, (0, 0, pad, pad, pad, pad))
    each = torch.arange(count, device=device)
    return padded[each[:, None, None], rows[:, :, None], columns[:, None, :]]

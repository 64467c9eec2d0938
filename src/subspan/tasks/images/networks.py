"""The image classifiers."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional


class Classifier(nn.Module):
    """Maps bytes [n, height, width, channels] to logits, standardising them like `examples`."""

    mean: Tensor
    scale: Tensor

    def __init__(self, name: str, examples: Tensor, classes: int, blocks: int) -> None:
        super().__init__()
        _, height, width, channels = examples.shape
        sample = examples[:: len(examples) // 2000 + 1].float()
        self.register_buffer("mean", sample.mean((0, 1, 2)))
        self.register_buffer("scale", sample.std((0, 1, 2), correction=0).clamp(min=1))
        if name == "mlp":
            layers = [nn.Flatten(), nn.Linear(height * width * channels, 256), nn.ReLU()]
            layers += [nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, classes)]
        elif name == "cnn":
            features = 64 * math.ceil(height / 4) * math.ceil(width / 4)
            layers = [*_pooled(channels, 32), *_pooled(32, 64), nn.Flatten(), nn.Dropout(0.25)]
            layers += [nn.Linear(features, 128), nn.ReLU(), nn.Linear(128, classes)]
        else:  # He et al. 2016, section 4.2
            widths = [16] + [width for width in (16, 32, 64) for _ in range(blocks)]
            layers = [*_convolution(channels, 16), nn.ReLU(), *map(_Residual, widths, widths[1:])]
            layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, classes)]
        # Convolutions are much faster with channels last, which is how the images already lie.
        self.network = nn.Sequential(*layers).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.network(((images - self.mean) / self.scale).permute(0, 3, 1, 2))
        return logits


def _convolution(inputs: int, outputs: int, stride: int = 1) -> tuple[nn.Conv2d, nn.BatchNorm2d]:
    return nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False), nn.BatchNorm2d(outputs)


def _pooled(inputs: int, outputs: int) -> list[nn.Module]:
    convolution, norm = _convolution(inputs, outputs)
    return [convolution, nn.MaxPool2d(2, ceil_mode=True), norm, nn.ReLU(inplace=True)]


class _Residual(nn.Module):
    """Two convolutions beside a shortcut, which is subsampled and padded if the width doubles."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.added = outputs - inputs
        first = _convolution(inputs, outputs, 2 if self.added else 1)
        second = _convolution(outputs, outputs)
        # Each block starts as the identity, so high learning rates are safe at once.
        nn.init.zeros_(second[1].weight)
        self.branch = nn.Sequential(*first, nn.ReLU(inplace=True), *second)

    def forward(self, x: Tensor) -> Tensor:
        shortcut = (
            functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 0, self.added)) if self.added else x
        )
        result: Tensor = self.branch(x).add_(shortcut).relu_()
        return result

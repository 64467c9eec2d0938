"""A task of one's own, which own-task.toml names: tell two interleaved spirals apart."""

import torch
from torch import nn

import subspan


def spirals(width: int = 64, noise: float = 0.05) -> subspan.Problem:
    """Return the model, its loss and the data. The arguments come from the `[task]` table."""

    def examples(count: int) -> tuple[torch.Tensor, torch.Tensor]:
        label, radius = torch.randint(2, (count,)), 0.2 + 2 * torch.rand(count)
        points = torch.view_as_real(torch.polar(radius, 4 * radius + torch.pi * label))
        return points + noise * torch.randn(count, 2), label

    model = nn.Sequential(nn.Linear(2, width), nn.GELU(), nn.Linear(width, width), nn.GELU(), nn.Linear(width, 2))
    return subspan.Problem(model, nn.CrossEntropyLoss(), examples(4000), valid=examples(500), test=examples(500))

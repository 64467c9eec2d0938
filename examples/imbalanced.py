"""Find a class of 3%, and stop when F1 no longer improves: python examples/imbalanced.py"""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import subspan


def examples(count):
    """Make up points, of which those near a curved surface are the rare class."""
    x = torch.randn(count, 20)
    distance = x[:, 0] * x[:, 1] + x[:, 2] - 2 + 0.05 * torch.randn(count)
    return TensorDataset(x, (distance.abs() < 0.18).long())


def f1(outputs, targets):
    """This is given the whole validation set. The mean of the batches' F1 would be another number."""
    found = outputs.argmax(1)
    return 2 * (found * targets).sum() / (found.sum() + targets.sum()).clamp(min=1)


def arguments():
    """Return what `fit` is given."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(20, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 2))
    return {
        "model": model,
        "loss": nn.CrossEntropyLoss(weight=torch.tensor([1.0, 4.0])),
        "data": DataLoader(examples(100_000), 512, shuffle=True),
        "valid": DataLoader(examples(10_000), 2048),
        "optimizer": torch.optim.AdamW(model.parameters(), lr=0.003),
        "metrics": {"f1": f1},
        "settings": {"stop.metric": "f1", "stop.patience": 2},
        "epochs": 30,
    }


if __name__ == "__main__":
    result = subspan.fit(**arguments(), out="runs/imbalanced")
    print(result.reason, result.best_epoch, result.valid)

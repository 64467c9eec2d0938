"""Fine-tune a pretrained ResNet-18 on Fashion-MNIST: python examples/fine_tune.py

It needs `pip install transformers` and `apt-get install dataset-fashion-mnist`, and downloads the weights. The first
layers stay frozen, statistics included, and the new head learns ten times as fast as the rest.
"""

import gzip
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from transformers import ResNetModel

import subspan

FOLDER = Path("/usr/share/datasets/fashion-mnist")
EPOCHS = 2


class Classifier(nn.Module):
    """A ResNet-18 that was trained on ImageNet, with a new head."""

    def __init__(self):
        super().__init__()
        self.body = ResNetModel.from_pretrained("microsoft/resnet-18").train()
        self.head = nn.Linear(512, 10)

    def forward(self, pixels):
        """Return each class's logit."""
        return self.head(self.body(pixels).pooler_output.flatten(1))


def read(name, header):
    """Return the bytes of an IDX file that follow its header."""
    content = bytearray(gzip.decompress((FOLDER / name).read_bytes()))
    return torch.frombuffer(content, dtype=torch.uint8)[header:]


def images(split, count):
    """Return some images, as three channels, with their classes."""
    pixels = read(f"{split}-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28)[:count]
    classes = read(f"{split}-labels-idx1-ubyte.gz", 8)[:count]
    return TensorDataset((pixels / 64 - 1).expand(-1, 3, -1, -1), classes.long())


def arguments():
    """Return what `fit` is given."""
    torch.manual_seed(0)
    model = Classifier()
    model.body.embedder.requires_grad_(False)
    optimizer = torch.optim.AdamW([{"params": model.body.encoder.parameters()}, {"params": model.head.parameters()}])
    data = DataLoader(images("train", 12_000), 128, shuffle=True)
    return {
        "model": model,
        "loss": nn.CrossEntropyLoss(),
        "data": data,
        "valid": DataLoader(images("t10k", 1000), 250),
        "optimizer": optimizer,
        "scheduler": torch.optim.lr_scheduler.OneCycleLR(optimizer, [0.002, 0.02], EPOCHS * len(data)),
        "epochs": EPOCHS,
    }


if __name__ == "__main__":
    print(subspan.fit(**arguments(), out="runs/fine-tune").valid)

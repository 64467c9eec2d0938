"""Tag each token of padded sequences: python examples/tagger.py

Padding has the target −100, which the loss, the accuracy and the F1 all leave out.
"""

import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader
from torchmetrics.classification import MulticlassF1Score

import subspan

WORDS, TAGS, PADDING = 200, 5, -100


class Tagger(nn.Module):
    """An LSTM that reads from left to right."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(WORDS, 64)
        self.lstm = nn.LSTM(64, 128, batch_first=True)
        self.head = nn.Linear(128, TAGS)

    def forward(self, words):
        """Return [sequence, tag, token], which is the order that cross-entropy wants."""
        return self.head(self.lstm(self.embedding(words))[0]).mT


def sentences(count):
    """Make up sentences in which a word's tag depends on it and on the word before."""
    for length in torch.randint(5, 60, (count,)).tolist():
        words = torch.randint(WORDS, (length + 1,))
        yield words[1:], (words[1:] + words[:-1] % 2) % TAGS


def pad(examples):
    """Stack sentences of several lengths."""
    words, tags = zip(*examples, strict=True)
    return pad_sequence(words, batch_first=True), pad_sequence(tags, batch_first=True, padding_value=PADDING)


def arguments():
    """Return what `fit` is given."""
    torch.manual_seed(0)
    model = Tagger()
    return {
        "model": model,
        "loss": nn.CrossEntropyLoss(ignore_index=PADDING),
        "data": DataLoader(list(sentences(20_000)), 64, shuffle=True, collate_fn=pad),
        "valid": DataLoader(list(sentences(1000)), 256, collate_fn=pad),
        "optimizer": torch.optim.Adam(model.parameters(), lr=0.001),
        "metrics": {"f1": MulticlassF1Score(TAGS, ignore_index=PADDING)},
        "epochs": 2,
    }


if __name__ == "__main__":
    print(subspan.fit(**arguments(), out="runs/tagger").valid)

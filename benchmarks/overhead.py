"""What a step costs beside a hand-written PyTorch loop and Lightning, and what a lazy step costs on a huge table.

Each contender takes the same steps on the same model, loss, optimizer and batches. They take turns, and
each ratio is the median over the rounds, so that a slow spell of the machine falls on all alike.
"""

import logging
import statistics
import time
import warnings

import lightning
import torch
from measuring import print_machine, print_row
from torch import nn
from torch.nn import functional

import subspan
from subspan.tasks import regression
from subspan.tasks.images.networks import Classifier

OPTIMIZER = {"lr": 0.01, "momentum": 0.9}


def batches(x, y, batch_size):
    """Shuffle by index, which is the quickest way that people write."""
    for ids in torch.randperm(len(x)).split(batch_size):
        yield x[ids], y[ids]


def by_hand(model, loss, data, batch_size, epochs):
    """Return the seconds that the plain loop takes."""
    optimizer = torch.optim.SGD(model.parameters(), **OPTIMIZER)
    start = time.perf_counter()
    for _ in range(epochs):
        for x, y in batches(*data, batch_size):
            optimizer.zero_grad()
            loss(model(x), y).backward()
            optimizer.step()
    return time.perf_counter() - start


def by_subspan(model, loss, data, batch_size, epochs):
    """Return the seconds from each epoch's start to its last step's end, so all that happens between steps counts."""
    starts, ends, steps = [], {}, len(data[0]) // batch_size
    subspan.fit(
        model,
        loss,
        data,
        optimizer={"name": "sgd", **OPTIMIZER},
        batch_size=batch_size,
        epochs=1 + epochs,  # the first also writes the run folder
        on_epoch=lambda _: starts.append(time.perf_counter()),
        on_progress=lambda progress: ends.setdefault(progress.done, time.perf_counter()),
    )
    return sum(ends[steps * (epoch + 1)] - starts[epoch] for epoch in range(1, 1 + epochs))


class Wrapped(lightning.LightningModule):
    """The model for Lightning, which times its own epochs."""

    def __init__(self, model, loss):
        super().__init__()
        self.model, self.loss, self.seconds = model, loss, 0

    def training_step(self, batch):
        return self.loss(self.model(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), **OPTIMIZER)

    def on_train_epoch_start(self):
        self.seconds -= time.perf_counter()

    def on_train_epoch_end(self):
        self.seconds += time.perf_counter()


def by_lightning(model, loss, data, batch_size, epochs):
    """Return the seconds that Lightning takes, with logging, checkpoints and its progress bar off."""
    loader = type("Loader", (), {"__iter__": lambda _: batches(*data, batch_size)})()
    lightning.Trainer(max_epochs=epochs, accelerator="cpu", barebones=True).fit(module := Wrapped(model, loss), loader)
    return module.seconds


def compare(name, model, loss, data, batch_size, epochs, rounds):
    """Print one task's row."""
    contenders = by_hand, by_subspan, by_lightning
    times = [[contender(model, loss, data, batch_size, epochs) for contender in contenders] for _ in range(rounds + 1)]
    step = 1e3 * statistics.median(row[0] for row in times[1:]) / (epochs * len(data[0]) / batch_size)
    print_row(name, step, *(statistics.median(row[i] / row[0] for row in times[1:]) for i in (1, 2)))


def compare_lazy_steps(name):
    """Print what one rule's step on 1,024 rows costs in a small table and in a huge one."""
    tables = [nn.Embedding(rows, 32, sparse=True, _weight=torch.ones(rows, 32)) for rows in (10**4, 10**7)]
    updaters, times = [subspan.Updater(table, name) for table in tables], ([], [])
    for _ in range(300):
        for table, updater, spent in zip(tables, updaters, times, strict=True):
            table(torch.randint(table.num_embeddings, (1024,))).square().sum().backward()
            start = time.perf_counter()
            updater.step()
            spent.append(time.perf_counter() - start)
    small, huge = (1e3 * statistics.median(spent) for spent in times)
    print_row(name, small, huge, huge / small)


logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
warnings.filterwarnings("ignore", module="lightning")
print_machine()
print_row("Task", "Hand-written step, ms", "subspan ÷ that", "Lightning ÷ that", header=True)
problem = regression.problem(regression.RegressionSettings())
compare("regression", problem.model, problem.loss, problem.data, 100, epochs=6, rounds=30)
images, labels = torch.randint(256, (512, 32, 32, 3), dtype=torch.uint8), torch.randint(10, (512,))
compare("ResNet", Classifier("resnet", images, 10, 4), functional.cross_entropy, (images, labels), 128, 1, rounds=15)
print()
print_row("Lazy rule", "10 thousand rows, ms", "10 million rows, ms", "Ratio", header=True)
for rule in ("sgd", "adagrad", "momentum", "adam", "nadam"):
    compare_lazy_steps(rule)

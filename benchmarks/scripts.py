"""The example scripts under `fit`, beside the loop that one would write by hand.

Both see the same batches, validate after each epoch and save their best weights. So they should give the same figures.
"""

import argparse
import math
import runpy
import statistics
import tempfile
import time
from pathlib import Path

import torch
from measuring import print_machine, print_row
from torch.utils.data import DataLoader, DistributedSampler

import subspan

EXAMPLES = Path(__file__).parent.parent / "examples"


def arguments_of(name):
    """Return an example's arguments, with a shuffle that depends on the epoch alone."""
    arguments = runpy.run_path(str(EXAMPLES / f"{name}.py"))["arguments"]()
    data = arguments["data"]
    sampler = DistributedSampler(data.dataset, num_replicas=1, rank=0)
    return arguments | {"data": DataLoader(data.dataset, data.batch_size, sampler=sampler, collate_fn=data.collate_fn)}


@torch.no_grad()
def validate(model, loss, valid, metrics):
    """Return the figures of all the validation examples at once."""
    model.eval()
    pairs = [(model(x).movedim(1, -1).flatten(0, -2), y.flatten()) for x, y in valid]
    outputs, targets = map(torch.cat, zip(*pairs, strict=True))
    accuracy = (outputs.argmax(1) == targets)[targets >= 0].float().mean()
    return {name: float(f(outputs, targets)) for name, f in {"loss": loss, **metrics}.items()} | {"accuracy": accuracy}


def by_hand(model, loss, data, valid, optimizer, epochs, out, scheduler=None, metrics=None, settings=None):
    """Train, and return the best epoch's figures."""
    patience = (settings or {}).get("stop.patience", epochs)
    best, best_epoch, kept = -math.inf, 0, {}
    for epoch in range(epochs):
        model.train()
        for module in model.modules():
            if isinstance(module, torch.nn.BatchNorm2d) and not module.weight.requires_grad:
                module.eval()
        data.sampler.set_epoch(epoch)
        for x, y in data:
            optimizer.zero_grad()
            loss(model(x), y).backward()
            optimizer.step()
            if scheduler:
                scheduler.step()
        figures = validate(model, loss, valid, metrics or {})
        if (value := figures["f1"] if settings else -figures["loss"]) > best:
            best, best_epoch, kept = value, epoch, figures
            torch.save(model.state_dict(), Path(out, "best.pt"))
        if epoch - best_epoch >= patience:
            break
    return kept


def timed(train, name):
    """Return the seconds that one way takes, and its figures."""
    arguments = arguments_of(name)
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        figures = train(**arguments, out=out)
        return time.perf_counter() - start, figures


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", default=["tagger", "imbalanced", "fine_tune"])
parser.add_argument("--repeats", type=int, default=3)
options = parser.parse_args()
print_machine()
print_row("Script", "By hand, s", "fit, s", "Ratio", "Figures by hand", "Figures of fit", header=True)
for name in options.names:
    ways = by_hand, lambda **arguments: subspan.fit(**arguments).valid
    runs = zip(*([timed(way, name) for way in ways] for _ in range(options.repeats)), strict=True)
    (hand, theirs), (fitted, ours) = ((statistics.median(s for s, _ in each), each[0][1]) for each in runs)
    figures = (", ".join(f"{key} {float(found[key]):.5f}" for key in sorted(found)) for found in (theirs, ours))
    print_row(name, hand, fitted, fitted / hand, *figures)

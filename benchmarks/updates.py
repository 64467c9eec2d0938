"""Updates against training from the start, on a graph that arrives in the folders 0, 1, 2 and so on."""

import argparse
import tempfile
from pathlib import Path

import polars as pl
from measuring import print_machine, print_row

from subspan import kg

SPLITS = ("train", "valid", "test")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("batches", type=Path)
parser.add_argument("--models", nargs="+", default=["transe"])
parser.add_argument("--replays", nargs="+", type=float, default=[1])
parser.add_argument("--seeds", nargs="+", type=int, default=[0])
arguments = parser.parse_args()
folders = sorted((path for path in arguments.batches.iterdir() if path.name.isdecimal()), key=lambda p: int(p.name))
tables = [{split: kg.read(next(folder.glob(f"{split}.*"))) for split in SPLITS} for folder in folders]
everything = {split: pl.concat(table[split] for table in tables) for split in SPLITS}


def figures(result, run):
    """Return the MRR on all test facts and on the oldest, and the time."""
    oldest = kg.evaluate(run, test=tables[0]["test"])["ranking"]["filtered"]["both"]["mrr"]
    return result.test["mrr"], oldest, result.train_seconds


print_machine()
print_row("Model", "Seed", "Way", "MRR, all", "MRR, oldest", "Training s", "The same, as shares", header=True)
for model in arguments.models:
    for seed in arguments.seeds:
        with tempfile.TemporaryDirectory() as scratch:
            runs = [Path(scratch, str(number)) for number in range(len(folders))]
            kg.train(folders[0], runs[0], model=model, seed=seed)
            updated = {}
            for replay in arguments.replays:
                for earlier, folder, run in zip(runs, folders[1:], runs[1:], strict=False):
                    settings = {"update.replay": replay, "update.test_facts": 0}
                    result = kg.update(earlier, folder, out=run, settings=settings, force=True)
                updated[replay] = figures(result, run)
            retrained = figures(
                kg.train(everything, Path(scratch, "all"), model=model, seed=seed), Path(scratch, "all")
            )
            print_row(model, seed, "from the start", *retrained, "")
            for replay, own in updated.items():
                shares = ", ".join(f"{a / b:.3f}" for a, b in zip(own, retrained, strict=True))
                print_row(model, seed, f"updates, replay {replay:g}", *own, shares)

            gone = everything["train"].sample(500, seed=0)
            result = kg.update(Path(scratch, "all"), retract=gone, out=Path(scratch, "less"), settings=settings)
            ranks = " to ".join(f"{own['retracted']['mr']:.0f}" for own in (result.before, result.after))
            print_row(model, seed, "500 retracted", result.test["mrr"], "", result.train_seconds, f"mean rank {ranks}")

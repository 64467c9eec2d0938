"""Training and ranking in this checkout against the release, each side in turn, and two threads against one.

python benchmarks/speed.py train FB15K237 [--models transe complex rotate]
python benchmarks/speed.py rank FB15K237
python benchmarks/speed.py blend FB15K237
python benchmarks/speed.py epoch GRAPH
python benchmarks/speed.py threads GRAPH
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import measuring
from against import RELEASE, Side, compare, unpack
from measuring import print_machine, print_row

# Where only the epoch is timed, next to no time should go on ranking.
ONE_EPOCH = ["--epochs", 1, "--set", "task.valid_facts=8"]


def training(data, model, *flags):
    """Return the arguments that train a model."""
    return ["kg", "train", data, "--out", "{run}", "--model", model, "--json", *flags]


def ratio(old, new, key):
    """Return the two sides' figures, and the second as a multiple of the first."""
    return old[key], new[key], new[key] / old[key]


def train(data, models, repeats):
    """Train each model with the preset `fast`."""
    print_row("Model", "Release, s", "Now, s", "Ratio", "Release's MRR", "MRR", header=True)
    for model in models:
        old, new = compare(training(data, model), repeats=repeats)
        print_row(model, *ratio(old, new, "train_seconds"), f"{old['mrr']:.4f}", f"{new['mrr']:.4f}")


def rank(data, models, repeats):
    """Have both sides evaluate weights that the release has trained."""
    print_row("Model", "Release, s", "Now, s", "Ratio", "Same ranking metrics", header=True)
    release = unpack(RELEASE)
    for model in models:
        with tempfile.TemporaryDirectory() as scratch:
            side = Side(release / "src", release / "kernels", Path(scratch, "side"), training(data, model))
            old, new = compare(["kg", "evaluate", side.folders["{run}"], "--json"], repeats=repeats)
        print_row(model, *ratio(old, new, "rank_seconds"), str(old["ranks_crc"] == new["ranks_crc"]))


def blend(data, models, repeats):
    """Set the blend's whole command against that of the release's ComplEx."""
    print_row("Release's ComplEx, s", "Blend, s", "Ratio", "Blend's MRR", header=True)
    old, new = compare(training(data, "blend"), training(data, "complex"), repeats=repeats)
    print_row(*ratio(old, new, "wall_seconds"), f"{new['mrr']:.4f}")


def epoch(data, models, repeats):
    """Train for one epoch. Give a folder with a small test, which the release ranks whole."""
    print_row("Model", "Release, s", "Now, s", "Ratio", header=True)
    for model in models:
        print_row(model, *ratio(*compare(training(data, model, *ONE_EPOCH), repeats=repeats), "train_seconds"))


def threads(data, models, repeats):
    """Train for three epochs on one thread and on two, in this checkout."""
    print_row("Model", "One thread, s", "Two, s", "Speed", "Same weights", header=True)
    for model in models:
        flags = [
            "--model",
            model,
            "--epochs",
            3,
            "--set",
            "task.valid_facts=8",
            "--set",
            "task.test_facts=8",
            "--threads",
        ]
        pairs = [[measuring.train(data, *flags, count) for count in (1, 2)] for _ in range(repeats)]
        one, two = (statistics.median(run["train_seconds"] for run in runs) for runs in zip(*pairs, strict=True))
        hashes = {run["weights_sha256"] for pair in pairs for run in pair}
        print_row(model, one, two, one / two, str(len(hashes) == 1))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (train, rank, blend, epoch, threads)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("data")
    parser.add_argument("--models", nargs="+", default=["transe", "complex", "rotate"])
    parser.add_argument("--repeats", type=int, default=3)
    arguments = vars(parser.parse_args())
    parts[arguments.pop("part")](**arguments)
    print_machine()

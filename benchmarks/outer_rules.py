"""Compare the outer rules at equal time, each with the settings that are best for it on validation.

Run it plainly for one worker, and under `torchrun --standalone --nproc-per-node 4` for four. Settings are chosen under
other seeds than those reported. The rules take turns, so that a busy moment of the machine falls on all alike.
"""

import argparse
import math
import os
import statistics
import tempfile
import tomllib
from pathlib import Path

import polars as pl
from measuring import print_machine, print_row

import subspan

PAIRS = (0.5, 0.9), (0.7, 0.8), (0.7, 0.85), (0.7, 0.9), (1, 0.8)  # of Nesterov's rate and momentum
PUBLISHED = {"base": "average", "solver": "lbfgs", "history": 8, "averages": [], "share": 0.999, "batch_size": 1024}
METHODS = {
    "average": [{"rule": "average"}],
    "nesterov": [{"rule": "nesterov", "lr": rate, "momentum": momentum} for rate, momentum in PAIRS],
    "seboost": [{"rule": "subspace", **PUBLISHED, "momentum": 0, "every": 10**9}],
    "subspace": [{"rule": "subspace"}],
    "retuned": [{"rule": "subspace", "lr": rate, "momentum": momentum} for rate, momentum in PAIRS],
}
TUNING_SEEDS = 100, 101, 102

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("config", type=Path)
parser.add_argument("--budget", type=float, required=True, help="seconds for each run")
parser.add_argument("--rates", nargs="+", type=float, default=[None], help="inner rates to try")
parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
parser.add_argument("--seeds", type=int, default=5)
parser.add_argument("--threads", type=int)
arguments = parser.parse_args()
leads = os.environ.get("RANK", "0") == "0"
common = {"train.epochs": 10**6, "train.budget": arguments.budget, "train.threads": arguments.threads}
if "schedule" in tomllib.loads(arguments.config.read_text()):
    common["schedule.seconds"] = arguments.budget


def run(settings, seed):
    """Return a run's result and the seconds that it searched, or None if it diverged."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            result = subspan.train(arguments.config, folder, settings=common | settings, seed=seed)
        except subspan.RunError:
            return None
        log = pl.read_ndjson(Path(folder, "metrics.jsonl"), infer_schema_length=None) if leads else pl.DataFrame()
    return result, log["search_seconds"].sum() if "search_seconds" in log else 0


def badness(settings):
    """Return what tuning minimises: the sum of the validation losses' logarithms."""
    runs = (run(settings, seed) for seed in TUNING_SEEDS)
    return sum(math.log(found[0].valid["loss"]) if found else math.inf for found in runs)


def tuned(name):
    """Return a method's best settings. `subspace` runs as the configuration has it, unlike `retuned`."""
    rates = [None] if name == "subspace" else arguments.rates
    choices = [{"outer": outer, "optimizer.lr": rate} for outer in METHODS[name] for rate in rates]
    return min(choices, key=badness) if len(choices) > 1 else choices[0]


def report(name, settings, runs):
    """Print the geometric mean of the test loss, and the means of the rest, over the seeds that did not diverge."""
    results, searches = zip(*filter(None, runs), strict=True)
    outer = settings["outer"]
    rates = ", ".join(
        str(value) for value in (settings["optimizer.lr"], outer.get("lr"), outer.get("momentum")) if value
    )
    losses = [result.test["loss"] for result in results]
    accuracies = " ".join(f"{result.test['accuracy']:.4f}" for result in results if "accuracy" in result.test)
    epochs = statistics.mean(result.epochs for result in results)
    share = sum(searches) / sum(result.train_seconds for result in results)
    each = " ".join(f"{found[0].test['loss']:.3g}" if found else "diverged" for found in runs)
    print_row(name, rates, epochs, f"{statistics.geometric_mean(losses):.3g}", each, accuracies, f"{share:.0%}")


run({"train.budget": 0.5, "outer": METHODS["subspace"][0]}, 0)  # this warms the process up
chosen = {name: tuned(name) for name in arguments.methods}
by_seed = [{name: run(settings, seed) for name, settings in chosen.items()} for seed in range(arguments.seeds)]
if leads:
    print_machine()
    print_row("Rule", "Rates, momentum", "Epochs", "Test loss", "By seed", "Accuracy", "Search", header=True)
    for name, settings in chosen.items():
        report(name, settings, [runs[name] for runs in by_seed])

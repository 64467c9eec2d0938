"""Compare the outer rules, each at the rate that is best for it on validation.

Run it plainly for one worker, and under `torchrun --standalone --nproc-per-node 4` for four.
"""

import argparse
import os
import statistics
import tempfile
from pathlib import Path

import polars as pl
from measuring import print_machine, print_row

import subspan
from subspan.runs.settings import parse_assignments

PLAIN, NESTEROV = {"outer.rule": "average"}, {"outer.rule": "nesterov"}
METHODS = {
    "average": [PLAIN],
    "average, rate decayed": [PLAIN | {"schedule.name": "linear"}],
    "nesterov": [NESTEROV, NESTEROV | {"outer.lr": 1, "outer.momentum": 0.5}],
    "subspace": [{"outer.rule": "subspace"}],
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("config")
parser.add_argument("--rates", nargs="+", type=float, required=True)
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--set", nargs="+", default=[], dest="assignments")
parser.add_argument("--more-nesterov", action="store_true", help="tune it over six pairs of outer rate and momentum")
parser.add_argument("--equal-time", action="store_true", help="also give the others as long as subspace took")
arguments = parser.parse_args()
leads, common = os.environ.get("RANK", "0") == "0", parse_assignments(arguments.assignments)
if arguments.more_nesterov:
    METHODS["nesterov"] = [NESTEROV | {"outer.lr": a, "outer.momentum": b} for a in (0.7, 1) for b in (0.5, 0.75, 0.9)]


def run(settings, seed):
    """Return a run's result, and the share of its time that the search took."""
    with tempfile.TemporaryDirectory() as folder:
        result = subspan.train(arguments.config, folder, settings={**common, **settings}, seed=seed)
        log = pl.read_ndjson(Path(folder, "metrics.jsonl"), infer_schema_length=None) if leads else pl.DataFrame()
        searching = log["search_seconds"].sum() if "search_seconds" in log else 0
    return result, searching / result.train_seconds


def badness(result):
    """Return what is minimised on validation."""
    return -result.valid["accuracy"] if "accuracy" in result.valid else result.valid["loss"]


def tuned(variants):
    """Return the settings that do best under the first seed, with their run. A rate that diverges is out."""
    found = []
    for settings in (variant | {"optimizer.lr": rate} for variant in variants for rate in arguments.rates):
        try:
            found.append((settings, run(settings, 0)))
        except subspan.RunError:
            continue
    return min(found, key=lambda pair: badness(pair[1][0]))


def report(name, settings, runs):
    """Print the mean and the standard deviation over seeds, and return the mean time."""
    results = [result for result, _ in runs]
    scores = [result.test.get("accuracy", result.test["loss"]) for result in results]
    seconds = statistics.mean(result.train_seconds for result in results)
    rates = ", ".join(f"{value:g}" for key, value in sorted(settings.items()) if key.endswith(("lr", "momentum")))
    score = f"{statistics.mean(scores):.5f} ± {statistics.stdev(scores):.5f}"
    if leads:
        print_row(name, rates, results[0].epochs, score, seconds, f"{statistics.mean(share for _, share in runs):.0%}")
    return seconds, results[0].epochs


if leads:
    print_machine()
    print_row("Rule", "Rate; outer rate, momentum", "Epochs", "Test score", "Training s", "Search", header=True)
chosen, costs = {}, {}
for name, variants in METHODS.items():
    chosen[name], first = tuned(variants)
    costs[name] = report(name, chosen[name], [first, *(run(chosen[name], seed) for seed in range(1, arguments.seeds))])
for name in list(METHODS)[:-1] if arguments.equal_time else ():
    seconds, epochs = costs[name]
    longer = chosen[name] | {"train.epochs": max(epochs + 1, round(epochs * costs["subspace"][0] / seconds))}
    report(f"{name}, equal time", longer, [run(longer, seed) for seed in range(arguments.seeds)])

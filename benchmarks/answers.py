"""How good the answers are: classification on CoDEx-S, and speed on FB15k-237."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from measuring import print_machine, print_row

from subspan import kg

RECIPES = {"TransE": {}, "ComplEx": {"model": "complex"}, "ComplEx best": {"model": "complex", "preset": "best"}}


def classify(codex, scratch):
    """Classify CoDEx-S's test facts and its own negatives."""
    print_row("Model", "Accuracy", "F1", "AUC", "Calibration error", header=True)
    for name, recipe in RECIPES.items():
        kg.train(codex, scratch / name, **recipe)
        report = kg.evaluate(scratch / name, negatives=(codex / "valid_negatives.txt", codex / "test_negatives.txt"))
        print_row(name, *(report["classification"][key] for key in ("accuracy", "f1", "auc", "ece")))


def ask(graph, scratch):
    """Time single queries."""
    kg.train(graph, scratch / "asked")
    run = kg.load(scratch / "asked")
    names = run.graph
    test = names.test
    start = time.perf_counter()
    kg.predict(run, head=names.entities[0], relation=names.relations[0])
    first, times = time.perf_counter() - start, []
    queries = names.named(test[np.random.default_rng(0).choice(len(test), 1000)])
    for head, relation, tail in queries.iter_rows():
        given = {"head": head} if len(times) % 2 else {"tail": tail}
        start = time.perf_counter()
        kg.predict(run, relation=relation, **given)
        times.append(1000 * (time.perf_counter() - start))
    print_row("First query, s", "Median of 1,000 more, ms", "99th percentile, ms", header=True)
    print_row(first, *map(float, np.quantile(times, [0.5, 0.99])))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--codex", type=Path)
parser.add_argument("--fb15k", type=Path)
arguments = parser.parse_args()
print_machine()
with tempfile.TemporaryDirectory() as folder:
    for measure, data in ((ask, arguments.fb15k), (classify, arguments.codex)):
        if data:
            measure(data, Path(folder))
            print()

"""What a sweep costs beyond its training, and what `--model auto` reaches within a budget."""

import argparse
import os
import tempfile
from pathlib import Path

from measuring import print_machine, print_row, subspan, train

GRID = '[task]\nname = "regression"\n[grid]\n"optimizer.lr" = [0.01, 0.02, 0.05, 0.1]\nseeds = 5\n'

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("graphs", nargs="*")
parser.add_argument("--budget", default="120s")
arguments = parser.parse_args()

print_machine()
print_row(
    "Jobs", "Twenty runs, s", "Their training, s", "A start-up, s", "The rest, over training per job", header=True
)
with tempfile.TemporaryDirectory() as folder:
    Path(folder, "grid.toml").write_text(GRID)
    Path(folder, "one.toml").write_text('[task]\nname = "regression"\n[train]\nepochs = 1\n')
    start_up = subspan("train", Path(folder, "one.toml"), "--out", Path(folder, "one"))["wall_seconds"]
    for jobs in sorted({1, min(4, os.cpu_count())}):
        sweep = subspan("sweep", Path(folder, "grid.toml"), "--out", Path(folder, str(jobs)), "--jobs", jobs)
        whole, training = sweep["wall_seconds"], sum(run["train_seconds"] for run in sweep["runs"])
        print_row(jobs, whole, training, start_up, (whole - start_up) / (training / jobs))

print()
print_row("Graph", "Validation MRR in the trials", "Chosen", "Epochs", "Test MRR", "Whole command, s", header=True)
with tempfile.TemporaryDirectory() as cache:
    os.environ["NUMBA_CACHE_DIR"] = cache  # so the first graph pays for compiling, as on a new machine
    for graph in arguments.graphs:
        result = train(graph, "--model", "auto", "--budget", arguments.budget)
        trials = ", ".join(f"{model} {mrr:.3f}" for model, mrr in result["choice"]["trials"].items())
        chosen = f"{result['choice']['model']}, {result['choice']['preset']}"
        print_row(Path(graph).name, trials, chosen, result["epochs"], result["test"]["mrr"], result["wall_seconds"])

"""The blend on some graphs: its scores and its members', its time, and how true its probabilities are.

    python benchmarks/blend.py FB15K237 WN18RR codex-s --runs runs/blends --plot docs/stated-and-observed.png
    python benchmarks/blend.py FB15K237 --runs runs/blends --preset best

With the preset fast, the time is also given as a multiple of the release's `--model complex`.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

from against import CHECKOUT, RELEASE, Side, unpack
from measuring import last_json, measure, print_machine, print_row

WORLD = CHECKOUT / "examples" / "world.tsv"


def train(data, out, *flags):
    """Return the result and the figures of one whole command."""
    command = [sys.executable, "-m", "subspan", "kg", "train", data, "--out", out, "--force", "--json", *flags]
    output, figures = measure(list(map(str, command)), env=os.environ)
    return last_json(output), figures


def compare_scores(graphs, runs, model, preset):
    """Train on each graph into the folder `runs`, and print a row for it."""
    with tempfile.TemporaryDirectory() as scratch:
        release = unpack(RELEASE)
        released = Side(release / "src", release / "kernels", Path(scratch, "released"), None)
        complex_run = ["kg", "train", "--model", "complex", "--out", "{run}"]
        if preset == "fast":  # these compile the kernels
            released.run([*complex_run, WORLD, "--epochs", 1])
        train(WORLD, Path(scratch, "warm"), "--model", model, "--epochs", 1, "--set", "blend.folds=0")
        print_row("Graph", "MRR", "Hits@10", "Members alone", "Seconds", "Peak GB", "Times the release", header=True)
        for graph in graphs:
            result, figures = train(
                graph, runs / f"{graph.name}-{model}-{preset}", "--model", model, "--preset", preset
            )
            seconds = figures["wall_seconds"]
            ratio = f"{seconds / released.run([*complex_run, graph])['wall_seconds']:.2f}" if preset == "fast" else ""
            parts = json.dumps({name: round(part["mrr"], 4) for name, part in result["parts"].items()})
            scores = (f"{result['test'][key]:.4f}" for key in ("mrr", "hits@10"))
            print_row(graph.name, *scores, parts, f"{seconds:.0f}", f"{figures['peak_gb']:.1f}", ratio)


def draw(runs, path):
    """Draw stated against observed for stretches of each list of suggestions, with the test facts hidden."""
    import matplotlib.pyplot as plt
    import numpy as np

    from subspan import kg
    from subspan.kg.evaluation.quality import Trial

    figure, axes = plt.subplots(figsize=(5, 4.6), layout="constrained")
    axes.plot([0, 1], [0, 1], color="0.7", linewidth=1)
    print_row("Graph", "Top 100, stated", "Observed", "Top 1,000, stated", "Observed", header=True)
    for name, run in runs.items():
        predictor = kg.load(run).undecided("train").for_trial()
        both = Trial.of(predictor, predictor.graph.test, np.arange(len(predictor.graph.relations)), None)
        print_row(name, *(f"{values[:top].mean():.3f}" for top in (100, 1000) for values in both))
        axes.plot(
            *([part.mean() for part in np.split(values, range(100, 1000, 100))] for values in both), "o-", label=name
        )
    axes.set(xlabel="Stated: mean probability", ylabel="Observed: share that are test facts", aspect="equal")
    axes.set_title("The top 1,000 suggestions, by the hundred")
    axes.legend()
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("graphs", nargs="+", type=Path)
    parser.add_argument("--runs", type=Path, required=True, help="a folder for the runs")
    parser.add_argument("--model", default="blend")
    parser.add_argument("--preset", default="fast")
    parser.add_argument("--plot", type=Path)
    given = parser.parse_args()
    compare_scores(given.graphs, given.runs, given.model, given.preset)
    if given.plot:
        folders = {graph.name: given.runs / f"{graph.name}-{given.model}-{given.preset}" for graph in given.graphs}
        draw(folders, given.plot)
    print_machine()

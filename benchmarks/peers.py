"""Run TransE in subspan, PyKEEN and PyTorch-BigGraph, one after another on the same cores, and print ratios.

Every epoch's vectors from each peer are ranked by subspan, so all curves share one definition of MRR.
"""

import argparse
import shlex
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from measuring import print_machine, print_row, run, subspan, train

from subspan.kg.graph.graph import SPLITS
from subspan.kg.io.read import read_graph
from subspan.kg.members.embeddings.predictor import VectorPredictor
from subspan.kg.members.embeddings.settings import GraphSettings
from subspan.kg.members.embeddings.store import EntityStore
from subspan.kg.members.embeddings.vectors import Vectors
from subspan.kg.ranking.metrics import summarize
from subspan.kg.ranking.ranks import filtered_ranks


def run_subspan(data, *flags):
    """Return the figures of the whole command, with the time to rank."""
    with tempfile.TemporaryDirectory() as folder:
        result = subspan("kg", "train", data, "--out", folder, *flags)
        ranked = {"rank_seconds": subspan("kg", "evaluate", folder)["rank_seconds"]}
    return result | result["test"] | ranked | {"epoch": result["train_seconds"] / result["epochs"]}


def run_peer(script, graph, epochs):
    """Return a peer's figures, with its curve of seconds and MRR."""
    sizes = {"entities": len(graph.entities), "relations": len(graph.relations)}
    with tempfile.TemporaryDirectory() as folder:
        facts = {split: np.stack(getattr(graph, split).ids(), 1) for split in SPLITS}
        np.savez(Path(folder, "graph"), **facts, **sizes)
        result = run(sys.executable, Path(__file__).with_name(script), folder, epochs)
        saved = [dict(np.load(Path(folder, f"epoch-{epoch + 1}.npz"))) for epoch in range(epochs)]
    tests = [rank(graph, graph.test, vectors, result["norm"]) for vectors in saved]
    if "tenth_mrr" in result:
        theirs, ours = result["tenth_mrr"], rank(graph, graph.test[::10], saved[-1], result["norm"])["mrr"]
        print(f"On the same vectors and facts, {script} finds MRR {theirs:.6f} and subspan {ours:.6f}.\n")
    seconds = np.cumsum(result["epoch_seconds"]).tolist()
    curve = [(time, test["mrr"]) for time, test in zip(seconds, tests, strict=True)]
    times = {"epoch": statistics.median(result["epoch_seconds"]), "train_seconds": seconds[-1]}
    return result | tests[-1] | times | {"curve": curve}


def rank(graph, facts, vectors, norm):
    """Return the filtered metrics of TransE vectors on some facts."""
    settings = GraphSettings(dim=vectors["entities"].shape[1], norm=norm)
    store = EntityStore(len(graph.entities), np.ascontiguousarray(vectors["entities"]))
    model = Vectors(settings, store, np.ascontiguousarray(vectors["relations"]))
    return summarize(filtered_ranks(VectorPredictor(model, graph), facts.with_inverses()))


def draw(curves, title, path):
    """Plot MRR against time."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 3.4), layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.items():
        axes.plot(*zip(*curve, strict=True), marker="o", markersize=4, label=name)
    axes.set(xscale="log", xlabel="Wall time spent training, seconds", ylabel="Filtered test MRR", title=title)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=130)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path)
parser.add_argument("--peer-epochs", type=int, default=10, help="2 or more")
parser.add_argument("--plot", type=Path, help="draw MRR against time into this file")
parser.add_argument("--flags", action="append", default=[], help="also run subspan with these flags")
parser.add_argument("--command", action="append", default=[], help="also run this, which prints the table's JSON keys")
arguments = parser.parse_args()

print_machine()
train(arguments.data, "--epochs", 1)  # fills the kernel cache
rows = {"subspan": (own := run_subspan(arguments.data))}
rows |= {command: run(*shlex.split(command)) for command in arguments.command}
rows |= {f"subspan {flags}": run_subspan(arguments.data, *shlex.split(flags)) for flags in arguments.flags}
if arguments.plot:  # the rate decays over a run, so each point is a run of its own
    others = [train(arguments.data, "--epochs", epochs) for epochs in (1, 2, 3 * own["epochs"])]
    own["curve"] = sorted((result["train_seconds"], result["test"]["mrr"]) for result in (own, *others))
    blends = [train(arguments.data, "--model", "blend", *flags) for flags in (["--epochs", 1], [])]
    blend_curve = [(result["train_seconds"], result["test"]["mrr"]) for result in blends]
graph = read_graph(arguments.data)
rows["PyTorch-BigGraph"] = run_peer("with_biggraph.py", graph, arguments.peer_epochs)
rows["PyKEEN"] = run_peer("with_pykeen.py", graph, arguments.peer_epochs)

print_row("", "MRR", "Hits@10", "Epoch s", "Training s", "Ranking s", header=True)
for name, row in rows.items():
    keys = "epoch", "train_seconds", "rank_seconds"
    times = [f"{row[key]:.2f} (×{row[key] / own[key]:.2f})" if key in row else "" for key in keys]
    print_row(name, row["mrr"], row["hits@10"], *times)
print(
    f"\nsubspan's whole command took {own['wall_seconds']:.1f} s and {own['peak_gb']:.2f} GB, "
    f"which is {own['wall_seconds'] / rows['PyKEEN']['epoch']:.2f} PyKEEN epochs."
)
if arguments.plot:
    curves = {name: row["curve"] for name, row in rows.items() if "curve" in row}
    curves = {f"{name}, TransE": curve for name, curve in curves.items()} | {"subspan, the blend": blend_curve}
    draw(curves, f"{arguments.data.name}, {torch.get_num_threads()} cores", arguments.plot)

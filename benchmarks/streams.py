"""Anomaly scores: beside river's HalfSpaceTrees, on other public streams, and memory as a stream grows."""

import argparse
import csv
import gzip
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from measuring import print_machine, print_row, subspan
from river import anomaly, preprocessing
from sklearn.metrics import average_precision_score, roc_auc_score

OTHERS = {
    "lanl/user_days.csv.gz": ["--label", "red", "--keep", "day", "user"],
    "bgl/BGL_2k.log": ["--text", "--label", "1"],
    "nab/nyc_taxi.csv": ["--per-day", "--top", "1"],
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help=f"a folder with shuttle/shuttle.csv.gz, {', '.join(OTHERS)}")
parser.add_argument("--rows", nargs="*", type=int, default=[10**6, 10**7])
arguments = parser.parse_args()


def half_space_trees(path, out, seed):
    """Score and then learn, from file to file, with river's defaults."""
    model, labels, scores = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=seed), [], []
    start = time.perf_counter()
    with gzip.open(path, "rt") as source, out.open("w") as sink:
        for row in csv.DictReader(source):
            labels.append(int(row.pop("anomaly")))
            scores.append(model.score_one(event := {name: float(cell) for name, cell in row.items()}))
            model.learn_one(event)
            print(scores[-1], file=sink)
    speed = round(len(labels) / (time.perf_counter() - start))
    return f"{roc_auc_score(labels, scores):.4f}", f"{average_precision_score(labels, scores):.4f}", speed


def figures(result):
    """Return the two scores, if there were labels, and the rows in a second."""
    scores = [f"{result[key]:.4f}" if result[key] else "" for key in ("auc", "average_precision")]
    return *scores, round(result["rows"] / result["seconds"])


print_machine()
with tempfile.TemporaryDirectory() as folder:
    out, shuttle = Path(folder, "scores.csv"), arguments.data / "shuttle/shuttle.csv.gz"
    print_row("Stream", "Anomalies", "AUC", "Average precision", "Rows a second", header=True)
    for seed in range(3):
        result = subspan("stream", shuttle, "--out", out, "--label", "anomaly", "--seed", seed)
        print_row(f"shuttle, seed {seed}", result["positives"], *figures(result))
        print_row(f"HalfSpaceTrees, seed {seed}", "", *half_space_trees(shuttle, out, seed))
    for name, flags in OTHERS.items():
        result = subspan("stream", arguments.data / name, "--out", out, *flags)
        print_row(name, result["positives"] or "", *figures(result))
    days = sorted(result["top"], key=lambda row: -row["score"])[:8]
    print("\nThe taxis' most surprising days:", ", ".join(row["day"] for row in days), "\n")

    print_row("Rows, with an ever-new id", "Peak GB", "Rows a second", header=True)
    for count in arguments.rows:
        with Path(folder, "made.csv").open("wb") as file:
            for start in range(0, count, 10**5):
                random = np.random.default_rng(start)
                block = pl.DataFrame({"x": random.normal(size=10**5), "bad": random.random(10**5) < 0.01})
                block = block.with_columns(id=pl.format("r{}", pl.int_range(start, start + 10**5)))
                block.write_csv(file, include_header=not start)
        result = subspan("stream", file.name, "--out", out, "--label", "bad")
        print_row(count, result["peak_gb"], figures(result)[-1])

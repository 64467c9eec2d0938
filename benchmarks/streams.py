"""Anomaly scores: beside river's HalfSpaceTrees and a running z-score, on logs and logins, and at length.

    python benchmarks/streams.py DATA [generated tables speed others logins alerts memory]

DATA has adbench/*.npz, shuttle/shuttle.csv.gz, lanl/user_days.csv.gz, bgl/BGL_2k.log, openssh/OpenSSH_2k.log and
nab/nyc_taxi.csv.
"""

import argparse
import csv
import gzip
import statistics
import tempfile
import time
from pathlib import Path

import anomalies
import measuring
import numpy as np
import polars as pl
from measuring import print_machine, print_row

import subspan

OTHERS = {
    "shuttle/shuttle.csv.gz": {"label": "anomaly"},
    "lanl/user_days.csv.gz": {"label": "red", "keep": ["day", "user"]},
    "bgl/BGL_2k.log": {"text": True, "label": 1},
    "nab/nyc_taxi.csv": {"per_day": True, "top": 1},
}


def half_space_trees(events, seed=0):
    """Yield river's score of each event before it is learned, with its defaults."""
    from river import anomaly, preprocessing

    model = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=seed)
    for event in events:
        yield model.score_one(event)
        model.learn_one(event)


def z_scores(table):
    """Return each row's summed squared deviations, by the mean and variance of the rows before it."""
    before = np.arange(len(table))[:, None].clip(1)
    mean = (table.cumsum(0) - table) / before
    variance = ((table**2).cumsum(0) - table**2) / before - mean**2
    return ((table - mean) ** 2 / variance.clip(1e-12)).sum(1)


def tables(data, out):
    """Take each of ADBench's tables as a stream: its first 20,000 rows in a seeded random order."""
    from sklearn.metrics import roc_auc_score

    print_row("AUC", "subspan", "Its autoencoder", "HalfSpaceTrees", "z-score", header=True)
    rows = []
    for path in sorted((data / "adbench").glob("*.npz")):
        arrays = np.load(path)
        order = np.random.default_rng(0).permutation(len(arrays["y"]))[:20_000]
        table, labels = arrays["X"][order].astype(float), arrays["y"][order]
        events = pl.DataFrame(table).with_columns(label=labels)
        ours = [
            subspan.stream(events, out, label="label", settings=s).auc for s in ({}, {"task.detectors": ["network"]})
        ]
        theirs = list(half_space_trees(dict(enumerate(row)) for row in table.tolist())), z_scores(table)
        rows.append([*ours, *(roc_auc_score(labels, scores) for scores in theirs)])
        print_row(path.stem.partition("_")[2], *rows[-1])
    print_row("mean", *(f"{mean:.4f}" for mean in np.mean(rows, 0)))


def generated(_, out):
    """Score 25 generated tables for each kind of anomaly."""
    print_row("Anomalies", "AUC", "Average precision", header=True)
    for kind in anomalies.KINDS:
        results = []
        for seed in range(25):
            table, labels = anomalies.generated(kind, seed)
            results.append(subspan.stream(pl.DataFrame(table).with_columns(label=labels), out, label="label"))
        print_row(kind, *np.mean([(each.auc, each.average_precision) for each in results], 0))


def speed(data, out):
    """Score shuttle from file to file, with each tool in turn. Neither's imports count."""
    path = data / "shuttle/shuttle.csv.gz"
    rows = subspan.stream(path, out, label="anomaly").rows  # this loads the kernels
    next(half_space_trees([{0: 0.0}]))
    ours, theirs = [], []
    for seed in range(3):
        out.unlink()
        start = time.perf_counter()
        subspan.stream(path, out, label="anomaly", seed=seed)
        ours.append(time.perf_counter() - start)
        start = time.perf_counter()
        with gzip.open(path, "rt") as source, out.with_suffix(".txt").open("w") as sink:
            events = ({key: float(row[key]) for key in row if key != "anomaly"} for row in csv.DictReader(source))
            sink.writelines(f"{score}\n" for score in half_space_trees(events, seed))
        theirs.append(time.perf_counter() - start)
    ours, theirs = statistics.median(ours), statistics.median(theirs)
    print_row("Rows a second: subspan", "HalfSpaceTrees", "Ratio", header=True)
    print_row(round(rows / ours), round(rows / theirs), theirs / ours)


def others(data, out):
    """Score the other public streams."""
    print_row("Stream", "Anomalies", "AUC", "Average precision", "Rows a second", header=True)
    for name, options in OTHERS.items():
        result = subspan.stream(data / name, out, **options)
        print_row(name, result.positives, result.auc, result.average_precision, round(result.rows / result.seconds))
    days = sorted(result.top, key=lambda row: -row["score"])[:8]
    print("\nThe taxis' most surprising days:", ", ".join(row["day"] for row in days))
    top = subspan.stream(data / "openssh/OpenSSH_2k.log", out, text=True, top=2000).top
    print("The accepted password ranks", next(i for i, row in enumerate(top, 1) if "Accepted" in row["text"]))


def made_logins(count, users, random, hosts=300):
    """Return logins in which each user keeps to three hosts, but for one event in a thousand of the later half."""
    odds = np.arange(1, users + 1) ** -0.5
    user = random.choice(users, count, p=odds / odds.sum())
    is_red = (random.random(count) < 1e-3) & (np.arange(count) > count // 2)
    which = np.where(is_red, random.integers(3, hosts, count), random.choice(3, count, p=[0.6, 0.3, 0.1]))
    host = (user * 7919 + which * (1 + 30 * (user % 10))) % hosts
    method = random.choice(["kerberos", "ntlm", "key"], count, p=[0.8, 0.15, 0.05])
    table = pl.DataFrame({"user": user, "host": host, "method": method, "red": is_red})
    return table.with_columns(user=pl.format("u{}", "user"), host=pl.format("h{}", "host"))


def logins(data, out):
    """Find a known user on a known host that this user never visits."""
    events = made_logins(100_000, 1000, np.random.default_rng(0))
    print_row("Logins", "AUC", "Average precision", header=True)
    choices = {
        "no flag": {},
        "--by user": {"by": "user"},
        "the autoencoder": {"settings": {"task.detectors": ["network"]}},
    }
    for name, options in choices.items():
        result = subspan.stream(events, out, label="red", **options)
        print_row(name, f"{result.auc:.4f}", result.average_precision)


def alerts(data, out):
    """Count the alerts at 1e-3 on 200,000 steady events, of which the later half are shifted."""
    random, count = np.random.default_rng(0), 200_000
    numbers = random.normal(size=(count, 4)) + 5 * (np.arange(count) >= count // 2)[:, None]
    events = pl.DataFrame(numbers).with_columns(host=random.choice(["web", "db", "mail"], count))
    subspan.stream(events, out, alert=1e-3)
    fired = pl.read_csv(out)["alert"]
    print_row("Events", "Alerts in a thousand", header=True)
    for start, end in (0, 100), (100, 101), (101, 125), (125, 200):
        print_row(f"{start},000 to {end},000", 1000 * fired[1000 * start : 1000 * end].mean())


def memory(data, out):
    """Score one million events and ten million, of a million users."""
    print_row("Events", "Peak GB", "Rows a second", header=True)
    for count in (10**6, 10**7):
        with out.with_name("made.csv").open("wb") as file:
            for start in range(0, count, 10**5):
                random = np.random.default_rng(start)
                user = np.arange(start, start + 10**5) * 7919 % 10**6
                block = pl.DataFrame({"user": user, "host": (user + random.integers(3, size=10**5)) % 300})
                block = block.with_columns(host=pl.format("h{}", "host"), bytes=random.lognormal(size=10**5))
                block.write_csv(file, include_header=not start)
        result = measuring.subspan("stream", file.name, "--out", out, "--by", "user")
        print_row(count, result["peak_gb"], round(result["rows"] / result["seconds"]))


# Memory comes first, since a child's peak starts from its parent's.
PARTS = {part.__name__: part for part in (memory, generated, tables, speed, others, logins, alerts)}
parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("data", type=Path)
parser.add_argument("parts", nargs="*", default=list(PARTS))
arguments = parser.parse_args()
with tempfile.TemporaryDirectory() as folder:
    for part in arguments.parts:
        PARTS[part](arguments.data, Path(folder, "scores.csv"))
        print()
print_machine()

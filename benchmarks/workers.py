"""A graph on one, two and four single-threaded workers: accuracy, time and traffic, and a projection from that."""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from measuring import print_machine, print_row

from subspan import kg
from subspan.kg.members.embeddings.presets import rounds

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data")
parser.add_argument("--workers", nargs="+", type=int, default=[1, 2, 4])
parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
parser.add_argument("--gigabits", type=float, default=10, help="the speed of a machine's link, for the projection")
arguments = parser.parse_args()

print_machine()
print_row("Workers", "Seed", "MRR", "An epoch, s", "Speed", "Rounds in an epoch", "MB sent by each", header=True)
lone_seconds, payloads = [], []
for seed in arguments.seeds:
    for workers in arguments.workers:
        with tempfile.TemporaryDirectory() as folder:
            result = kg.train(arguments.data, folder, seed=seed, workers=workers, threads=1)
            lines = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
            sent = [line["bytes"] for line in lines if line["event"] == "outer"]
            run = kg.load(folder)
            description = run.folder.description()
        seconds = result.train_seconds / result.epochs
        lone_seconds += [seconds] * (workers == 1)
        payloads += [size * workers / (2 * (workers - 1)) for size in sent]  # a ring sends 2(N − 1) / N of it
        traffic = len(sent) // result.epochs, sum(sent) / result.epochs / 1e6
        print_row(workers, seed, f"{result.test['mrr']:.4f}", f"{seconds:.2f}", lone_seconds[-1] / seconds, *traffic)

print(f"\nA projection, not a measurement: one such worker on each machine, linked at {arguments.gigabits:g} Gbit/s.\n")
print_row("Machines", "Rounds in an epoch", "MB sent by each", "Steps, s", "Exchange, s", "Speed", header=True)
settings, lone = description["settings"], statistics.mean(lone_seconds)
for machines in (8, 64):
    steps = 2 * len(run.graph.train) / settings["train"]["batch_size"] / machines
    count = -int(-steps // rounds(len(run.graph.entities), 2 * len(run.graph.train), settings, machines)["every"])
    sent = count * statistics.mean(payloads) * 2 * (machines - 1) / machines
    exchange = sent * 8 / (arguments.gigabits * 1e9)
    print_row(machines, count, sent / 1e6, lone / machines, exchange, lone / (lone / machines + exchange))

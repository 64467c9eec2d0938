"""Partitioned training: what it costs, how it scales, and whether kills or a full disk change its result."""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from measuring import last_json, measure, print_row, run, subspan, train

SCALE = Path(__file__).with_name("scale.py")


def compare(arguments):
    """Train one graph with and without partitions."""
    print_row("Partitions", "Test MRR", "Training s", "Command s", "Peak GB", header=True)
    for count in (1, arguments.partitions):
        result = train(arguments.data, "--partitions", count, *arguments.flags)
        print_row(count, result["test"]["mrr"], result["train_seconds"], result["wall_seconds"], result["peak_gb"])


def workers(arguments):
    """Train on one worker of one thread and on two. The peak is that of the largest process."""
    print_row("Workers", "Test MRR", "Training s", "Peak GB", "weights_sha256", header=True)
    places = [["--workers", 1], ["--workers", 2]]
    places += [["--spark", "local-cluster[2,1,1024]"]] * arguments.spark
    for place in places:
        result = train(arguments.data, "--partitions", arguments.partitions, "--threads", 1, *place, *arguments.flags)
        figures = result["test"]["mrr"], result["train_seconds"], result["peak_gb"], result["weights_sha256"][:12]
        print_row(" ".join(map(str, place)), *figures)


def generated(path, facts):
    """Write a power-law graph, and return its number of entities."""
    return run(sys.executable, SCALE, "--facts", facts, "--write", path)["entities"]


def huge(arguments):
    """Read a generated graph, train it for an epoch, test it on a sample, and ask it one question."""
    columns = "Facts", "Entities", "Tables GB", "Partitions", "Epoch s", "µs a fact", "Command s", "Peak GB"
    print_row(*columns, "Query s", "Its peak GB", "Folder GB", header=True)
    for facts in (3_000_000, arguments.facts):
        with tempfile.TemporaryDirectory() as folder:
            path, out = Path(folder, "facts.tsv"), Path(folder, "run")
            entities = generated(path, facts)
            flags = "--epochs=1", f"--set=task.dim={arguments.dim}", "--set=task.test_facts=200", "--memory"
            result = subspan("kg", "train", path, "--out", out, *flags, arguments.memory)
            query = "kg", "predict", out, "--head", "e1", "--relation", "r0", "--json"
            _, asked = measure([sys.executable, "-m", "subspan", *query])
            count = json.loads((out / "run.json").read_text())["settings"]["task"]["partitions"]
            size = sum(file.stat().st_size for file in out.rglob("*")) / 1e9
        seconds = result["train_seconds"]
        costs = seconds, 1e6 * seconds / facts, result["wall_seconds"], result["peak_gb"]
        tables = 4 * entities * (arguments.dim + 1) / 1e9
        print_row(facts, entities, tables, count, *costs, asked["wall_seconds"], asked["peak_gb"], size)


def wait_for_swap(process, out):
    """Return as soon as a worker begins to write a partition back, or False if the run ends first."""
    since = time.time_ns()
    while process.poll() is None:
        with suppress(FileNotFoundError):
            if any(file.stat().st_mtime_ns > since for file in out.glob(".scratch/*/*/entities-*.npy")):
                return True
        time.sleep(0.001)
    return False


def faults(arguments):
    """Kill two workers again and again as they resume. Every other kill comes during a swap."""
    dice = random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "facts.tsv")
        generated(path, 200_000)
        flags = "--partitions=8", "--workers=2", "--epochs=20", "--set=task.test_facts=200", "--set=stop.patience=0"
        flags += "--set=task.valid_facts=200", "--set=outer.every=8", "--set=train.checkpoint_every=0.2", "--json"

        def start(out):
            command = [sys.executable, "-m", "subspan", "kg", "train", path, "--out", out, *flags]
            return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

        def finish(out):
            return last_json(start(out).communicate()[0])["weights_sha256"]

        expected = finish(Path(folder, "unbroken"))
        out = Path(folder, "run")
        endings, kills = [], 0
        while kills < arguments.kills:
            process = start(out)
            if wait_for_swap(process, out):
                time.sleep(dice.uniform(0, 0.8))
            if not (wait_for_swap(process, out) if kills % 2 else process.poll() is None):
                endings.append(last_json(process.communicate()[0])["weights_sha256"])
                shutil.rmtree(out)
                continue
            everyone = [psutil.Process(process.pid), *psutil.Process(process.pid).children()]
            for worker in dice.choice([everyone, everyone[:1], everyone[1:]]):
                with suppress(psutil.NoSuchProcess):
                    worker.kill()
            assert "Traceback" not in process.communicate()[1]
            kills += 1
        endings.append(finish(out))
        print(
            f"{kills} kills. {endings.count(expected)} of {len(endings)} runs ended with the bits of an unbroken one."
        )

        if arguments.small_disk:
            out, ballast = arguments.small_disk / "run", arguments.small_disk / "ballast"
            process = start(out)
            while len(list(out.glob("checkpoint-*"))) < 2:
                time.sleep(0.05)
            with ballast.open("wb", buffering=0) as file:
                while process.poll() is None:  # the run frees room as it goes
                    with suppress(OSError):
                        os.write(file.fileno(), bytes(2**20))
            print(f"On a full disk, exit {process.returncode}: {process.communicate()[1].splitlines()[-1]}")
            ballast.unlink()
            print("With room again, the same bits:", finish(out) == expected)
            shutil.rmtree(out)


parser = argparse.ArgumentParser(description=__doc__)
commands = parser.add_subparsers(required=True)
for function in (compare, workers, huge, faults):
    command = commands.add_parser(function.__name__, help=function.__doc__)
    command.set_defaults(function=function)
    if function in (compare, workers):
        command.add_argument("data")
        command.add_argument("partitions", type=int)
        command.add_argument("flags", nargs="*", help="for `kg train`, after --")
commands.choices["workers"].add_argument("--spark", action="store_true", help="also on two executors")
commands.choices["huge"].add_argument("--facts", type=int, default=100_000_000)
commands.choices["huge"].add_argument("--dim", type=int, default=192)
commands.choices["huge"].add_argument("--memory", default="2.5GB")
commands.choices["faults"].add_argument("--kills", type=int, default=50)
commands.choices["faults"].add_argument("--small-disk", type=Path, help="an empty file system of 300 MB, to fill")
chosen = parser.parse_args()
chosen.function(chosen)

"""Time the whole of `kg complete` on one and on two workers, each of one thread.

The last row runs as many separate commands of one worker at once. Cores share caches and memory,
so that row's speed-up is about the most that the machine allows.
"""

import argparse
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from measuring import measure, print_machine, print_row

WORLD = Path(__file__).parent.parent / "examples" / "world.tsv"

parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to kg complete.", allow_abbrev=False)
parser.add_argument("data")
parser.add_argument("--workers", nargs="+", type=int, default=[1, 2], help="the first is the baseline")
parser.add_argument("--repeats", type=int, default=3)
parser.add_argument("--warm-up", default=WORLD, help="the graph of an untimed run, which compiles the kernels")
arguments, flags = parser.parse_known_args()


def seconds_of(data, workers):
    """Time one run in a new folder, so that no stage is resumed."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "subspan", "kg", "complete", data, "--run", folder, "--json"]
        _, costs = measure([*command, "--workers", workers, "--threads", 1, *flags])
    return costs["wall_seconds"]


def seconds_side_by_side(data, count):
    """Time that many separate runs at once, and return the time for each run."""
    with ThreadPoolExecutor(count) as pool:
        return max(pool.map(seconds_of, [data] * count, [1] * count)) / count


most = max(arguments.workers)
seconds_of(arguments.warm_up, most)
separate = []
times = {workers: [] for workers in arguments.workers}
for _ in range(arguments.repeats):  # in turns, so that a change in the machine's load affects all alike
    for workers, seconds in times.items():
        seconds.append(seconds_of(arguments.data, workers))
    separate.append(seconds_side_by_side(arguments.data, most))
times[f"{most} separate runs"] = separate

print_machine()
print_row("Workers", "Median, s", "Least, s", "Most, s", "Speed-up", header=True)
baseline = statistics.median(times[arguments.workers[0]])
for workers, seconds in times.items():
    median = statistics.median(seconds)
    print_row(workers, median, min(seconds), max(seconds), f"{baseline / median:.2f}")

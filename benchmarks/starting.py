"""How soon the command answers `--help`, and what compiling the kernels adds to a first run."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

from measuring import print_machine, print_row, train

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("graph", type=Path)
graph = parser.parse_args().graph

print_machine()
command = [Path(sys.executable).with_name("subspan"), "--help"]
times = timeit.repeat(lambda: subprocess.run(command, check=True, capture_output=True), number=1, repeat=20)
print_row("Command", "Seconds", header=True)
print_row("--help, the median of 20", statistics.median(times))
print_row("--help, the slowest", max(times))
with tempfile.TemporaryDirectory() as cache:
    os.environ["NUMBA_CACHE_DIR"] = cache
    for name in ("kg train, with an empty kernel cache", "kg train, again"):
        print_row(name, train(graph)["wall_seconds"])

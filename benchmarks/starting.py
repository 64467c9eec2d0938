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
print(f"--help: a median of {statistics.median(times):.3f} s, and at most {max(times):.3f} s\n")

print_row("One epoch of", "First command, s", "Second, s", "Compiling, s", header=True)
with tempfile.TemporaryDirectory() as cache:
    os.environ["NUMBA_CACHE_DIR"] = cache
    for model in ("transe", "complex", "rotate"):  # those that --model auto tries; they share some kernels
        first, second = (train(graph, "--model", model, "--epochs", 1)["wall_seconds"] for _ in range(2))
        print_row(model, first, second, first - second)

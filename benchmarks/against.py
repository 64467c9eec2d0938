"""Run a subspan command in this checkout and in a released commit, in turn, and print the ratios.

    python benchmarks/against.py --cold -- kg train examples/world.tsv --out {run} --json
    python benchmarks/against.py --before 'kg train examples/world.tsv --out {run}' -- kg evaluate {run}

Each side has its own kernel cache and its own folders. {out} is a new folder at every repeat. So is {run},
unless --before makes it. With --json, a command that trains also gives its training time and test MRR.
"""

import argparse
import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path

import platformdirs
from measuring import last_json, measure, print_machine, print_row

RELEASE = "cf1690a"
CHECKOUT = Path(__file__).resolve().parent.parent
CACHE = platformdirs.user_cache_path("subspan-benchmarks")  # releases and kernels, kept between comparisons
LABELS = {
    "wall_seconds": "Whole command, s",
    "peak_gb": "Peak memory, GB",
    "train_seconds": "Training, s",
    "rest_seconds": "The rest, s",
    "rank_seconds": "Ranking, s",
    "mrr": "Test MRR",
    "cold_seconds": "Extra wait on first use, s",
}


def unpack(release):
    """Return a folder that holds the `src` of a commit."""
    commit = subprocess.check_output(["git", "rev-parse", "--verify", release], cwd=CHECKOUT, text=True)
    folder = CACHE / commit.strip()
    if not folder.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        archive = subprocess.check_output(["git", "archive", release, "src"], cwd=CHECKOUT)
        draft = Path(tempfile.mkdtemp(dir=CACHE))
        subprocess.run(["tar", "-x"], input=archive, cwd=draft, check=True)
        draft.rename(folder)
    return folder


class Side:
    """One version of subspan, with its kernel cache and its scratch folder."""

    def __init__(self, source, kernels, scratch, before):
        self.source = source
        self.kernels = kernels
        self.folders = {"{run}": scratch / "run", "{out}": scratch / "out"}
        self.fresh = [scratch / "out"] if before else list(self.folders.values())
        scratch.mkdir()
        if before:
            self.run(before)

    def run(self, arguments, kernels=None):
        """Run a command once, and return its figures."""
        for folder in self.fresh:
            shutil.rmtree(folder, ignore_errors=True)
        for placeholder, folder in self.folders.items():
            arguments = [str(argument).replace(placeholder, str(folder)) for argument in arguments]
        variables = {"PYTHONPATH": str(self.source), "NUMBA_CACHE_DIR": str(kernels or self.kernels)}
        output, figures = measure([sys.executable, "-m", "subspan", *arguments], env=os.environ | variables)
        with suppress(ValueError, KeyError, TypeError):  # not every command trains, or ranks test facts
            result = last_json(output)
            if "rank_seconds" in result:
                figures["rank_seconds"] = result["rank_seconds"]
                figures["ranks_crc"] = zlib.crc32(json.dumps(result["ranking"], sort_keys=True).encode())
            figures["train_seconds"] = result["train_seconds"]
            figures["rest_seconds"] = figures["wall_seconds"] - result["train_seconds"]
            figures["mrr"] = result["test"]["mrr"]
        return figures


def compare(arguments, released_arguments=None, *, release=RELEASE, repeats=3, before=None, cold=False):
    """Return the median figures of the release, and of this checkout. Each command is a list of arguments.

    A child's peak memory starts from its parent's, so call this before loading anything large, such as torch.
    """
    unpacked = unpack(release)
    with tempfile.TemporaryDirectory() as scratch:
        released = Side(unpacked / "src", unpacked / "kernels", Path(scratch, "released"), before)
        current = Side(CHECKOUT / "src", CACHE / "kernels", Path(scratch, "current"), before)
        commands = {released: released_arguments or arguments, current: arguments}
        runs = {released: [], current: []}
        for _ in range(1 + repeats):
            for side, command in commands.items():
                runs[side].append(side.run(command))
        medians = {side: _medians(figures[1:]) for side, figures in runs.items()}  # the first only warms up
        if cold:
            for side, command in commands.items():
                first_use = side.run(command, kernels=tempfile.mkdtemp(dir=scratch))
                medians[side]["cold_seconds"] = first_use["wall_seconds"] - medians[side]["wall_seconds"]
    return medians[released], medians[current]


def _medians(runs):
    return {key: statistics.median(figures[key] for figures in runs) for key in runs[0]}


def print_comparison(released, current):
    """Print the figures that both sides have, with the checkout's as a multiple of the release's."""
    print_row("", "Release", "This checkout", "Ratio", header=True)
    for key, label in LABELS.items():
        if key in released and key in current:
            ratio = f"{current[key] / released[key]:.3f}" if released[key] > 0 else ""
            print_row(label, f"{released[key]:.4g}", f"{current[key]:.4g}", ratio)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("arguments", nargs="+", help="subspan's arguments, after --")
    parser.add_argument("--release", default=RELEASE, help="a commit or a tag")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cold", action="store_true", help="also run each side once with an empty kernel cache")
    parser.add_argument("--before", type=shlex.split, help="arguments that each side runs once first, untimed")
    parser.add_argument(
        "--released-args", type=shlex.split, dest="released_arguments", help="all the release's arguments, if others"
    )
    sides = compare(**vars(parser.parse_args()))
    print_machine()
    print_comparison(*sides)

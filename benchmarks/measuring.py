"""What the benchmarks share: timing a command, and printing a table."""

import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def measure(command, **options):
    """Run a command. Return what it printed, its `wall_seconds`, `cpu_seconds` and `peak_gb`.

    Options are Popen's.
    """
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True, **options)
    with process.stdout:
        output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{' '.join(process.args)} failed.")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return output, {"wall_seconds": seconds, "cpu_seconds": usage.ru_utime + usage.ru_stime, "peak_gb": peak / 1e9}


def last_json(output):
    """Return the JSON document that ends a command's output."""
    return json.loads(output[output.rfind("\n{") + 1 :])


def run(*command):
    """Run a command that prints JSON last. Return that, with `wall_seconds` and `peak_gb` added."""
    output, costs = measure(command)
    return last_json(output) | costs


def subspan(*arguments):
    """Run a subspan command, as `run` does."""
    return run(sys.executable, "-m", "subspan", *arguments, "--json")


def train(data, *arguments):
    """Run `kg train` into a temporary folder. The result also has the run's `settings`."""
    with tempfile.TemporaryDirectory() as folder:
        result = subspan("kg", "train", data, "--out", folder, *arguments)
        return result | {"settings": json.loads(Path(folder, "run.json").read_text())["settings"]}


def print_machine():
    """Say what the figures were measured on."""
    import torch  # only here, since a child's peak memory starts from its parent's

    cpuinfo = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    processor = name[1] if name else platform.processor()
    units = torch.backends.cpu.get_cpu_capability()
    print(f"{processor} ({units}), {torch.get_num_threads()} threads, torch {torch.__version__}\n", flush=True)


def print_row(*cells, header=False):
    """Print a row of a Markdown table."""
    print("|", " | ".join(map(_as_text, cells)), "|", flush=True)
    if header:
        print("|" + "---|" * len(cells), flush=True)


def _as_text(cell):
    if not isinstance(cell, float):
        return f"{cell:,}" if isinstance(cell, int) else str(cell)
    return f"{cell:.3f}" if cell < 2 else f"{cell:.1f}" if cell < 100 else f"{cell:,.0f}"

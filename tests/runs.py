"""Look into run folders."""

import json
import time
from pathlib import Path

import psutil

EXAMPLES = Path(__file__).parent.parent / "examples"


def records(run, event):
    lines = (run / "metrics.jsonl").read_text().splitlines()
    return [record for record in map(json.loads, lines) if record["event"] == event]


def snapshot(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".lock"}


def dies(process):
    """Say whether a process ends within five seconds. Its pipes close a moment before it is gone."""
    deadline = time.monotonic() + 5
    try:
        while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
            time.sleep(0.005)
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_for_checkpoint(process, run, step):
    """Return once a live process has saved a checkpoint at or past `step`."""
    deadline = time.monotonic() + 200
    while not any(int(path.stem.partition("-")[2]) >= step for path in run.glob("checkpoint-*.safetensors")):
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.005)

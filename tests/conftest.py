import json
import os
import signal
import subprocess
import sys
from pathlib import Path

# Tests run side by side, and threads that spin while they wait would slow the others tenfold.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

import pytest
from hypothesis import HealthCheck, settings

from subspan.cli import main

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

collect_ignore_glob = ["cluster/*_driver.py"]  # to import one, in search of doctests, would start Spark

# A script's background jobs inherit an ignored Ctrl-C, which subspan respects. The tests need to interrupt it.
signal.signal(signal.SIGINT, signal.default_int_handler)


class Outcome:
    def __init__(self, code, out, err):
        self.code, self.out, self.err = code, out, err

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run the command in this process, which spares importing torch each time."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["subspan", *map(str, arguments)])
        monkeypatch.setattr(sys, "path", list(sys.path))
        with pytest.raises(SystemExit) as ending:
            main()
        return Outcome(ending.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def spawn():
    """Start the command as a real process."""
    processes = []

    def start(*arguments, **environment):
        command = [sys.executable, "-m", "subspan", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        processes.append(subprocess.Popen(command, env=os.environ | environment, text=True, **pipes))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def real_data():
    if not os.environ.get("SUBSPAN_DATA"):
        pytest.skip("set SUBSPAN_DATA to the folder of public data sets")
    return Path(os.environ["SUBSPAN_DATA"]).resolve()

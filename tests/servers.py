"""Start real servers of runs."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager

import httpx


@contextmanager
def served(run, *flags, **environment):
    """Yield a client of a new server, with its `process` and the `opening` lines that it logged."""
    command = [sys.executable, "-m", "subspan", "kg", "serve", *map(str, (run, "--port", 0, *flags))]
    with subprocess.Popen(command, env=os.environ | environment, text=True, stderr=subprocess.PIPE) as process:
        try:
            lines = []
            for line in process.stderr:
                lines.append(line)
                if address := re.match(r"Serving .* at (http://\S+)/", line):
                    break
            else:
                raise AssertionError("".join(lines))
            with httpx.Client(base_url=address[1], timeout=120, trust_env=False) as client:
                client.process = process
                client.opening = "".join(lines)
                yield client
        finally:
            process.kill()

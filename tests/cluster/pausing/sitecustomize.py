"""On PYTHONPATH, this holds a run at a known point, so that a test can break it there without a race.

A process that has saved a file which matches PAUSE_FOLDER/pause renames that to `paused`. It goes on once that is gone.
"""

import os
import time
from pathlib import Path

replace = os.replace


def replace_and_pause(source, target, **options):
    replace(source, target, **options)
    pause = Path(os.environ["PAUSE_FOLDER"], "pause")
    if pause.exists() and Path(target).match(pause.read_text()):
        paused = pause.rename(pause.with_name("paused"))
        while paused.exists():
            time.sleep(0.01)


if "PAUSE_FOLDER" in os.environ:
    os.replace = replace_and_pause

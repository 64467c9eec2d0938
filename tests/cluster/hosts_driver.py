"""Run each line of standard input as a command, all in one Spark session, which is slow to start.

A command's exit code and messages go to the file `ended`.
"""

import io
import json
import sys
from contextlib import redirect_stderr
from pathlib import Path

from pyspark.sql import SparkSession

from subspan.cli import main

SLOT_CHECK = "spark.scheduler.barrier.maxConcurrentTasksCheck"
settings = {"spark.ui.enabled": "false", f"{SLOT_CHECK}.interval": "1s", f"{SLOT_CHECK}.maxFailures": "300"}
session = SparkSession.builder.master(sys.argv[1]).config(map=settings).getOrCreate()
for line in sys.stdin:
    sys.argv[1:] = json.loads(line)
    try:
        with redirect_stderr(io.StringIO()) as err:
            main()
    except SystemExit as ending:
        # In two steps, so that the test never reads half of it.
        Path("ending").write_text(json.dumps([ending.code, err.getvalue()]))
        Path("ending").replace("ended")

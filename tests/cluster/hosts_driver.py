"""Run each line of standard input as a command, all in one Spark session, which is slow to start."""

import io
import json
import sys
from contextlib import redirect_stderr
from pathlib import Path

from pyspark.sql import SparkSession

from subspan.cli import main

session = SparkSession.builder.master(sys.argv[1]).config(map=json.loads(sys.argv[2])).getOrCreate()
for line in sys.stdin:
    outcome, *sys.argv[1:] = json.loads(line)
    try:
        with redirect_stderr(io.StringIO()) as err:
            main()
    except SystemExit as ending:
        Path("outcome").write_text(json.dumps([ending.code, err.getvalue()]))
        Path("outcome").replace(outcome)

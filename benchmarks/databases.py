"""Time and peak memory of reading a generated SQLite database, at several sizes."""

import argparse
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from measuring import print_machine, print_row, run

# A sale has a foreign key, a repeated value and a number. There is a customer for every 100 sales.
SCRIPT = """
PRAGMA journal_mode = OFF;
CREATE TABLE Customer (Id INTEGER PRIMARY KEY, Name TEXT, Country TEXT);
CREATE TABLE Sale (Id INTEGER PRIMARY KEY, CustomerId INTEGER REFERENCES Customer, Status TEXT, Amount REAL);
WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n LIMIT {customers})
INSERT INTO Customer SELECT i, 'Customer ' || i, 'Country ' || (i % 50) FROM n;
WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n LIMIT {sales})
INSERT INTO Sale SELECT i, i * 7919 % {customers}, 'Status ' || (i % 7), i * 31 % 100000 / 100.0 FROM n;
"""
# It prints the time of the reading alone, without its imports.
READ = """
import json, sys, time, sqlalchemy
from subspan.kg.io.read import read_facts
start = time.process_time()
graph, _ = read_facts(sys.argv[1], {})
print(json.dumps({"seconds": time.process_time() - start, "facts": len(graph.train)}))
"""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
sizes = parser.parse_args().rows

results = []
for rows in sizes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sales.sqlite")
        with closing(sqlite3.connect(path)) as database:
            database.executescript(SCRIPT.format(customers=rows // 100, sales=rows - rows // 100))
        results.append(run(sys.executable, "-c", READ, path))

print_machine()  # last, because it imports torch, which would add to each child's peak
print_row("Rows", "Facts", "Reading, CPU s", "Against the first", "Peak GB", header=True)
for rows, result in zip(sizes, results, strict=True):
    seconds = result["seconds"]
    print_row(rows, result["facts"], seconds, seconds / results[0]["seconds"], result["peak_gb"])

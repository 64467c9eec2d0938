"""Time and peak memory of reading and indexing a generated TSV file, beside PyKEEN's loader."""

import argparse
import sys
import tempfile
from pathlib import Path

from measuring import print_machine, print_row, run, subspan

# Each prints the time of the reading alone, without its imports.
TIMED = "import time; {}; t = time.perf_counter(); {}; print('{{\"seconds\": %f}}' % (time.perf_counter() - t))"
OURS = TIMED.format("from subspan.kg.io.read import read_graph", "read_graph(sys.argv[1]).known")
PYKEEN = TIMED.format("from pykeen.triples import TriplesFactory", "TriplesFactory.from_path(sys.argv[1])")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--facts", type=int, default=10_000_000)
facts = parser.parse_args().facts

print_machine()
with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "facts.tsv")
    run(sys.executable, Path(__file__).with_name("scale.py"), "--facts", facts, "--write", path)
    print_row("Reader", "Reading s", "Whole process s", "Peak GB", header=True)
    for name, program in (("subspan: read, split and index", OURS), ("PyKEEN: TriplesFactory.from_path", PYKEEN)):
        result = run(sys.executable, "-c", f"import sys; {program}", path)
        print_row(name, result["seconds"], result["wall_seconds"], result["peak_gb"])
    result = subspan("kg", "inspect", path)
    print_row("subspan kg inspect", "", result["wall_seconds"], result["peak_gb"])

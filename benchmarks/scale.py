"""Time per fact and peak memory of `kg train`, on generated power-law graphs of growing size."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from measuring import print_machine, print_row, run, train

RELATIONS = 100
FACTS_PER_ENTITY = 10


def write_graph(path, facts, entities=None, relations=RELATIONS):
    """Write facts whose entities and relations are Zipf-distributed, with popularity unrelated to name."""
    random, entities = np.random.default_rng(0), entities or facts // FACTS_PER_ENTITY
    names = random.permutation(entities)

    def zipf(count, size):  # the chance of rank k falls as k ** -0.75
        return (count * random.random(size) ** 4).astype(np.int64)

    with path.open("wb") as file:
        for start in range(0, facts, 10**6):
            size = min(10**6, facts - start)
            ids = {"h": names[zipf(entities, size)], "r": zipf(relations, size), "t": names[zipf(entities, size)]}
            rows = pl.DataFrame(ids).select(pl.format("e{}\tr{}\te{}", "h", "r", "t"))
            rows.write_csv(file, include_header=False, quote_style="never")
    return entities


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--facts", nargs="+", type=int, default=[3_000_000, 30_000_000])
    parser.add_argument("--write", type=Path, help="only write the first graph, to this file")
    arguments = parser.parse_args()
    if arguments.write:
        print(f'{{"entities": {write_graph(arguments.write, arguments.facts[0])}}}')
        sys.exit()

    print_machine()
    columns = "Facts", "Entities", "Width", "Epoch s", "µs a fact", "Command s", "Tables and state GB", "Peak GB"
    print_row(*columns, "1.3 × tables + 100 B a fact + 1 GB", header=True)
    for facts in arguments.facts:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "facts.tsv")
            # In a process of its own, since a child's peak memory starts from its parent's.
            entities = run(sys.executable, __file__, "--facts", facts, "--write", path)["entities"]
            result = train(path, "--epochs", 1, "--set", "task.dim=128")  # one width, so that times compare
        width, seconds = result["settings"]["task"]["dim"], result["train_seconds"]
        tables = 4 * (entities + 2 * RELATIONS) * (width + 1) / 1e9
        memory = tables, result["peak_gb"], 1.3 * tables + 100 * facts / 1e9 + 1
        print_row(facts, entities, width, seconds, 1e6 * seconds / facts, result["wall_seconds"], *memory)

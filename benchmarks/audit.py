"""Count the errors that the audit finds and repairs: in CoDEx-S, a hospital table and a database.

python benchmarks/audit.py DATA [--preset best]

DATA has the folders `codex-s`, `hospital` and `chinook`.
"""

import argparse
import random
import shutil
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

import polars as pl
from measuring import print_row

from subspan import kg

# For each column of Chinook: how many cells are emptied, swapped and multiplied, and by what.
SPOILING = {
    "Track.GenreId": (50, 30, 0, 1),
    "Track.AlbumId": (20, 10, 0, 1),
    "Track.MediaTypeId": (0, 15, 0, 1),
    "Invoice.BillingCountry": (10, 10, 0, 1),
    "Track.UnitPrice": (0, 0, 10, 100),
    "Track.Milliseconds": (0, 0, 10, 1000),
}
SPLITS = ("train", "valid", "test")


def rows_of(path):
    """Read a file of tab-separated triples."""
    return [tuple(line.split("\t")) for line in path.read_text().splitlines()]


def replace_ends(splits, seed):
    """Give 2% of the facts another end, drawn evenly from those seen there. Return what each was."""
    draw = random.Random(seed)
    facts = {fact for rows in splits.values() for fact in rows}
    seen = {}
    for fact in sorted(facts):
        for end in (0, 2):
            seen.setdefault((fact[1], end), {})[fact[end]] = None
    originals = {}
    places = [(rows, row) for rows in splits.values() for row in range(len(rows))]
    for rows, row in draw.sample(places, len(places) // 50):
        for _ in range(100):
            end = draw.choice((0, 2))
            wrong = list(rows[row])
            wrong[end] = draw.choice(list(seen[wrong[1], end]))
            if tuple(wrong) not in facts and tuple(wrong) not in originals:
                originals[tuple(wrong)] = rows[row]
                rows[row] = tuple(wrong)
                break
    return originals


def timed(data, **options):
    """Return an audit's findings, and its CPU seconds."""
    start = time.process_time()
    return kg.audit(data, **options), time.process_time() - start


def codex(folder, preset, seed):
    """Replace ends of facts, or add 500 of the negatives that CoDEx's authors verified."""
    splits = {split: rows_of(folder / f"{split}.txt") for split in SPLITS}
    negatives = random.Random(seed).sample(rows_of(folder / "test_negatives.txt"), 500)
    added = splits | {"train": splits["train"] + sorted(negatives)}
    cases = {
        "replaced ends": (splits, replace_ends(splits, seed), None),
        "verified negatives": (added, negatives, None),
        "the same, with --negatives": (added, negatives, folder / "valid_negatives.txt"),
    }
    print_row("CoDEx-S", "Planted in the top 100", "CPU s", header=True)
    for name, (data, planted, given) in cases.items():
        found, seconds = timed(data, top=100, preset=preset, negatives=given)
        print_row(name, sum(fact in planted for fact in found[:, :3].rows()), seconds)


def hospital(folder):
    """Compare the findings with the clean table."""
    found, seconds = timed(folder / "dirty.csv", subject="index", top=509)
    clean = pl.read_csv(folder / "clean.csv", infer_schema=False).unpivot(index="index")
    found = found.join(clean, left_on=["head", "relation"], right_on=["index", "variable"])
    right = (found["replacement_tail"] == found["value"]).sum()
    print_row("Hospital", "Wrong cells in the top 509", "Repairs", "Right", "CPU s", header=True)
    print_row("", (found["tail"] != found["value"]).sum(), found["replacement_tail"].count(), right, seconds)


def cells_of(database, column):
    """Return a column's values, by their rows' keys."""
    table, name = column.split(".")
    return dict(database.execute(f"SELECT {table}Id, {name} FROM {table} ORDER BY 1"))


def spoil(database, seed):
    """Return the wrong and the emptied cells, each as its row's name and its column."""
    draw = random.Random(seed)
    wrong, emptied = set(), set()
    for column, (empty, swapped, multiplied, factor) in SPOILING.items():
        table, name = column.split(".")
        cells = cells_of(database, column)
        for number, key in enumerate(draw.sample(list(cells), empty + swapped + multiplied)):
            value = None
            if number >= empty + swapped:
                value = cells[key] * factor
            elif number >= empty:
                value = draw.choice([other for other in cells.values() if other != cells[key]])
            database.execute(f"UPDATE {table} SET {name} = ? WHERE {table}Id = ?", (value, key))
            (emptied if value is None else wrong).add((f"{table}:{key}", column))
    database.commit()
    return wrong, emptied


def all_cells(database):
    """Return every cell of the tables that have a key of one column."""
    query = "SELECT m.name || '.' || c.name FROM sqlite_master m, pragma_table_info(m.name) c WHERE m.type = 'table'"
    columns = [column for (column,) in database.execute(query) if not column.startswith("PlaylistTrack")]
    return {(f"{c.split('.')[0]}:{key}", c): value for c in columns for key, value in cells_of(database, c).items()}


def chinook(folder, scratch):
    """Spoil the database, run the scripts that repair and fill it, and compare it with the original."""
    names = "Of 85 in the top 100", "Restored", "Others changed", "Of 80 filled rightly", "Others filled", "CPU s"
    print_row("Chinook", *names, header=True)
    for seed in range(4):
        path = shutil.copyfile(folder / "chinook.sqlite", scratch / f"{seed}.sqlite")
        with closing(sqlite3.connect(path)) as database:
            original = all_cells(database)
            wrong, emptied = spoil(database, seed) if seed else (set(), set())
            found, seconds = timed(path)
            model = kg.fit(path, model="transe", epochs=1)  # the values of empty cells do not depend on it
            for name, table in {"repairs": found, "fills": model.suggest()}.items():
                model.write_corrections(table, scratch / f"{name}.sql")
                database.executescript((scratch / f"{name}.sql").read_text())
            differing = {cell for cell, value in all_cells(database).items() if value != original[cell]}
        others = differing - wrong - emptied
        filled = sum(original[cell] is None for cell in others)
        listed = len(wrong & set(found[:100].select("head", "relation").rows()))
        counts = listed, len(wrong - differing), len(others) - filled, len(emptied - differing), filled
        print_row(f"seed {seed}" if seed else "unspoiled", *counts, seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--preset", default="fast", help="With best, only CoDEx-S is run.")
    parser.add_argument("--seed", type=int, default=0, help="Decides which errors are planted in CoDEx-S.")
    chosen = parser.parse_args()
    codex(chosen.data / "codex-s", chosen.preset, chosen.seed)
    if chosen.preset == "fast":
        hospital(chosen.data / "hospital")
        with tempfile.TemporaryDirectory() as name:
            chinook(chosen.data / "chinook", Path(name))

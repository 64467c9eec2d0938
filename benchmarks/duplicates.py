"""Measure `kg duplicates`: against known pairs, with a simulated reviewer, and at scale.

python benchmarks/duplicates.py accuracy DATA --splink
python benchmarks/duplicates.py review DATA
python benchmarks/duplicates.py scale

DATA has the folders `dblp-acm` and `cora`, as facts, labels and pairs.
"""

import argparse
import itertools
import json
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
from measuring import measure, print_row

WORLD = Path(__file__).parents[1] / "examples" / "world.tsv"
SUFFIXES = " (country)", " Republic", " Rep.", ", the", "_country"


def rows_of(path):
    """Read a file of tab-separated cells."""
    return pl.read_csv(path, separator="\t", has_header=False, quote_char=None, infer_schema=False).rows()


def within_groups(pairs):
    """Return every pair within the groups that some pairs form."""
    groups = {}
    for pair in pairs:
        joined = set().union(*(groups.get(name, {name}) for name in pair))
        groups |= dict.fromkeys(joined, joined)
    return {(name, other) for name, group in groups.items() for other in group if name < other}


def scores(pairs, truth, among=None):
    """Return the pairwise F1, precision and recall after grouping, among some names or all."""
    found = {pair for pair in within_groups(pairs) if among is None or among.issuperset(pair)}
    right = len(found & {tuple(sorted(pair)) for pair in truth})
    return 2 * right / (len(found) + len(truth)), right / max(len(found), 1), right / len(truth)


def listed(*arguments):
    """Run the command, and return its pairs and its costs."""
    output, costs = measure([sys.executable, "-m", "subspan", "kg", "duplicates", *arguments, "--json"])
    return [(row["head"], row["tail"]) for row in json.loads(output)], costs


def respelled_world(seed):
    """Give 40 countries a second spelling in some of their facts. Return the facts and the pairs."""
    draw = random.Random(seed)
    rows = rows_of(WORLD)[1:]
    degrees = Counter(name for head, _, tail in rows for name in (head, tail))
    countries = sorted({head for head, relation, _ in rows if relation == "on_continent" and degrees[head] >= 4})
    spellings = {}
    for number, name in enumerate(draw.sample(countries, 40)):
        place = draw.randrange(len(name))
        forms = (
            name.upper(),
            name.lower().replace(" ", "_"),
            name[:place] + name[place + 1 :],
            name + draw.choice(SUFFIXES),
        )
        spellings[name] = forms[number % 4]
    rows = [[spellings.get(name, name) if draw.random() < 0.4 else name for name in row] for row in rows]
    used = set(itertools.chain(*rows))
    return rows, [pair for pair in spellings.items() if used.issuperset(pair)]


def accuracy(options):
    """Print the figures for two bibliographies, the citations, and the respelled demo graph."""
    dblp, cora = options.data / "dblp-acm", options.data / "cora"
    cases = {
        "DBLP-ACM, one to one": (dblp, [dblp / "dblp.tsv", dblp / "acm.tsv"], ["--one-to-one"]),
        "DBLP-ACM": (dblp, [dblp / "dblp.tsv", dblp / "acm.tsv"], []),
        "Cora": (cora, [cora / "facts.tsv"], []),
    }
    print_row("Data", "Tool", "F1", "Precision", "Recall", "Seconds", header=True)
    for name, (folder, files, flags) in cases.items():
        truth = rows_of(next(folder.glob("pairs.tsv*")))
        records = {row[0] for row in rows_of(folder / "labels.tsv")}
        pairs, costs = listed(*files, "--labels", folder / "labels.tsv", *flags)
        print_row(name, "subspan", *scores(pairs, truth, records), costs["wall_seconds"])
        if options.splink:
            script = Path(__file__).with_name("with_splink.py")
            output, costs = measure([options.splink, script, folder / "labels.tsv", *files, *flags])
            print_row(name, "Splink", *scores(json.loads(output), truth), costs["wall_seconds"])
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(5):
            rows, truth = respelled_world(seed)
            path = Path(folder, "world.tsv")
            path.write_text("".join("\t".join(row) + "\n" for row in rows), encoding="utf-8")
            pairs, costs = listed(path)
            print_row(f"world, seed {seed}", "subspan", *scores(pairs, truth), costs["wall_seconds"])


def review(options):
    """Decide 100 pairs of citations, ten at a time, and print the F1 of all that is then known."""
    from subspan import kg

    folder = options.data / "cora"
    truth = rows_of(folder / "pairs.tsv.gz")
    true = set(map(frozenset, truth))
    records = {row[0] for row in rows_of(folder / "labels.tsv")}
    model = kg.fit(folder / "facts.tsv", labels=folder / "labels.tsv", model="transe", epochs=1)
    orders = {
        "least certain first": lambda table: table.sort((pl.col("probability") - 0.5).abs()),
        "likeliest first": lambda table: table,
        "at random": lambda table: table.sample(fraction=1, shuffle=True, seed=0),
    }
    print_row("Order", *(f"F1 after {count}" for count in (0, 50, 100)), header=True)
    for name, ordered in orders.items():
        accepted = []
        figures = []
        for count in range(0, 101, 10):
            table = model.duplicates(min_probability=0).filter(pl.col("head").is_in(records))
            likely = table.filter(pl.col("probability") >= 0.5).select("head", "tail").rows()
            if count % 50 == 0:
                figures.append(scores(likely + accepted, truth, records)[0])
            rows = ordered(table)[:10, :3].rows()
            same = [row for row in rows if frozenset(row[::2]) in true]
            accepted += [row[::2] for row in same]
            model.decide(accept=same, reject=[row for row in rows if row not in same])
        print_row(name, *figures)
        model.decide(undo=model.decide()[:, :3])


def write_people(folder, count, namesakes):
    """Write a graph of people, of whom 5% are copies with a typing error. Return those pairs."""
    draw = np.random.default_rng(0)
    syllables = np.array([a + b + c for a in "bdfghklmnprstvz" for b in "aeiou" for c in ("", "n", "r", "l")])

    def words(size):
        return pl.Series(["".join(row).title() for row in syllables[draw.integers(len(syllables), size=(size, 3))]])

    def skewed(size):
        return (size * draw.random(count) ** 2).astype(int)

    people = pl.DataFrame(
        {
            "label": words(2000)[skewed(2000)] + " " + words(count // 10)[skewed(count // 10)],
            "lives_in": words(count // 100)[skewed(count // 100)],
            "works_at": words(count // 30)[skewed(count // 30)] + " Works",
            "born": draw.integers(1930, 2010, count).astype(str),
        }
    )
    copies = count // 20
    mistyped = people[:copies].with_columns(pl.col("label").str.replace(r"^(.{9}).", "$1"))
    people = pl.concat([people[:-copies], mistyped]).with_columns(id=pl.format("p{}", pl.int_range(count)))
    people = people.with_columns(people["label"].scatter(np.arange(copies, copies + namesakes), "John Smith"))
    people.select("id", "label").write_csv(folder / "labels.csv")
    facts = people.drop("label").unpivot(index="id").sample(fraction=0.9, seed=0)
    facts.rename({"id": "head", "variable": "relation", "value": "tail"}).write_csv(folder / "facts.csv")
    return [(f"p{number}", f"p{count - copies + number}") for number in range(copies)]


def scale(options):
    """Print the time and memory for generated graphs."""
    print_row("People", "With one name", "Seconds", "Peak GB", "Pairs listed", "Of them planted", header=True)
    for count, namesakes in ((100_000, 0), (100_000, 10_000), (options.most, 0)):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            truth = set(map(frozenset, write_people(folder, count, namesakes)))
            pairs, costs = listed(folder / "facts.csv", "--labels", folder / "labels.csv")
            planted = sum(frozenset(pair) in truth for pair in pairs)
            print_row(count, namesakes, costs["wall_seconds"], costs["peak_gb"], len(pairs), planted)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["accuracy", "review", "scale"])
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--splink", nargs="?", const=sys.executable, help="also run Splink, with this Python")
    parser.add_argument("--most", type=int, default=1_000_000)
    arguments = parser.parse_args()
    globals()[arguments.part](arguments)

"""A simulated reviewer, who accepts a suggestion if it was added later: python benchmarks/review.py DATA

It decides the top 20, and asks again. --plot draws accepted against reviewed facts, with and without learning.
"""

import argparse
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from measuring import print_machine, print_row

from subspan import kg

FACT = ["head", "relation", "tail"]
PAGE = 20
REVIEWED = 1000


def graphs(data):
    """Yield each graph's name, its facts, and the facts that were added later."""
    folder = data / "wikidata-snapshots"
    yield "wikidata-snapshots", folder / "first.tsv.gz", kg.read(folder / "added.tsv.gz")
    dated = pl.read_csv(data / "hpo" / "dated.tsv.gz", separator="\t")
    is_early = pl.col("date").fill_null("") < "2016"
    yield "hpo", dated.filter(is_early).select(FACT), dated.filter(~is_early).select(FACT)


def marked(table, later):
    """Add the column `added`."""
    return table.with_columns(added=pl.struct(FACT).is_in(later.to_struct().implode()))


def review(run, later, flipped=0.0):
    """Return the facts in the order of review, and the list as it stood after 200 decisions."""
    model = kg.load(shutil.copytree(run, Path(tempfile.mkdtemp(dir=run.parent)) / "run"))
    random = np.random.default_rng(0)
    pages = []
    for done in range(0, REVIEWED, PAGE):
        if done == 200:
            early = marked(model.suggest(top=REVIEWED - done), later)
        page = marked(model.suggest(top=PAGE), later)
        said = page["added"] ^ pl.Series(random.random(PAGE) < flipped)
        model.decide(accept=page.filter(said).select(FACT), reject=page.filter(~said).select(FACT))
        pages.append(page)
    return pl.concat(pages), early


def page_seconds(run, later):
    """Return the median time of a page after one more decision, with 10,000 stored."""
    model = kg.load(shutil.copytree(run, run.parent / "busy"))
    decided = marked(model.suggest(top=10_000), later)
    model.decide(accept=decided.filter("added").select(FACT), reject=decided.filter(~pl.col("added")).select(FACT))
    page = model.suggest(top=PAGE)
    times = []
    for turn in range(10):
        model.decide(**{"accept" if turn % 2 else "reject": page[:1].select(FACT)})
        start = time.perf_counter()
        page = model.suggest(top=PAGE)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def plot(curves, path):
    """Draw accepted against reviewed facts."""
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(1, len(curves), figsize=(4.2 * len(curves), 3.6), layout="constrained", squeeze=False)
    for panel, (name, lines) in zip(axes[0], curves.items(), strict=True):
        for label, added in lines.items():
            panel.plot(np.arange(1, len(added) + 1), added.cum_sum(), label=label)
        panel.set(title=name, xlabel="Facts reviewed", ylabel="Facts accepted")
        panel.legend()
    figure.savefig(path, dpi=110)


def main():
    """Print a row for each graph."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    print_machine()
    titles = "Fixed list", "Learning", "10% flipped", "201 to 1,000: stated", "accepted"
    print_row("Graph", *titles, "List after 200: stated", "added", "First search, s", "Page, s", header=True)
    curves = {}
    for name, facts, later in graphs(arguments.data):
        with tempfile.TemporaryDirectory() as scratch:
            run = Path(scratch) / "run"
            kg.fit(facts, run)
            start = time.perf_counter()
            kg.suggest(run, top=PAGE)
            search = time.perf_counter() - start
            fixed = marked(kg.suggest(run, top=REVIEWED), later)
            learning, early = review(run, later)
            flipped, _ = review(run, later, 0.1)
            shares = [table["added"].mean() for table in (fixed, learning, flipped)]
            stated = [table[column].mean() for table in (learning[200:], early) for column in ("probability", "added")]
            print_row(name, *(f"{value:.3f}" for value in shares + stated), search, page_seconds(run, later))
            curves[name] = {"Learning from decisions": learning["added"], "Fixed list": fixed["added"]}
    if arguments.plot:
        plot(curves, arguments.plot)


if __name__ == "__main__":
    main()

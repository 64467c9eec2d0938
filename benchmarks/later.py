"""Train on a graph as it once was, and count the suggestions that its editors added later.

python benchmarks/later.py DATA_FOLDER [hpo] [wikidata-snapshots]

A fact that nobody added may still be true, so each precision is a lower bound.
"""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import polars as pl
from measuring import print_machine, print_row

from subspan import kg

FACT = ["head", "relation", "tail"]
TOPS = 100, 1000
CUT = "2017"
TUNING_CUT = "2014"
PENALTIES = 10, 30, 100, 300, 1000, 3000


def stated_and_added(model, later):
    """Return the mean probability of each top, and the share of it that is in `later`."""
    table = model.suggest(top=max(TOPS))
    is_added = np.array([fact in later for fact in table.select(FACT).rows()])
    return [float(mean) for top in TOPS for mean in (table["probability"][:top].mean(), is_added[:top].mean())]


class Backtest:
    """The facts before a cut, and for each query its later tails whose names were known by then."""

    def __init__(self, facts, cut):
        self.past = facts.filter(pl.col("date") < cut)
        known = set(self.past.select(FACT).rows())
        self.later = set(facts.select(FACT).rows()) - known
        names = {name for fact in known for name in fact}
        self.answers = defaultdict(set)
        for head, relation, tail in sorted(self.later):
            if names.issuperset((head, relation, tail)):
                self.answers[head, relation].add(tail)
        self.top = 10 + max(map(len, self.answers.values()))

    def hits(self, lists):
        """Return filtered Hits@10. `lists` has each query's new tails, the best first."""
        hits = 0
        for query, answers in self.answers.items():
            wrong = 0
            for tail in lists.get(query, ()):
                hits += tail in answers and wrong < 10
                wrong += tail not in answers
        return hits / sum(map(len, self.answers.values()))

    def of_model(self, model):
        queries = [(head, relation, "?") for head, relation in self.answers]
        table = model.predict(queries=queries, top=self.top, any_type=True)
        lists = table.group_by("head", "relation").agg("tail")
        return self.hits({(head, relation): tails for head, relation, tails in lists.rows()})

    def of_scorer(self, score):
        """`score` maps the matrix of heads by items to scores. An item is a relation and a tail."""
        heads, rows = np.unique(self.past["head"], return_inverse=True)
        items = self.past.select("relation", "tail").unique().sort(pl.all()).with_row_index()
        columns = self.past.join(items, ["relation", "tail"], maintain_order="left")["index"]
        matrix = np.zeros((len(heads), len(items)), np.float32)
        matrix[rows, columns] = 1
        scores = score(matrix)
        row_of = {head: row for row, head in enumerate(heads)}
        relations, tails = items["relation"].to_numpy().astype(str), items["tail"].to_numpy()
        lists = {}
        for head, relation in self.answers:
            if (row := row_of.get(head)) is not None:
                new = np.flatnonzero((relations == relation) & (matrix[row] == 0))
                lists[head, relation] = tails[new[np.argsort(-scores[row, new], kind="stable")[: self.top]]]
        return self.hits(lists)


def frequency(matrix):
    """Score each item by how many heads have it."""
    return np.broadcast_to(matrix.sum(0), matrix.shape)


def ease(penalty):
    """Return EASE (Steck 2019): a ridge regression of each item on all the others."""

    def score(matrix):
        inverse = np.linalg.inv(matrix.T @ matrix + penalty * np.eye(matrix.shape[1], dtype=np.float32))
        weights = inverse / -inverse.diagonal()
        np.fill_diagonal(weights, 0)
        return matrix @ weights

    return score


def hpo(folder):
    """Print the baselines and the blends, trained on the facts before the cut."""
    facts = pl.read_csv(folder / "dated.tsv.gz", separator="\t")
    test = Backtest(facts, CUT)
    tuning = Backtest(test.past, TUNING_CUT)
    penalty = max(PENALTIES, key=lambda each: tuning.of_scorer(ease(each)))
    blank = [""] * 2 * len(TOPS)
    print_row("hpo", "frequency", *blank, test.of_scorer(frequency))
    print_row("hpo", f"EASE, penalty {penalty}", *blank, test.of_scorer(ease(penalty)))
    for ontology in ({}, {"ontology": folder / "hp.obo.gz"}):
        for time in ({}, {"time": "date"}):
            options = time | ontology
            model = kg.fit(test.past, **options)
            label = ", ".join(["blend", *options])
            print_row("hpo", label, *stated_and_added(model, test.later), test.of_model(model))


def wikidata(folder):
    """Print the blend of the first snapshot, which has no dates."""
    model = kg.fit(folder / "first.tsv.gz")
    later = set(kg.read(folder / "added.tsv.gz").rows())
    print_row("wikidata-snapshots", "blend", *stated_and_added(model, later), "")


if __name__ == "__main__":
    graphs = {"hpo": hpo, "wikidata-snapshots": wikidata}
    print_machine()
    titles = [f"Top {top:,}: {figure}" for top in TOPS for figure in ("stated", "added later")]
    print_row("Graph", "Model", *titles, "Hits@10", header=True)
    for name in sys.argv[2:] or graphs:
        graphs[name](Path(sys.argv[1], name))

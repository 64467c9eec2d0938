"""The confidence that is shown, against a join, and the choice of a reason."""

import itertools
import re

import numpy as np
import polars as pl
import pytest
from graphs import family_facts, graph_of, random_graph, triples

from subspan import kg
from subspan.kg.members.evidence import Evidence
from subspan.kg.members.rules.confidence import PairCounter
from subspan.kg.members.settings import MemberSettings

FACT = ["head", "relation", "tail"]


def joined(facts, relation, atoms):
    """Return how many pairs some atoms connect through distinct entities, and how many have the fact."""
    tables = [facts.filter(relation=name).select(**{a: "head", b: "tail"}) for name, a, b in atoms]
    paths = tables[0]
    for table in tables[1:]:
        paths = paths.join(table, on=list(set(table.columns) & set(paths.columns)))
    paths = paths.filter(pl.concat_list(pl.all()).list.n_unique() == paths.width)
    pairs = paths.select(head="X", tail="Y").unique()
    return pairs.height, pairs.join(facts.filter(relation=relation), on=["head", "tail"]).height


def atoms_of(steps, relations):
    stops = ["X", *"ABC"[: len(steps) - 1], "Y"]
    ends = itertools.pairwise(stops)
    return [(s, a, b) if s < relations else (s - relations, b, a) for s, (a, b) in zip(steps, ends, strict=True)]


def test_every_short_body_is_counted_as_by_a_join():
    graph = random_graph(entities=14, relations=2, facts=70)
    facts = pl.DataFrame(triples(graph.train), FACT, orient="row")
    counter = PairCounter(Evidence(graph, MemberSettings()), 1)
    for length in (1, 2, 3, 4):
        for steps in itertools.product(range(4), repeat=length):
            expected = joined(facts, 1, atoms_of(steps, 2))
            assert counter.count(1, steps) == expected
            assert counter.count(3, tuple((step + 2) % 4 for step in steps[::-1])) == expected


def test_a_sample_is_close_to_the_join():
    random = np.random.default_rng(0)
    rows = [(i, 0, 3000 + i % 30) for i in range(3000)]
    rows += [(i, 1, 3030 + (i % 30 if random.random() > 0.02 else i % 7)) for i in range(3000)]
    evidence = Evidence(graph_of(3060, 2, rows), MemberSettings())
    pairs, support = joined(pl.DataFrame(rows, FACT, orient="row"), 1, atoms_of((0, 2, 1), 2))
    found = PairCounter(evidence, 10**6).count(1, (0, 2, 1))
    assert found != (pairs, support)
    assert found == pytest.approx((pairs, support), rel=0.1)
    assert found == PairCounter(evidence, 10**6).count(1, (0, 2, 1))


@pytest.fixture(scope="module")
def model():
    facts = [fact for row, fact in enumerate(family_facts()) if row % 17]
    return kg.fit(facts, model="rules", settings={"blend.folds": 0, "blend.steps": 60})


def test_listed_and_exported_rules_are_counted_in_all_facts(model, tmp_path):
    facts = model.graph.named(model.graph.facts)
    rules = model.rules(top=0)
    short = rules.filter(~pl.col("rule").str.contains("C"))  # longer ones may be sampled
    assert short.height > 50
    for relation, rule, confidence, support in short.rows():
        pairs, expected = joined(facts, relation, re.findall(r"(\w+)\((\w), (\w)\)", rule)[1:])
        assert (confidence, support) == (expected / pairs, expected)
    model.export(tmp_path / "rules.parquet")
    assert pl.read_parquet(tmp_path / "rules.parquet").equals(rules)


def test_a_reason_is_the_strongest_path_or_says_that_none_is_strong(model):
    listed = {rule: (confidence, support) for _, rule, confidence, support in model.rules(top=0).rows()}
    openings = set()
    for row in model.suggest(top=200).iter_rows(named=True):
        paths = model.explain(**{part: row[part] for part in FACT})["paths"]
        figures = [(path["confidence"], path["support"]) for path in paths]
        assert figures == [listed[path["rule"]] for path in paths]
        strong = [(confidence, support) for confidence, support in figures if confidence >= 0.5 and support >= 3]
        opening = re.match("(No rule|No strong rule|Only weak support)?", row["reason"])[0]
        openings.add(opening)
        assert bool(strong) == (not opening)
        if strong:
            confidence, support = max(strong, key=lambda rule: rule[1] / (rule[1] / rule[0] + 5))
            assert row["reason"].endswith(f"(confidence {confidence:.2g}, support {support:,})")
    assert openings >= {"", "No strong rule", "Only weak support"}

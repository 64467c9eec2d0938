"""Groups of suggestions that have one reason, which a reviewer can decide together."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from subspan.kg.io.decided import ids_in
from subspan.kg.queries.suggest import suggest
from subspan.kg.run import Run
from subspan.runtime.progress import OnProgress

_AMONG = 1000  # suggestions
_LEAST_PROBABILITY = 0.1  # below this, a rule says too little about its facts
_SMALLEST = 5


def groups_of(
    run: Run, relation: Sequence[str] | None, on_progress: OnProgress | None
) -> list[dict[str, Any]]:
    """Group each relation's top suggestions: the implied ones, and those of each rule.

    The groups with the most facts that are expected to be true come first.
    """
    table = suggest(run, top=_AMONG, relation=relation, on_progress=on_progress)
    table = table.filter(pl.col("probability") >= _LEAST_PROBABILITY)
    predictor = run.answering("all")
    ids = ids_in(run.graph, table)
    members: dict[tuple[str, str | None], list[dict[str, Any]]] = defaultdict(list)
    for number, row in enumerate(table.iter_rows(named=True)):
        if row["implied"]:
            members[row["relation"], None].append(row)
            continue
        for path in predictor.paths(run.graph.facts_of(*ids[:, np.array([number])]), 1):
            members[row["relation"], path.rule].append(row)
    by_worth = sorted(members.items(), key=lambda each: -sum(row["probability"] for row in each[1]))
    return [
        {"relation": name, "rule": rule, "implied": rule is None, "facts": rows}
        for (name, rule), rows in by_worth
        if len(rows) >= _SMALLEST
    ]

"""`subspan kg predict`."""

import numpy as np
import polars as pl

from subspan.kg.answers.assumptions import (
    announce,
    check_base_rate,
    read_negatives,
    warn_of_untrained,
)
from subspan.kg.answers.load import Run, TrainedModel, load
from subspan.kg.answers.rows import ASKED, Rows, look_up, named
from subspan.kg.answers.search import Search, best_facts, best_relations, best_tails
from subspan.kg.graph.graph import Ids, is_among, pack
from subspan.kg.graph.triples import Triples
from subspan.kg.vectors.calibration import Calibration
from subspan.runtime import machine
from subspan.runtime.errors import InputError
from subspan.runtime.progress import OnProgress


def predict(
    run: Run,
    *,
    head: str | None = None,
    relation: str | None = None,
    tail: str | None = None,
    queries: Triples | None = None,
    top: int = 10,
    keep_known: bool = False,
    any_type: bool = False,
    negatives: Triples | None = None,
    base_rate: float | None = None,
    threads: int | None = None,
    device: str | None = None,
    on_progress: OnProgress | None = None,
) -> pl.DataFrame:
    """Return the `top` likeliest facts that have two given parts, or that have a given relation. 0 lists all.

    `queries` asks many at once: a file, DataFrame or rows of triples with `?` in one place. If some rows
    are bad, `BadRows` is raised, with the answers to the others. Facts that the graph holds are left out
    unless `keep_known`, and so are entities never seen on that side of the relation unless `any_type`.
    The columns are query, rank, head, relation, tail, score, probability and known.
    """
    check_base_rate(base_rate)
    head, relation, tail = (None if name == "?" else name for name in (head, relation, tail))
    given = sum(name is not None for name in (head, relation, tail))
    if queries is not None and given:
        raise InputError("Give either a table of queries or one query's names, not both.")
    if queries is None and given != 2 and (given != 1 or relation is None):
        hint = " To judge a whole fact, use `kg score`." * (given == 3)
        raise InputError(
            f"Give two of head, relation and tail; a relation alone; or a table of queries.{hint}"
        )
    search = Search(top, keep_known, any_type, on_progress)
    trained = load(run, device)
    rows = (
        _one_query(trained, head, relation, tail)
        if queries is None
        else look_up(trained, queries, as_queries=True)
    )
    with machine.using_threads(threads):
        calibration = trained.calibration(read_negatives(trained, negatives), on_progress)
        found = _complete(calibration, rows, search)
        keys = np.concatenate(found)
        query = np.repeat(np.arange(len(found)), list(map(len, found)))
        scores, odds = calibration.judge(keys, on_progress)
    announce(calibration, negatives, base_rate)
    warn_of_untrained(trained, keys)
    asks_head = (rows.head == ASKED) & (rows.tail != ASKED)
    columns = {
        "query": rows.numbers[query],
        "rank": np.arange(len(query)) - np.searchsorted(query, query) + 1,
        **named(trained, keys),
        "score": np.where(asks_head[query], scores[1], scores[0]),
        "probability": calibration.probabilities(odds, base_rate),
        "known": is_among(keys, trained.graph.known),
    }
    return rows.answered_by(pl.DataFrame(columns))


def _one_query(trained: TrainedModel, *names: str | None) -> Rows:
    vocabularies = trained.entities, trained.relations, trained.entities
    ids = [
        ASKED if name is None else own.id(name)
        for own, name in zip(vocabularies, names, strict=True)
    ]
    head, relation, tail = np.array(ids)[:, None]
    return Rows(np.zeros(1, np.int64), head, relation, tail, [])


def _complete(calibration: Calibration, rows: Rows, search: Search) -> list[Ids]:
    """Return the facts that answer each query, best first."""
    graph = calibration.ranker.graph
    (_, head, relation, tail, _) = rows
    if head[0] == tail[0] == ASKED:
        return [best_facts(calibration, int(relation[0]), search)]
    pairs = np.flatnonzero(relation == ASKED)
    ends = np.flatnonzero(relation != ASKED)
    found = dict(
        zip(pairs, best_relations(calibration, head[pairs], tail[pairs], search), strict=True)
    )
    inverses = relation[ends] + (head[ends] == ASKED) * len(graph.relations)
    answers = best_tails(calibration.ranker, np.maximum(head, tail)[ends], inverses, search)
    for i, ids in zip(ends, answers, strict=True):
        heads, tails = (ids if end[i] == ASKED else end[i] for end in (head, tail))
        found[i] = pack(heads, relation[i], tails, len(graph.entities))
    return [found[i] for i in sorted(found)]

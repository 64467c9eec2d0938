"""`subspan kg predict`."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from subspan import hardware
from subspan.errors import InputError
from subspan.kg.evaluation.ranker import NotFinite
from subspan.kg.graph.graph import Graph, Ids, is_among, pack
from subspan.kg.graph.triples import Triples, place, read_triples
from subspan.kg.trained import Run, TrainedModel, load

_ASKED = "?"
_PROBLEMS_SHOWN = 10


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
    threads: int | None = None,
    device: str | None = None,
) -> pl.DataFrame:
    """Return the `top` likeliest tails of a head and relation, or heads of a relation and tail. 0 lists all.

    `queries` asks many at once: a file, DataFrame or rows of triples with `?` as head or tail. Facts
    that the graph holds are left out unless `keep_known`, and so are entities never seen on that side
    of the relation unless `any_type`. The columns are query, rank, head, relation, tail, score and known.
    """
    if top < 0:
        raise InputError(f"top is {top}. Give the number of answers to list, or 0 for all.")
    if queries is None and (relation is None or (head is None) == (tail is None)):
        raise InputError("Give a relation with either a head or a tail, or a table of queries.")
    if queries is not None and (head, relation, tail) != (None, None, None):
        raise InputError("Give either a table of queries or one query's names, not both.")
    trained = load(run, device)
    if queries is None:
        anchors, relations = _one_query(trained, str(tail if head is None else head), str(relation), head is None)
    else:
        anchors, relations = _read_queries(trained, queries)
    with hardware.using_threads(threads):
        query, answers, scores = _best_answers(trained, anchors, relations, top, keep_known, any_type)
    graph, anchors, relations = trained.graph, anchors[query], relations[query]
    asks_head = relations >= len(graph.relations)
    return pl.DataFrame(
        {
            "query": query,
            "rank": np.arange(len(query)) - np.searchsorted(query, query) + 1,
            "head": trained.entities.names(np.where(asks_head, answers, anchors)),
            "relation": trained.relations.names(relations % len(graph.relations)),
            "tail": trained.entities.names(np.where(asks_head, anchors, answers)),
            "score": scores,
            "known": is_among(pack(anchors, relations, answers, len(graph.entities)), graph.known),
        }
    )


def _one_query(trained: TrainedModel, anchor: str, relation: str, asks_head: bool) -> tuple[Ids, Ids]:
    anchors, relations = trained.entities.ids([anchor]), trained.relations.ids([relation])
    if anchors[0] < 0:
        raise InputError(trained.entities.unknown(anchor))
    if relations[0] < 0:
        raise InputError(trained.relations.unknown(relation))
    return anchors, relations + asks_head * len(trained.graph.relations)


def _read_queries(trained: TrainedModel, source: Triples) -> tuple[Ids, Ids]:
    """Return each query's given entity and its relation, which is the inverse where the head is asked for."""
    rows = pl.concat(read_triples(source))
    if not rows.height:
        raise InputError(f"{place(source, 1)}: there is no query. Write rows of head, relation and tail, with one ?.")
    asks_head, asks_tail = (rows["head"] == _ASKED).to_numpy(), (rows["tail"] == _ASKED).to_numpy()
    names = rows["tail"].zip_with(pl.Series(asks_head), rows["head"])
    anchors, relations = trained.entities.ids(names), trained.relations.ids(rows["relation"])

    def problem(i: int) -> str:
        if asks_head[i] == asks_tail[i]:
            return "put ? in place of either the head or the tail."
        return trained.entities.unknown(names[i]) if anchors[i] < 0 else trained.relations.unknown(rows["relation"][i])

    if bad := np.flatnonzero((asks_head == asks_tail) | (anchors < 0) | (relations < 0)).tolist():
        lines = [f"{place(source, rows['line'][i])}: {problem(i)}" for i in bad[:_PROBLEMS_SHOWN]]
        more = [f"And {len(bad) - len(lines):,} more rows."] if len(bad) > len(lines) else []
        raise InputError("\n".join(lines + more))
    return anchors, relations + asks_head * len(trained.graph.relations)


def _best_answers(
    trained: TrainedModel, anchors: Ids, relations: Ids, top: int, keep_known: bool, any_type: bool
) -> tuple[Ids, Ids, NDArray[np.float32]]:
    """Return the query, entity and score of each answer: by query, best first, lowest id among equals."""
    found, order = {}, np.argsort(relations, kind="stable")
    for block in trained.ranker.blocks(relations[order]):
        asked = order[block]
        for query, scores in zip(asked, trained.ranker.scores(anchors[asked], relations[asked]), strict=True):
            if not np.isfinite(scores).all():
                raise NotFinite
            ids = _candidates(trained.graph, anchors[query], relations[query], keep_known, any_type)
            if 0 < top < len(ids):
                ids = ids[scores[ids] >= np.partition(scores[ids], -top)[-top]]
            ids = ids[np.argsort(-scores[ids], kind="stable")[: top or None]]
            found[query] = np.full(len(ids), query), ids, scores[ids]
    queries, answers, values = (
        np.concatenate(column) for column in zip(*map(found.__getitem__, sorted(found)), strict=True)
    )
    return queries, answers, values


def _candidates(graph: Graph, anchor: int, relation: int, keep_known: bool, any_type: bool) -> Ids:
    size = len(graph.entities)
    allowed = np.full(size, any_type)
    if not any_type:
        typed, first = graph.types
        allowed[typed[first[relation] : first[relation + 1]]] = True
    if not keep_known:
        key = (relation * size + anchor) * size
        start, end = np.searchsorted(graph.known, [key, key + size])
        allowed[graph.known[start:end] - key] = False
    return np.flatnonzero(allowed)

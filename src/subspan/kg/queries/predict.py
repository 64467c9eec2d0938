"""Complete queries that have two given parts, or a given relation."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, Unpack

import numpy as np
import polars as pl

from subspan.kg.graph.facts import Facts
from subspan.kg.graph.graph import Graph
from subspan.kg.io.answers import Answers
from subspan.kg.io.options import SideFiles, names_in
from subspan.kg.io.rows import ASKED, Rows, look_up, read_rows
from subspan.kg.io.triples import Triples
from subspan.kg.predictor import Predictor
from subspan.kg.queries.assume import with_assumptions
from subspan.kg.queries.candidates import (
    announce_filters,
    announce_types,
    chosen_entities,
    read_candidates,
)
from subspan.kg.queries.probability import Question, check_base_rate, warn_of_untrained
from subspan.kg.queries.reasons import reasons
from subspan.kg.queries.search import MAX_ANSWERS, Search, best_facts, best_relations, best_tails
from subspan.kg.run import RunLike, open_run
from subspan.runtime import machine
from subspan.runtime.errors import InputError
from subspan.runtime.progress import OnProgress

log = logging.getLogger(__name__)


def predict(
    run: RunLike,
    *,
    head: str | Sequence[str] | None = None,
    relation: str | Sequence[str] | None = None,
    tail: str | Sequence[str] | None = None,
    queries: Triples | None = None,
    top: int = 10,
    keep_known: bool = False,
    any_type: bool = False,
    type: str | Sequence[str] | None = None,
    candidates: Triples | None = None,
    assume: Triples | None = None,
    negatives: Triples | None = None,
    base_rate: float | None = None,
    explain: bool = False,
    evidence: Literal["all", "train"] = "all",
    threads: int | None = None,
    device: str | None = None,
    on_progress: OnProgress | None = None,
    **side_files: Unpack[SideFiles],
) -> pl.DataFrame:
    """Return the likeliest missing facts that have two given parts, or a given relation.

    A missing head or tail is listed in order of score, as `evaluate` ranks it. A missing relation,
    or the facts of a relation given alone, are listed in order of probability. `head`, `relation`
    and `tail` each take one name or a list, and every combination is one query.

    Args:
        run: The run's folder. In Python, also a model.
        head: The head of the facts, by name or label. An entity that has only attributes will do.
        relation: Their relation. It may be given alone.
        tail: Their tail.
        queries: Many questions at once, in place of those three: triples with ? in one place.
        top: How many answers to list for each query. 0 lists all.
        keep_known: Also list facts that the graph holds.
        any_type: Also list entities that were never seen on that side of the relation, and
            self-links where the relation has none.
        type: List only entities with this declared type, or with any of these.
        candidates: List only these entities: a file with one on each line. This and `type` replace
            the usual type filter. With a relation alone, they limit the tails. In Python, a list
            will do.
        assume: Facts to take as true for this call. They may bring new entities. Nothing is
            trained, and the run is not changed.
        negatives: Judge the answers as a list of claims, whose false ones are like these facts.
        base_rate: Judge the answers as a list of claims, of which this share are true. Without this
            and `negatives`, a probability is the chance that a fact which the graph lacks is true.
        explain: Add a reason to each answer.
        evidence: The facts that the model draws on: all known facts, or only those of train.
        threads, device, on_progress: As for `train`.
        **side_files: `labels`, `types`, `text`, `numbers` or `nodes`, to hold for this call too.

    Returns:
        A table of `query` (its row, from 0), `rank`, `head`, `relation`, `tail`, `score`,
        `probability` and `known`. Scores compare within a query, and probabilities everywhere.
        With labels, `head_label`, `relation_label` and `tail_label` follow the names.

    Raises:
        InputError: A name is unknown. The message gives the nearest ones.
        BadRows: Only some rows of `queries` are bad. It holds the answers to the others.

    Example:
        >>> from subspan import kg
        >>> facts = [(f"n{i}", f"plus{k}", f"n{i + k}") for i in range(50) for k in (1, 2, 3)]
        >>> _ = kg.train(facts, "runs/line", model="complex")
        >>> answers = kg.predict("runs/line", head="n20", relation="plus2", top=1, keep_known=True)
        >>> answers.select("tail", "known").rows()
        [('n22', True)]
    """
    check_base_rate(base_rate)
    parts = {"head": head, "relation": relation, "tail": tail}
    heads, relations, tails = (names_in(*each) for each in parts.items())
    heads, relations, tails = (
        [] if names == ["?"] else names for names in (heads, relations, tails)
    )
    given = bool(heads) + bool(relations) + bool(tails)
    if queries is not None and given:
        raise InputError("Give either a table of queries or one query's names, not both.")
    if queries is None and given != 2 and (given != 1 or not relations):
        hint = " To judge a whole fact, use `kg score`." if given == 3 else ""
        raise InputError(
            f"Give two of head, relation and tail; a relation alone; or a table of queries.{hint}"
        )
    search = Search(top, keep_known, any_type, on_progress)
    trained = open_run(run, device)
    table = None if queries is None else read_rows(trained.graph, queries, names_only=True)
    names = read_candidates(trained.graph, candidates)
    ends = heads + tails if table is None else [*table["head"], *table["tail"]]
    assumed = with_assumptions(
        trained.reviewed().graph, assume, side_files, [*ends, *(names or ())]
    )
    graph = assumed.graph
    if table is None:
        rows = _every_combination(graph, heads, relations, tails)
    else:
        rows = look_up(graph, table, queries, as_queries=True)
    if (type or names) and (rows.relation == ASKED).all():
        raise InputError("`type` and `candidates` limit entities, and this asks for a relation.")
    among = chosen_entities(graph, names, type)
    search = replace(search, among=among)
    with machine.using_threads(threads):
        predictor = assumed.applied_to(trained.answering(evidence, on_progress))
        found = _complete(predictor, rows, search)
        query = np.repeat(np.arange(len(found)), list(map(len, found)))
        asked = Facts.join(found)
        facts = asked.forward()
        judged = Question(base_rate, negatives).judge(trained, predictor, facts, on_progress)
        # A fact has one probability, but its score depends on the end that was asked for.
        scores = judged.score
        is_inverted = asked.relation != predictor.asked_as(facts.relation)
        scores[is_inverted] = predictor.answer_scores(asked[is_inverted], on_progress)
        columns = {
            "query": rows.numbers[query],
            "rank": np.arange(len(query)) - np.searchsorted(query, query) + 1,
            **graph.labelled(facts).to_dict(),
            "score": scores,
            "probability": judged.probability,
            "known": graph.known.holds(facts),
        }
        if explain:
            columns["reason"] = reasons(predictor, facts, on_progress)
    warn_of_untrained(graph, facts)
    return rows.answered_by(Answers(columns))


def _every_combination(graph: Graph, *given: list[str]) -> Rows:
    """Return the queries that lists of heads, relations and tails make. An empty list is asked."""
    kinds = graph.entities, graph.relations, graph.entities
    ids = [
        [kind.id(name) for name in names] or [ASKED]
        for kind, names in zip(kinds, given, strict=True)
    ]
    if (count := math.prod(map(len, ids))) > MAX_ANSWERS:
        raise InputError(
            f"That is {count:,} queries, and the limit is {MAX_ANSWERS:,}. Give fewer names."
        )
    head, relation, tail = (part.ravel() for part in np.meshgrid(*ids, indexing="ij"))
    return Rows(np.arange(count), head, relation, tail, np.zeros(count, np.bool_), [])


def _complete(predictor: Predictor, rows: Rows, search: Search) -> list[Facts]:
    """Return the facts that answer each query, best first, each the way round that it was asked."""
    graph = predictor.graph
    _, head, relation, tail, *_ = rows
    if head[0] == tail[0] == ASKED:
        if not search.any_type:
            sides = np.append(
                graph.inverse(relation), relation if search.among is None else relation[:0]
            )
            announce_types(predictor, sides, "`any_type=True` ranks all.")
        return [predictor.oriented(best_facts(predictor, int(each), search)) for each in relation]
    pairs = np.flatnonzero(relation == ASKED)
    links = best_relations(predictor, head[pairs], tail[pairs], search)
    found = dict(zip(pairs, map(predictor.oriented, links), strict=True))
    ends = np.flatnonzero(relation != ASKED)
    given = np.maximum(head, tail)[ends]
    directed = relation[ends] + (head[ends] == ASKED) * len(graph.relations)
    announce_filters(predictor, given, directed, search)
    answers = best_tails(predictor, given, directed, search)
    for row, *ids in zip(ends, given, directed, answers, strict=True):
        found[row] = graph.facts_of(*ids)
    return [found[row] for row in sorted(found)]

"""List the likeliest missing facts of a whole graph, or of some entities."""

import logging
import numbers
from collections.abc import Sequence
from typing import Literal, Unpack

import numpy as np
import polars as pl

from subspan.kg.calibration.logistic import sigmoid
from subspan.kg.graph.facts import Facts, Ids, distinct
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.implied import is_implied
from subspan.kg.io.answers import Answers
from subspan.kg.io.options import SideFiles, Triples, names_in
from subspan.kg.predictor import Predictor
from subspan.kg.queries.assume import with_assumptions
from subspan.kg.queries.candidates import announce_types
from subspan.kg.queries.pool import AIM, Pool, announce_coverage
from subspan.kg.queries.probability import announce_assumption
from subspan.kg.queries.reasons import MAX_REASONS, reasons
from subspan.kg.queries.search import Search
from subspan.kg.queries.top_facts import Ranked, Scope, Shortlist
from subspan.kg.run import RunLike, open_run
from subspan.runtime import machine
from subspan.runtime.errors import InputError
from subspan.runtime.progress import OnProgress

log = logging.getLogger(__name__)


def suggest(
    run: RunLike,
    *,
    top: int = 100,
    offset: int = 0,
    head: str | Sequence[str] | None = None,
    tail: str | Sequence[str] | None = None,
    relation: str | Sequence[str] | None = None,
    implied: bool = True,
    min_probability: float = 0,
    max_queries: int | None = None,
    evidence: Literal["all", "train"] = "all",
    assume: Triples | None = None,
    threads: int | None = None,
    on_progress: OnProgress | None = None,
    **side_files: Unpack[SideFiles],
) -> pl.DataFrame:
    """Return the likeliest missing facts of the whole graph, each with a probability and a reason.

    The search asks each entity about each relation that it plausibly has. Where there are too many
    such queries it takes the most promising, and says what share that is. The run keeps the
    result, so a second call is quick.

    For a database or a wide table, the list begins with values for the cells that are empty.

    Args:
        run: The run's folder. A blend gives the best lists. In Python, also a model.
        top: How many facts to list, up to 100,000. 0 lists that many.
        offset: How many of the likeliest facts to skip.
        head: List only facts with this head, or with any of these.
        tail: List only facts with this tail. Given both, a fact needs only one of the two, so the
            same name for both lists all that the entity lacks, in either direction.
        relation: List only facts of this relation, or of these.
        implied: Whether to list facts that only mirror a known one, because their relation is
            symmetric or is the inverse of another.
        min_probability: List only facts that are at least this likely.
        max_queries: Search this many of the most promising queries, or all for 0. By default the
            search goes on while it finds good facts. With `head` or `tail`, all are searched.
        evidence, assume, threads, on_progress, **side_files: As for `predict`.

    Returns:
        A table of `head`, `relation`, `tail`, `probability`, `reason` and `implied`, the likeliest
        first.

    Example:
        >>> from subspan import kg
        >>> facts = [(f"n{i}", f"plus{k}", f"n{i + k}") for i in range(200) for k in (1, 2)]
        >>> facts.remove(("n7", "plus2", "n9"))
        >>> _ = kg.train(facts, "runs/gap", model="rules")
        >>> kg.suggest("runs/gap", head="n7", top=1).row(0)[:3]
        ('n7', 'plus2', 'n9')
    """
    validate_options(top, min_probability, max_queries, offset)
    length = offset + (top or MAX_REASONS)
    trained = open_run(run)
    heads = names_in("head", head)
    tails = names_in("tail", tail)
    reviewed = trained.reviewed()
    assumed = with_assumptions(reviewed.graph, assume, side_files, heads + tails)
    graph = assumed.graph
    relations = relation_ids(graph, relation)
    ends = (heads, relations), (tails, graph.inverse(relations))
    about = [
        graph.facts_of(graph.entities.id(end), some, 0) for names, some in ends for end in names
    ]
    with machine.using_threads(threads):
        scope = Scope(relations, max_queries, implied)
        if not about and assumed.assumed is None:
            predictor, found = Pool(trained, scope, length, evidence).best(on_progress, offset)
        else:
            predictor = assumed.applied_to(trained.answering(evidence, on_progress))
            twins = trained.twins(on_progress)
            depth = twins.with_spare(length)
            if about:
                found = _about(predictor, Facts.join(about).index(), depth, implied, on_progress)
            else:
                depth = max(depth, AIM)
                found, *coverage = scope.search(predictor, depth, depth, on_progress)
                announce_coverage(*coverage)
            found = found.apart_from(twins, predictor.graph).at(slice(length))
        asked = Facts.join(about).index() if about else None
        found = _empty_cells_first(predictor, found, relations, asked).at(slice(length))
        probabilities = sigmoid(found.logits)
        shown = np.flatnonzero(probabilities >= min_probability)[offset:]
        facts = found.facts[shown]
        table = graph.labelled(facts).with_columns(probability=probabilities[shown])
        table = table.with_columns(reasons(predictor, facts, on_progress, trained.group))  # sync
        table = table.with_columns(implied=is_implied(predictor.graph, facts))
    if graph.declared or not predictor.uses_types:
        sides = Facts.join(about).relation if about else predictor.asked_as(relations)
        announce_types(predictor, sides, "`kg predict` with `any_type=True` ranks all.")
    if heads and not tails:
        log.info("These have that head. Add `tail` with the same name for facts that point to it.")
    announce_assumption(trained.graph)
    if count := sum(map(len, reviewed.decided)):
        log.info("%s decided fact(s) are left out. `kg decide` lists them.", f"{count:,}")
    return Answers(table)


def _about(
    predictor: Predictor, queries: Facts, top: int, implied: bool, on_progress: OnProgress | None
) -> Ranked:
    """Return the likeliest answers to queries, some of which may be from a fact's other end."""
    # Assessing changes the order. So all pages up to AIM are cut from the same facts.
    shortlist = Shortlist(predictor, max(top, AIM), implied)
    shortlist.add_all(queries, on_progress)
    facts = shortlist.kept.facts.index()
    return Ranked(facts, predictor.assess(facts, on_progress).logits).best(top)


def _empty_cells_first(
    predictor: Predictor, found: Ranked, relations: Ids, queries: Facts | None
) -> Ranked:
    """Put the best value for each empty cell of a table before all other facts."""
    if not predictor.fills:
        return found
    facts = predictor.fills.best(predictor.graph)
    facts = facts[np.isin(facts.relation, relations)]
    if queries is not None:
        ends = facts.query, facts.inverses().query
        facts = facts[np.isin(ends, queries.query).any(0)]
    first = Ranked(facts, predictor.corrected(facts, np.zeros(len(facts)))).best(0)
    return first.joined(found.at(~facts.index().holds(found.facts)))


def validate_options(
    top: int, min_probability: float = 0, max_queries: int | None = None, offset: int = 0
) -> None:
    """Refuse arguments of `suggest` that are out of range."""
    if Search(top).top > MAX_REASONS:
        raise InputError(f"top is {top:,}, and the limit is {MAX_REASONS:,}. Lower `top`.")
    if not 0 <= offset <= MAX_REASONS:
        raise InputError(f"`offset` is {offset:,}. Give a number from 0 to {MAX_REASONS:,}.")
    if not 0 <= min_probability <= 1:
        raise InputError(f"The least probability is {min_probability}. Give one from 0 to 1.")
    if max_queries is not None and not (
        isinstance(max_queries, numbers.Integral) and max_queries >= 0
    ):
        raise InputError(f"max_queries is {max_queries}. Give a number, or 0 for all.")


def relation_ids(graph: Graph, names: str | Sequence[str] | None) -> Ids:
    """Return the sorted ids of one relation or several, or of all if none is named."""
    ids = [graph.relations.id(name) for name in names_in("relation", names)]
    return distinct(np.array(ids or range(len(graph.relations))))

"""List the likeliest missing facts of a whole graph, or of some entities."""

import logging
import numbers
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, Unpack

import numpy as np
import polars as pl

from subspan.kg.graph.facts import Facts, Flags, Ids, distinct
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.hierarchy import is_redundant
from subspan.kg.graph.implied import is_implied
from subspan.kg.io.answers import Answers
from subspan.kg.io.options import SideFiles, Triples, names_in
from subspan.kg.queries.assume import with_assumptions
from subspan.kg.queries.candidates import announce_types
from subspan.kg.queries.notes import announce
from subspan.kg.queries.reasons import MAX_REASONS, reasons
from subspan.kg.queries.search import Search
from subspan.kg.queries.top_facts import likeliest, queries_to_search
from subspan.kg.run import RunLike, open_run
from subspan.runtime import machine
from subspan.runtime.errors import InputError
from subspan.runtime.progress import OnProgress

log = logging.getLogger(__name__)
_REASSESSED = 100


def suggest(
    run: RunLike,
    *,
    top: int = 100,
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
    such queries it takes the most promising, and says what share that is.

    Args:
        run: The run's folder. A blend gives the best lists. In Python, also a model.
        top: How many facts to list, up to 100,000. 0 lists that many.
        head: List only facts with this head, or with any of these.
        tail: List only facts with this tail. Given both, a fact needs only one of the two, so the
            same name for both lists all that the entity lacks, in either direction.
        relation: List only facts of this relation, or of these.
        implied: Whether to list facts that only mirror a known one, because their relation is
            symmetric or is the inverse of another.
        min_probability: List only facts that are at least this likely.
        max_queries: How many queries to search. 0 searches all. By default it is about 45,000, and
            fewer on a graph with over 50,000 entities.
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
    search = validate_options(top, min_probability, max_queries, on_progress)
    trained = open_run(run)
    heads = names_in("head", head)
    tails = names_in("tail", tail)
    assumed = with_assumptions(trained.graph, assume, side_files, heads + tails)
    graph = assumed.graph
    relations = relation_ids(graph, relation)
    ends = (heads, relations), (tails, graph.inverse(relations))
    about = [
        graph.facts_of(graph.entities.id(end), some, 0) for names, some in ends for end in names
    ]
    decided = trained.decided(graph).both

    def is_unwanted(facts: Facts) -> Flags:
        unwanted = is_redundant(graph, facts)
        return unwanted if implied else unwanted | is_implied(graph, facts)

    with machine.using_threads(threads):
        predictor = assumed.applied_to(trained.answering(None, evidence, on_progress))
        if not about:
            queries, _, eligible = queries_to_search(predictor, relations, max_queries, on_progress)
            facts, logits = likeliest(
                predictor, queries, [graph.known, graph.denied, decided], search, is_unwanted
            )
            if len(queries) < eligible:
                log.info(
                    "Searched the %s most promising of %s plausible queries (%.2g%%). "
                    "`kg suggest` with `max_queries=0` searches all.",
                    f"{len(queries):,}",
                    f"{eligible:,}",
                    100 * len(queries) / eligible,
                )
        else:
            queries = Facts.join(about).index()
            # Some facts are assessed from their other ends, which may change their order.
            wide = replace(search, top=max(search.top, _REASSESSED))
            facts, _ = likeliest(
                predictor, queries, [graph.known, graph.denied, decided], wide, is_unwanted
            )
            facts = facts.index()
            logits = predictor.assess(facts, on_progress).logits
        best = search.best(logits)
        probabilities = predictor.calibration.probabilities(logits[best])
        count = np.count_nonzero(probabilities >= min_probability)
        facts = facts[best[:count]]
        table = graph.labelled(facts).with_columns(probability=probabilities[:count])
        table = table.with_columns(reasons(predictor, facts, on_progress))
        table = table.with_columns(implied=is_implied(graph, facts))
    if graph.declared or not predictor.uses_types:
        announce_types(predictor, queries.relation, "`kg predict` with `any_type=True` ranks all.")
    if heads and not tails:
        log.info("These have that head. Add `tail` with the same name for facts that point to it.")
    announce(predictor, None, None)
    if predictor.calibration.is_for_lists(None):
        log.warning(
            "Embeddings alone overstate the top of such a list. `kg complete` gives honest figures."
        )
    if decided:
        log.info(
            "%s decided fact(s) are left out. `kg decide` lists them.", f"{len(decided) // 2:,}"
        )
    return Answers(table)


def validate_options(
    top: int, min_probability: float, max_queries: int | None, on_progress: OnProgress | None
) -> Search:
    """Refuse arguments of `suggest` that are out of range."""
    if Search(top).top > MAX_REASONS:
        raise InputError(f"top is {top:,}, and the limit is {MAX_REASONS:,}. Lower `top`.")
    if not 0 <= min_probability <= 1:
        raise InputError(f"The least probability is {min_probability}. Give one from 0 to 1.")
    if max_queries is not None and not (
        isinstance(max_queries, numbers.Integral) and max_queries >= 0
    ):
        raise InputError(f"max_queries is {max_queries}. Give a number, or 0 for all.")
    return Search(top or MAX_REASONS, on_progress=on_progress)


def relation_ids(graph: Graph, names: str | Sequence[str] | None) -> Ids:
    """Return the sorted ids of one relation or several, or of all if none is named."""
    ids = [graph.relations.id(name) for name in names_in("relation", names)]
    return distinct(np.array(ids or range(len(graph.relations))))

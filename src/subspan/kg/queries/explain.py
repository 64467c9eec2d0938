"""Explain one fact, and list a model's rules."""

import itertools
from collections.abc import Sequence
from typing import Any, Literal, Unpack

import numpy as np
import polars as pl

from subspan.kg.graph.facts import Facts, Ids
from subspan.kg.graph.graph import Graph
from subspan.kg.io.options import SideFiles, Triples, names_in
from subspan.kg.predictor import Predictor
from subspan.kg.queries.assume import with_assumptions
from subspan.kg.queries.probability import Question
from subspan.kg.queries.reasons import MAX_REASONS, conflicts, named, similar
from subspan.kg.queries.search import Search
from subspan.kg.queries.suggest import relation_ids
from subspan.kg.run import Run, RunLike, open_run
from subspan.runtime.errors import InputError

_SHOWN = 5


def explain(
    run: RunLike,
    *,
    head: str | Sequence[str],
    relation: str | Sequence[str],
    tail: str | Sequence[str],
    evidence: Literal["all", "train"] = "all",
    assume: Triples | None = None,
    **side_files: Unpack[SideFiles],
) -> Any:
    """Say how likely one fact is, what speaks for it, and what against.

    Every fact that is named is in the graph. One that the graph holds is explained by the others.

    Args:
        run: The run's folder. In Python, also a model.
        head: The fact's head, by name or label.
        relation: Its relation.
        tail: Its tail.
        evidence, assume, **side_files: As for `predict`.

    Returns:
        A dict, or if any part is given as a list, a list with a dict for every combination. It has
        the fact's `head`, `relation`, `tail`, `probability` and `known`, and three ranked lists.
        Each of the `paths` has a `rule`, its `confidence` and `support`, and the `facts` that lead
        from the head to the tail. Embeddings alone have none. Each of `similar` is an `entity`
        that is `like` one end, with their `similarity` and the `fact` that it has in that end's
        place. Each of the `conflicts` is a `fact` that speaks against this one, and `why`.
        `attributes` lists what any attributes or hierarchy say for the fact. With labels,
        `head_label` and the others are there too, and `labels` has that of every name mentioned.

    Example:
        >>> from subspan import kg
        >>> facts = [(f"n{i}", f"plus{k}", f"n{i + k}") for i in range(50) for k in (1, 2)]
        >>> _ = kg.train({"train": facts}, "runs/rules", model="rules")
        >>> kg.explain("runs/rules", head="n7", relation="plus2", tail="n9")["paths"][0]["facts"]
        [['n7', 'plus1', 'n8'], ['n8', 'plus1', 'n9']]
    """
    parts = {"head": head, "relation": relation, "tail": tail}
    heads, relations, tails = (names_in(*each) for each in parts.items())
    count = len(heads) * len(relations) * len(tails)
    if not 0 < count <= MAX_REASONS:
        raise InputError(
            f"That is {count:,} facts. Give from 1 to {MAX_REASONS:,}, in all three parts."
        )
    trained = open_run(run)
    assumed = with_assumptions(trained.reviewed().graph, assume, side_files, heads + tails)
    graph = assumed.graph
    names = itertools.product(heads, relations, tails)
    ids = [(graph.entities.id(h), graph.relations.id(r), graph.entities.id(t)) for h, r, t in names]
    predictor = assumed.applied_to(trained.answering(evidence))
    facts = graph.facts_of(*np.array(ids).T)
    probabilities = Question().judge(trained, predictor, facts).probability
    found = [
        _explanation(predictor, facts[i : i + 1], each) for i, each in enumerate(probabilities)
    ]
    return found[0] if all(map(np.isscalar, parts.values())) else found


def _explanation(predictor: Predictor, fact: Facts, probability: float) -> dict[str, Any]:
    graph = predictor.graph
    found = graph.labelled(fact).row(0, named=True) | {
        "probability": float(probability),
        "known": bool(graph.known.holds(fact)[0]),
        "paths": [
            path._asdict() | {"facts": named(graph, path.facts)}
            for path in predictor.paths(fact, _SHOWN)
        ],
        "similar": [
            {
                "entity": graph.entities[entity],
                "like": graph.entities[like],
                "similarity": similarity,
                "fact": named(graph, theirs)[0],
            }
            for entity, like, similarity, theirs in similar(predictor, fact, _SHOWN)
        ],
        "conflicts": [
            {"fact": named(graph, other)[0], "why": why}
            for other, why in conflicts(predictor, fact)
        ],
    }
    remarks = predictor.attribute_reasons(fact)
    if remarks or graph.attributes:
        found["attributes"] = remarks
    return found | {"labels": _labels(graph, found)} if "head_label" in found else found


def _labels(graph: Graph, found: dict[str, Any]) -> dict[str, str]:
    facts = [[found["head"], found["relation"], found["tail"]]]
    facts += [fact for path in found["paths"] for fact in path["facts"]]
    facts += [each["fact"] for each in (*found["similar"], *found["conflicts"])]
    kinds = graph.entities, graph.relations, graph.entities
    parts = (pair for fact in facts for pair in zip(kinds, fact, strict=True))
    return {name: names.label(names.id(name)) for names, name in parts}


def rules(
    run: RunLike, *, relation: str | Sequence[str] | None = None, top: int = 20
) -> pl.DataFrame:
    """Return the best rules that a run of `blend` or `rules` has found.

    Of the pairs of entities that a rule's body connects, `support` is how many have the fact, and
    `confidence` is their share. A path visits no entity twice. In a large graph, both are
    estimated from a fixed sample.

    Args:
        run: The run's folder. In Python, also a model.
        relation: List only the rules of this relation, or of these.
        top: How many to list. 0 lists all.

    Returns:
        A table of `relation`, `rule`, `confidence` and `support`. The most confident come first,
        but a rule with little support is put lower.

    Raises:
        InputError: The run has only embeddings.

    Example:
        >>> from subspan import kg
        >>> facts = [(f"n{i}", f"plus{k}", f"n{i + k}") for i in range(50) for k in (1, 2)]
        >>> _ = kg.train({"train": facts}, "runs/rules", model="rules")
        >>> kg.rules("runs/rules", relation="plus2", top=1).select("rule", "confidence").row(0)
        ('plus2(X, Y) <= plus1(X, A), plus1(A, Y)', 1.0)
    """
    search = Search(top)
    trained = open_run(run)
    table = rule_table(trained, relation_ids(trained.graph, relation), search.top)
    if table is None:
        raise InputError(
            f'{trained.folder.path} has only embeddings. For rules, train with `model="blend"`.'
        )
    return table


def rule_table(trained: Run, relations: Ids, top: int = 0) -> pl.DataFrame | None:
    """Return a run's rules, if it has any. They are counted in the same facts as its reasons."""
    if trained.predictor.rules(relations[:0]) is None:  # then nothing needs to be fitted
        return None
    return trained.undecided("all").rules(relations, top)

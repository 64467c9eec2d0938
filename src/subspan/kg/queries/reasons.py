"""Why a predictor believes a fact: paths, similar entities that have such a fact, and conflicts."""

from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl

from subspan.cluster.group import ALONE, Group
from subspan.kg.graph.facts import Facts, Ids, evenly
from subspan.kg.graph.graph import Graph
from subspan.kg.members.rules.confidence import is_strong
from subspan.kg.predictor import Path, Predictor
from subspan.runtime.errors import InputError
from subspan.runtime.progress import OnProgress, Progress

MAX_REASONS = 100_000
_COMPARED = 500
_ALIKE = 0.9  # a similar entity is nearer than this share of all
_NEARLY_ALWAYS = 0.95
_ENOUGH = 10  # facts, to say what a relation nearly always does


class Similar(NamedTuple):
    """An entity that is like one end of a fact, and has that fact in its place."""

    entity: int
    like: int
    similarity: float
    fact: Facts


class Conflict(NamedTuple):
    """A known fact that speaks against another."""

    fact: Facts
    why: str


def similar(predictor: Predictor, fact: Facts, most: int) -> list[Similar]:
    """Return the entities most like the fact's head that have its tail, or the other way round."""
    found = []
    for directed in (fact, fact.inverses()):
        given, relation, answer = directed.ids()
        _, others = predictor.evidence.answers(given, relation)
        others = evenly(others[others != answer], _COMPARED)
        anyone = evenly(predictor.everyone, _COMPARED // 5)
        both = predictor.similarities(int(answer[0]), np.concatenate([others, anyone]))
        similarity, usual = np.split(both, [len(others)])
        best = np.argsort(-similarity, kind="stable")[:most]
        for place in best[similarity[best] > np.quantile(usual, _ALIKE)]:
            theirs = fact.like(given, relation, others[place]).forward()
            found.append(Similar(others[place], answer[0], float(similarity[place]), theirs))
    return sorted(found, key=lambda each: -each.similarity)[:most]


def conflicts(predictor: Predictor, fact: Facts) -> list[Conflict]:
    """Return facts that seldom hold beside this one: another answer, or the same one reversed."""
    evidence = predictor.evidence
    is_denied = predictor.graph.denied.holds(fact)
    found = [Conflict(fact, "it is known to be false")] if is_denied else []
    for directed, end in ((fact, "tail"), (fact.inverses(), "head")):
        given, relation, answer = directed.ids()
        counts = np.diff(evidence.of_relations(relation[0]).query_starts())
        if len(counts) >= _ENOUGH and (share := np.mean(counts == 1)) >= _NEARLY_ALWAYS:
            _, others = evidence.answers(given, relation)
            why = f"{share:.0%} of entities with this relation have only one {end}"
            competitors = fact.like(given, relation, others[others != answer][:3]).forward()
            found += [Conflict(competitors[i : i + 1], why) for i in range(len(competitors))]
    head, relation, tail = fact.ids()
    reverse = fact.like(tail, relation, head)
    if head != tail and evidence.holds(reverse):
        heads, _, tails = evidence.of_relations(relation[0]).ids()
        share = 1 - np.mean(evidence.holds(fact.like(tails, relation, heads)))
        if len(heads) >= _ENOUGH and share >= _NEARLY_ALWAYS:
            found.append(
                Conflict(reverse, f"{share:.0%} of this relation's facts hold one way only")
            )
    return found


def reasons(
    predictor: Predictor, facts: Facts, on_progress: OnProgress | None, group: Group = ALONE
) -> pl.Series:
    """Return one line for each fact, in the graph's own labels or names."""
    if len(facts) > MAX_REASONS:
        raise InputError(
            f"That is {len(facts):,} facts to explain, and the limit is {MAX_REASONS:,}. "
            "Lower `top`."
        )

    def explain(rows: Ids) -> list[str]:
        lines = []
        for row in rows:
            lines.append(" ".join(_reason(predictor, facts[row : row + 1]).splitlines()))
            if on_progress:
                on_progress(Progress("Explaining", len(lines), len(rows)))
        return lines

    # A relation's facts stay together, because each worker counts the rules that it meets.
    order = np.argsort(facts.relation, kind="stable")
    parts = group.agree(lambda: explain(order[group.part(len(order))]))  # sync
    return pl.Series("reason", list(chain(*parts)), pl.String).gather(np.argsort(order))


def _reason(predictor: Predictor, fact: Facts) -> str:
    graph = predictor.graph
    if predictor.evidence.holds(fact):
        return "It is in the graph."
    fills = predictor.fills
    if fills and fills.are_empty(graph, fact)[0] and (reason := fills.of(fact)["reason"][0]):
        return str(reason)
    paths = predictor.paths(fact, 1)
    if paths and is_strong(paths[0].confidence, paths[0].support):
        return _path_as_text(graph, paths[0])
    opening = "No strong rule" if paths else "No rule"
    if by_attributes := predictor.attribute_reasons(fact):
        return f"{opening}; {by_attributes[0]}"
    alike = similar(predictor, fact, 2)
    if alike:
        same_end = [each for each in alike if each.like == alike[0].like]
        names = " and ".join(graph.entities.label(each.entity) for each in same_end)
        similarity = f"{predictor.similarity} {graph.entities.label(alike[0].like)} is like {names}"
        return f"{opening}; {similarity}: {as_text(graph, alike[0].fact)}"
    if paths:
        return f"Only weak support: {_path_as_text(graph, paths[0])}"
    return "No rule, and no similar entity has such a fact."


def _path_as_text(graph: Graph, path: Path) -> str:
    figures = f"confidence {path.confidence:.2g}, support {path.support:,}"
    return f"{as_text(graph, path.facts)} ({figures})"


def as_text(graph: Graph, facts: Facts) -> str:
    """Return facts in a line of text, by their labels."""
    entity = graph.entities.label
    ids = zip(*facts.ids(), strict=True)
    return "; ".join(f"{entity(h)} {graph.relations.label(r)} {entity(t)}" for h, r, t in ids)


def named(graph: Graph, facts: Facts) -> list[list[str]]:
    """Return a few facts as lists of head, relation and tail."""
    ids = zip(*facts.ids(), strict=True)
    return [[graph.entities[h], graph.relations[r], graph.entities[t]] for h, r, t in ids]

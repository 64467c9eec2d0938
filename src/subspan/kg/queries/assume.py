"""Answer as if the graph held more: assumed facts, new entities, and their attributes."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from subspan.kg.graph.change import grow
from subspan.kg.graph.facts import FactIndex, Facts
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.names import Names
from subspan.kg.io.options import ReadOptions, SideFiles, Triples, require_known
from subspan.kg.io.read import read_facts
from subspan.kg.io.side_files import report_matches
from subspan.kg.members.text.words import words_of
from subspan.kg.members.types import type_space
from subspan.kg.predictor import Predictor
from subspan.runtime.errors import InputError, listed

log = logging.getLogger(__name__)
MAX_NEW = 10_000
_SIMILAR_ENTITIES = 5


class Assumed(NamedTuple):
    """A run's graph with more in it. Its entities keep their ids, and the new ones follow."""

    graph: Graph
    assumed: FactIndex | None
    """None if nothing at all was added."""

    def applied_to(self, predictor: Predictor) -> Predictor:
        """Return a predictor that draws on the additions too."""
        if self.assumed is None:
            return predictor
        graph = self.graph
        known = predictor.evidence.of_relations(0, len(graph.relations))
        evidence = (graph.facts_of(*known.ids()) + self.assumed).index()
        predictor = predictor.for_graph(graph, evidence.without(graph.denied).directed)
        predictor.fills = None  # they were found without the additions
        return predictor


def with_assumptions(
    graph: Graph, assume: Triples | None, files: SideFiles, asked: Iterable[str | None]
) -> Assumed:
    """Add facts and attributes to a graph, and any `asked` entities that only attributes know."""
    require_known(files, SideFiles)
    words = [str(word) for word in dict.fromkeys(asked) if word not in (None, "?")]
    unknown = [words[i] for i in np.flatnonzero(graph.entities.look_up(words) < 0)]
    is_given = assume is not None or any(each is not None for each in files.values())
    if not (is_given or (unknown and graph.attributes)):
        return Assumed(graph, None)
    new, _ = read_facts([] if assume is None else assume, cast(ReadOptions, files), graph)
    if assume is not None and not (new.facts or new.false):
        log.warning("There is no fact to assume.")
    described = graph.with_attributes(graph.attributes.updated(new.attributes))
    names = _Namer(described)
    entities = [*map(names.of, new.entities)]
    entities += [name for word in unknown for name in names.described(word)]
    if not (is_given or entities):
        return Assumed(graph, None)
    relations = [graph.relations[described.relations.id(name)] for name in new.relations]
    offered = _renamed(new, entities, relations)
    larger = grow(graph, offered, graph.train.sample(0), splitting=False).graph
    report_matches(new.attributes, larger)
    head, relation, tail = offered.facts.ids()
    ids = larger.entities.ids(offered.entities), larger.relations.ids(offered.relations)
    assumed = larger.facts_of(ids[0][head], ids[1][relation], ids[0][tail]).index()
    return Assumed(_with_similar_entities(larger, len(graph.entities)), assumed)


class _Namer:
    """Finds the id that a user means by a word."""

    def __init__(self, graph: Graph) -> None:
        self._known = graph.entities
        ids = graph.attributes.ids.to_frame()
        for others in (graph.relations, graph.declared.names):
            ids = ids.join(others.matched(ids), on="id", how="anti", maintain_order="left")
        self._described = Names("entity", ids["id"], graph.attributes.labels)

    def of(self, word: str) -> str:
        """Return the name of the entity with that name or label, or else the word as a new one."""
        for names in (self._known, self._described):
            if names.look_up([word])[0] >= 0 or names.with_label(word):
                return names[names.id(word)]
        return word

    def described(self, word: str) -> list[str]:
        """Return the entities that the word may mean, among those that have attributes."""
        (number,) = self._described.ids([word])
        numbers = [number] if number >= 0 else self._described.with_label(word)
        return [self._described[each] for each in numbers]


def _renamed(graph: Graph, entities: list[str], relations: list[str]) -> Graph:
    """Return a graph's facts, all for training, under new names. Some of those may be equal."""
    names = (Names("entity", dict.fromkeys(entities)), Names("relation", dict.fromkeys(relations)))
    entity_ids = names[0].ids(entities)
    relation_ids = names[1].ids(relations)

    def renamed(facts: Facts) -> FactIndex:
        head, relation, tail = facts.ids()
        ids = entity_ids[head], relation_ids[relation], entity_ids[tail]
        return Facts.of(*ids, *map(len, names)).index()

    facts = renamed(graph.facts)
    none = facts.sample(0)
    false = renamed(graph.false) if graph.false else None
    return Graph(*names, facts, none, none, false=false, attributes=graph.attributes)


def _with_similar_entities(graph: Graph, known: int) -> Graph:
    """Give each new entity that has no facts some old ones with similar text or types."""
    new = np.arange(known, len(graph.entities))
    if len(new) > MAX_NEW:
        raise InputError(
            f"That is {len(new):,} new entities, and the limit is {MAX_NEW:,}. "
            "Take them in with `kg update`."
        )
    if len(new):
        log.info("New to the graph: %s.", listed(graph.entities.labels_of(new).to_list(), 5))
    factless = new[~graph.is_trained[new]]
    if not len(factless):
        return graph
    is_old = np.arange(len(graph.entities)) < known
    similar_entities = {}
    for space in (type_space(graph), words_of(graph).whole):  # so text wins over types
        nearest = space.nearest(factless, graph.is_trained & is_old, _SIMILAR_ENTITIES).entities
        for entity, others in zip(factless.tolist(), nearest, strict=True):
            if others[0] >= 0:
                similar_entities[entity] = others[others >= 0]
    return replace(graph, similar_entities=similar_entities)

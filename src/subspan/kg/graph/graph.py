"""A graph: names, and the facts of each split."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from subspan.kg.graph.attributes import Attributes
from subspan.kg.graph.dates import UNDATED, Dates
from subspan.kg.graph.declared import Declared
from subspan.kg.graph.facts import FactIndex, Facts, Flags, Ids, distinct, index_of, locate
from subspan.kg.graph.names import NameFile, Names
from subspan.kg.graph.originals import Originals
from subspan.kg.graph.schema import Schema
from subspan.kg.graph.sparse import Sparse
from subspan.kg.graph.types import PLAUSIBLE, Types
from subspan.kg.graph.vocabulary import are_syntax_entities, are_syntax_relations
from subspan.runs import arrays
from subspan.runtime import progress
from subspan.runtime.errors import InputError

SPLITS = ("train", "valid", "test")
_FALSE = ("false", "false_test")
Link = tuple[str, str]
"""A class and one of its ancestors. Equivalent classes are linked both ways."""


@dataclass(frozen=True, eq=False)
class Graph:
    """The names, and the facts of each split. The splits do not include inverse facts.

    A large graph is `on_disk`: its entity names, its training facts and their indexes are
    memory-mapped files.
    """

    entities: Names
    relations: Names
    train: FactIndex
    valid: FactIndex
    test: FactIndex
    given_types: Types | None = None
    """The types that came with the input."""
    given_ontology: FactIndex | None = None
    """A hierarchy that came with the input, as facts of one relation from class to ancestor."""
    entity_ids: Ids | None = None
    """Each entity's id in OpenKE's files, or −1. Later OpenKE batches refer to these ids."""
    relation_ids: Ids | None = None
    false: FactIndex | None = None
    """The facts that are known to be false. None is in a split."""
    false_test: FactIndex | None = None
    """The false facts that are held out for the test. The others are used for calibration."""
    attributes: Attributes = field(default_factory=Attributes)
    """Set these with `with_attributes`."""
    similar_entities: Mapping[int, Ids] = field(default_factory=dict)
    """For a queried entity that has no facts, the entities with the most similar attributes."""
    dates: Dates | None = None
    """When each fact was added, if the graph was read with `time` and split by it."""
    ontology: Sequence[Link] = ()
    """A hierarchy that the user gave. It has names, because a class need not be an entity."""
    originals: Originals | None = None
    """What is needed to separate the names that are merged, if any are."""
    schema: Schema | None = None
    """How a database or wide tables became the graph. Other data has none."""
    is_split_given: bool = True
    """False just after reading, if the facts were split for the user. It is not stored."""
    node_keys: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each id group of a Neo4j export, the properties of a node that its name may be."""

    @classmethod
    def unnamed(cls, relations: Names, train: FactIndex) -> Self:
        """Return a graph of training facts whose entities have no names, such as one bucket's."""
        none = train.sample(0)
        return cls(Names("entity", [""] * train.entities), relations, train, none, none)

    def with_attributes(self, attributes: Attributes) -> "Graph":
        """Return a copy of the graph that has these attributes, and their labels."""
        if not (attributes or self.attributes):
            return self
        entities = Names("entity", self.entities.storage, attributes.labels, self.entities.aliases)
        relations = Names("relation", self.relations, attributes.labels)
        return replace(self, entities=entities, relations=relations, attributes=attributes)

    def on_disk(self) -> "Graph":
        """Return the same graph, with its large parts in scratch files."""
        graph = self
        if not self.train.is_on_disk:
            graph = replace(graph, train=index_of(self.train.blocks(), on_disk=True))
        if not self.entities.is_on_disk:
            storage = NameFile.write(self.entities)
            names = Names("entity", storage, self.attributes.labels, self.entities.aliases)
            graph = replace(graph, entities=names)
        return graph

    def in_memory(self) -> "Graph":
        """Undo `on_disk`."""
        if not (self.train.is_on_disk or self.entities.is_on_disk):
            return self
        names = Names("entity", self.entities, self.attributes.labels, self.entities.aliases)
        return replace(self, entities=names, train=self.train.index())

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickle a graph on disk by its paths, so that other workers map the same files."""
        if self.train.is_on_disk:
            return Graph.from_state, (self.to_state(),)
        return super().__reduce_ex__(protocol)

    def facts_of(self, head: Any, relation: Any, tail: Any) -> Facts:
        """Return the facts with these ids, which may broadcast."""
        return self.train.like(head, relation, tail)

    def inverse(self, relation: Any) -> Any:
        """Return the id of a relation's inverse."""
        return (relation + len(self.relations)) % (2 * len(self.relations))

    @property
    def directed_train(self) -> FactIndex:
        """The training facts and their inverses."""
        return self.train.directed

    @cached_property
    def known(self) -> FactIndex:
        """The facts of all splits, and their inverses."""
        progress.announce("Indexing")
        return self.train.union(self.valid, self.test).directed

    @cached_property
    def denied(self) -> FactIndex:
        """The false facts and their inverses."""
        return (self.false or self.train.sample(0)).with_inverses()

    @property
    def false_valid(self) -> FactIndex:
        """The false facts that calibration may use."""
        none = self.train.sample(0)
        return (self.false or none).without(self.false_test or none)

    @property
    def facts(self) -> FactIndex:
        """The facts of all splits."""
        return self.known.of_relations(0, len(self.relations))

    @cached_property
    def training_types(self) -> Types:
        """For each relation, the entities that are its tails in training."""
        return Types.seen_in(self.directed_train)

    @property
    def types(self) -> Types:
        """The types that came with the input, or else those of training."""
        return self.given_types or self.training_types

    @cached_property
    def declared(self) -> Declared:
        """The entity types that the data declares."""
        return self._declared_in(SPLITS)

    @cached_property
    def declared_in_training(self) -> Declared:
        """The declared types without those from held-out facts. A model may use only these."""
        return self._declared_in(["train"])

    def _declared_in(self, splits: Sequence[str]) -> Declared:
        relation = int(self.relations.ids(["rdf:type"])[0])
        typing = (getattr(self, split).of_relations(relation) for split in splits)
        return Declared(self.entities, self.attributes, Facts.join(typing))

    def allowed_tails(self, relation: int) -> Ids:
        """Return a relation's allowed tails, sorted. They come from `types` and from `declared`."""
        seen = self.types.tails(relation)
        if not self.declared:
            return seen
        return np.union1d(seen, np.flatnonzero(self.declared.affinity(seen)))

    def allows_tail(self, facts: Facts) -> Flags:
        """Say of each fact whether its tail is in `allowed_tails` for its relation."""
        is_allowed = self.types.allow_tail(facts)
        if not self.declared:
            return is_allowed
        for relation in distinct(facts.relation[~is_allowed]):
            has_relation = facts.relation == relation
            tails = facts[has_relation].tail
            is_allowed[has_relation] = locate(tails, self.allowed_tails(relation))[1]
        return is_allowed

    def allows(self, facts: Facts) -> Flags:
        """Like `allows_tail`, for both the head and the tail."""
        return self.allows_tail(facts) & self.allows_tail(facts.inverses())

    def has_mistyped_tail(self, facts: Facts) -> Flags:
        """Say of each fact whether its tail has declared types, and is still not allowed."""
        is_mistyped: Flags = self.declared.is_typed[facts.tail]
        is_mistyped[is_mistyped] = ~self.allows_tail(facts[is_mistyped])
        return is_mistyped

    def is_mistyped(self, facts: Facts) -> Flags:
        """Like `has_mistyped_tail`, for either the head or the tail."""
        return self.has_mistyped_tail(facts) | self.has_mistyped_tail(facts.inverses())

    def affinity(self, relation: int) -> Sparse:
        """Return the plausible tails of a relation, and how well each fits by roles and types."""
        types = self.training_types
        affinity = types.plausible_affinities(relation)
        if declared := self.declared_in_training:
            np.maximum(affinity, declared.affinity(types.tails(relation)), out=affinity)
        for entity, others in self.similar_entities.items():
            affinity[entity] = locate(others, types.tails(relation))[1].mean()
        return Sparse.where(affinity, affinity >= PLAUSIBLE)

    @cached_property
    def is_trained(self) -> Flags:
        """Whether each entity is in a training fact."""
        is_trained = np.zeros(len(self.entities), np.bool_)
        for members in arrays.blocks(self.training_types.members):
            is_trained[members] = True
        return is_trained

    @cached_property
    def has_loops(self) -> Flags:
        """Whether each relation, or inverse, links some entity to itself."""
        has_loops = np.zeros(len(self.relations), np.bool_)
        for block in self.facts.blocks():
            head, relation, tail = block.ids()
            has_loops[relation[head == tail]] = True
        return np.tile(has_loops, 2)

    def is_about_syntax(self, facts: Facts) -> Flags:
        """Say of each fact whether it has a blank node, or a term of OWL's own vocabulary."""
        head, relation, tail = facts.ids()
        entities, relations = self._syntax_names
        is_syntax: Flags = entities[head] | relations[relation] | entities[tail]
        return is_syntax

    @cached_property
    def _syntax_names(self) -> tuple[Flags, Flags]:
        return are_syntax_entities(self.entities), np.tile(are_syntax_relations(self.relations), 2)

    def sizes(self) -> dict[str, int]:
        """Count its `entities`, `relations` and `facts`."""
        facts = len(self.facts)
        entities = self.entities.used_count
        return {"entities": entities, "relations": len(self.relations), "facts": facts}

    @property
    def lacking(self) -> int:
        """The assumed number of missing facts, which is the size of the test split."""
        return len(self.test) or len(self.valid) or max(len(self.train) // 20, 1)

    @cached_property
    def time_cut(self) -> float | None:
        """The date of the oldest held-out fact, or None if facts were not held out by time."""
        held = self.valid + self.test
        cut = float(self.dates.of(held).min()) if self.dates and held else UNDATED
        return None if cut == UNDATED else cut

    def with_splits(self, train: FactIndex, valid: FactIndex | None = None) -> "Graph":
        """Return a graph with the same names and attributes, but only these facts."""
        none = train.sample(0)
        graph = Graph(self.entities, self.relations, train, valid or none, none)
        graph = replace(graph, ontology=self.ontology, given_ontology=self.given_ontology)
        graph = replace(graph, schema=self.schema)
        return replace(graph, attributes=self.attributes, similar_entities=self.similar_entities)

    @cached_property
    def can_be_held_out(self) -> Flags:
        """Whether each entity's facts could be held out. By time, those of new ones cannot."""
        if not self.dates or self.time_cut is None:
            return np.ones(len(self.entities), np.bool_)
        return self.degrees(self.train[self.dates.of(self.train) < self.time_cut]) > 0

    def share_types(self, other: "Graph") -> None:
        """Use the types of a graph with nearly the same facts, to spare computing them again."""
        for name in (
            "training_types",
            "is_trained",
            "has_loops",
            "declared",
            "declared_in_training",
        ):
            vars(self)[name] = getattr(other, name)

    def is_seen(self, facts: Facts) -> Flags:
        """Say of each fact whether its entities and its relation all occur in training."""
        head, relation, tail = facts.ids()
        is_seen: Flags = self.training_types.sizes[relation] > 0
        is_seen &= self.is_trained[head] & self.is_trained[tail]
        return is_seen

    def degrees(self, facts: Facts) -> Ids:
        """Return how many of these facts each entity is in."""
        head, _, tail = facts.ids()
        return np.bincount(np.concatenate([head, tail]), minlength=len(self.entities))

    def named(self, facts: Facts) -> pl.DataFrame:
        """Return facts as a table of `head`, `relation` and `tail`."""
        head, relation, tail = facts.ids()
        return pl.DataFrame(
            {
                "head": self.entities.of(head),
                "relation": self.relations.of(relation),
                "tail": self.entities.of(tail),
            }
        )

    def labelled(self, facts: Facts) -> pl.DataFrame:
        """Like `named`, plus columns such as `head_label` if the graph has labels."""
        table = self.named(facts)
        if not (self.entities.labels or self.relations.labels):
            return table
        head, relation, tail = facts.ids()
        return table.with_columns(
            head_label=self.entities.labels_of(head),
            relation_label=self.relations.labels_of(relation),
            tail_label=self.entities.labels_of(tail),
        )

    def fingerprint(self) -> dict[str, str]:
        """Describe each part by its size and SHA-256, the same in memory and on disk."""
        state = {name: arrays.opened(part) for name, part in self._content().items()}
        sizes = {name: len(array) for name, array in state.items()}
        sizes |= {name: len(facts) for name, facts in self._indexes().items()}
        sizes |= {"entities": len(self.entities), "relations": len(self.relations)}
        sizes |= {kind: table.height for kind, table in self.attributes.tables().items()}
        return {name: f"{sizes[name]:,} (sha256 {_hashed(array)})" for name, array in state.items()}

    def _indexes(self) -> dict[str, FactIndex]:
        names = [*SPLITS, *(part for part in _FALSE if getattr(self, part))]
        return {name: getattr(self, name) for name in names}

    def _content(self) -> dict[str, Any]:
        ontology = self.given_ontology
        state = {
            "entities": arrays.stored(self.entities.to_array()),
            "relations": self.relations.to_array(),
            **{name: facts.to_stored() for name, facts in self._indexes().items()},
            "given_types": self.given_types and self.given_types.pairs,
            "given_ontology": None if ontology is None else ontology.to_stored(),
            "ontology": _as_bytes(self.ontology) if self.ontology else None,
            "entity_ids": self.entity_ids,
            "relation_ids": self.relation_ids,
            "dated": self.dates and self.dates.facts.to_stored(),
            "dates": self.dates and self.dates.seconds,
            **self.attributes.to_state(),
            "aliases": _as_bytes(self.entities.aliases) if self.entities.aliases else None,
            **(self.originals.to_state() if self.originals else {}),
            # That of wide tables has paths, and moving a file must not change the fingerprint.
            "schema": self.schema.to_state() if self.schema and self.schema.dialect else None,
        }
        return {name: array for name, array in state.items() if array is not None}

    def to_state(self) -> dict[str, Any]:
        """Return the graph as arrays or their files. A graph on disk adds its slow indexes."""
        state = self._content()
        if self.schema:
            state["schema"] = self.schema.to_state()
        if self.node_keys:
            state["node_keys"] = _as_bytes(self.node_keys)
        if isinstance(self.entities.storage, NameFile):
            state["entity_starts"] = arrays.stored(self.entities.storage.starts)
        if self.train.is_on_disk:
            state["directed_train"] = self.directed_train.to_stored()
            state["known"] = self.known.to_stored()
            state["training_types"] = self.training_types.to_state()
        return state

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """Undo `to_state`. Validate the ids, because kernels do not check bounds."""
        attributes = Attributes.from_state(state)
        aliases = json.loads(state["aliases"].tobytes()) if "aliases" in state else {}
        entities = Names("entity", _stored_entities(state), attributes.labels, aliases)
        relations = Names("relation", json.loads(state["relations"].tobytes()), attributes.labels)
        counts = len(entities), len(relations)
        parts: dict[str, Any] = {
            part: FactIndex.from_stored(state[part], *counts)
            for part in (*SPLITS, *_FALSE)
            if part in SPLITS or part in state
        }
        if "given_ontology" in state:
            parts["given_ontology"] = FactIndex.from_stored(state["given_ontology"], counts[0], 1)
        damaged = [name for name, index in parts.items() if not index.is_sound()]
        if "given_types" in state:
            types = parts["given_types"] = Types(state["given_types"], *counts)
            if types.sizes.sum() < len(types.pairs):
                damaged.append("given_types")
        if "dates" in state:
            parts["dates"] = Dates(FactIndex.from_stored(state["dated"], *counts), state["dates"])
        if not all(0 <= number < len(entities) for number in aliases.values()):
            damaged.append("aliases")
        if damaged:
            raise InputError(
                "The run's stored graph is damaged: "
                f"its {damaged[0]} part is out of range or order."
            )
        parts |= {name: state.get(name) for name in ("entity_ids", "relation_ids")}
        if "ontology" in state:
            parts["ontology"] = list(map(tuple, json.loads(state["ontology"].tobytes())))
        parts["originals"] = Originals.from_state(state)
        if "schema" in state:
            parts["schema"] = Schema.from_state(state["schema"])
        if "node_keys" in state:
            parts["node_keys"] = json.loads(state["node_keys"].tobytes())
        graph = cls(entities, relations, **parts, attributes=attributes)
        if "known" in state:  # fill the cached properties, which are slow to compute
            vars(graph.train)["directed"] = FactIndex.from_stored(state["directed_train"], *counts)
            vars(graph)["known"] = FactIndex.from_stored(state["known"], *counts)
            vars(graph)["training_types"] = Types.from_state(state["training_types"], *counts)
        return graph


def _stored_entities(state: Mapping[str, Any]) -> Any:
    if isinstance(state["entities"], Path):
        return NameFile(arrays.mapped(state["entities"]), arrays.mapped(state["entity_starts"]))
    return json.loads(state["entities"].tobytes())


def _as_bytes(value: object) -> NDArray[np.uint8]:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def _hashed(array: NDArray[Any]) -> str:
    sha = hashlib.sha256()
    for block in arrays.blocks(array):
        sha.update(block.data)
    return sha.hexdigest()[:16]

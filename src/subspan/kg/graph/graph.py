"""A graph as names and sorted integer keys.

A fact's key is (relation · E + head) · E + tail, for E entities. Sorted keys keep each relation's facts
together, and within those each query's answers. The inverse of relation r is r + R, for R relations,
so "which head?" is just "which tail?" under the inverse.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray

from subspan.runtime.errors import InputError

Ids = NDArray[np.int64]
Array = TypeVar("Array", Ids, torch.Tensor)
SPLITS = ("train", "valid", "test")


def pack(head: Array, relation: Array | int, tail: Array, entities: int) -> Array:
    """Return the keys of facts."""
    return (relation * entities + head) * entities + tail


def unpack(keys: Array, entities: int) -> tuple[Array, Array, Array]:
    """Return the heads, relations and tails of keys."""
    query = keys // entities
    relation = query // entities
    return query - relation * entities, relation, keys - query * entities


def distinct(keys: Ids) -> Ids:
    """Sort `keys` in place, and return each once."""
    keys.sort()
    repeated = keys[1:] == keys[:-1]
    return np.delete(keys, np.flatnonzero(repeated)) if repeated.any() else keys


def is_among(keys: Ids, sorted_keys: Ids) -> NDArray[np.bool_]:
    """Say of each key whether `sorted_keys` holds it."""
    return locate(keys, sorted_keys)[1]


def locate(keys: Ids, sorted_keys: Ids) -> tuple[Ids, NDArray[np.bool_]]:
    """Return where each key belongs among `sorted_keys`, and whether it is there."""
    places = sorted_keys.searchsorted(keys)
    return places, sorted_keys.take(places, mode="clip") == keys if len(sorted_keys) else places < 0


def answers_among(queries: Ids, sorted_keys: Ids, entities: int) -> tuple[Ids, Ids]:
    """For queries given as relation · E + head, return the number of the query and the tail of each of their keys."""
    first = np.searchsorted(sorted_keys, queries * entities)
    counts = np.searchsorted(sorted_keys, (queries + 1) * entities) - first
    query = np.repeat(np.arange(len(queries)), counts)
    return query, sorted_keys[
        np.arange(len(query)) + (first - counts.cumsum() + counts)[query]
    ] % entities


def evenly(keys: Ids, size: int) -> Ids:
    """Return a sample of evenly spaced keys. If they are sorted, each relation gets its share."""
    size = min(size, len(keys))
    return keys[(2 * np.arange(size) + 1) * len(keys) // max(2 * size, 1)]


def require_fit(entities: int, relations: int) -> None:
    """Refuse a graph whose keys would overflow."""
    if 2 * relations * entities**2 >= 2**63:
        raise InputError(
            f"{entities:,} entities and {relations:,} relations are past the limit, which is that "
            "entities² × relations stays under 2⁶². Train on a part of the graph."
        )


@dataclass(frozen=True, eq=False)
class Graph:
    """Names by id, and each split's facts as distinct sorted keys, without inverses."""

    entities: list[str]
    relations: list[str]
    train: Ids
    valid: Ids
    test: Ids
    given_types: Ids | None = None
    """relation · E + entity for each answer that the input allows, inverses included; sorted."""
    given_ontology: Ids | None = None
    """class · E + ancestor for each link of a hierarchy that came with the input; sorted."""
    entity_ids: Ids | None = None
    """The id that OpenKE's files give each entity, or −1. Later files of ids are read by these."""
    relation_ids: Ids | None = None

    def with_inverses(self, keys: Ids) -> Ids:
        """Return sorted keys followed by their inverses, which leaves the whole sorted."""
        both = np.concatenate([keys, keys])
        size = len(keys)
        for start in range(size, 2 * size, 2**20):  # in blocks, to keep the temporaries small
            both[start : start + 2**20] = self.inverses(both[start : start + 2**20])
        both[size:].sort()
        return both

    def inverses(self, keys: Array) -> Array:
        """Return the key of each fact's inverse."""
        head, relation, tail = unpack(keys, len(self.entities))
        return pack(tail, relation + len(self.relations), head, len(self.entities))

    def relations_of(self, keys: Ids) -> Ids:
        """Return the relation of each fact, or of the fact whose inverse it is."""
        return keys // len(self.entities) ** 2 % len(self.relations)

    @cached_property
    def directed_train(self) -> Ids:
        """The training facts and their inverses."""
        return self.with_inverses(self.train)

    @cached_property
    def known(self) -> Ids:
        """The facts of all splits, and their inverses."""
        return self.with_inverses(distinct(np.concatenate([self.train, self.valid, self.test])))

    @property
    def facts(self) -> Ids:
        """The facts of all splits."""
        return self.known[: len(self.known) // 2]

    def openke_ids(self, kind: str) -> pl.DataFrame | None:
        """Return the `name` and `id` of each `entity` or `relation` that has an id, if the graph came with ids."""
        names, ids = (
            (self.entities, self.entity_ids)
            if kind == "entity"
            else (self.relations, self.relation_ids)
        )
        return (
            None
            if ids is None
            else pl.DataFrame({"name": names, "id": ids}).filter(pl.col("id") >= 0)
        )

    @cached_property
    def answer_counts(self) -> tuple[Ids, Ids]:
        """relation · E + entity for each answer seen in training, inverses included, and how often it is."""
        # An answer's facts are the inverse query's, which lie together among the sorted keys.
        queries = self.directed_train // len(self.entities)
        size = len(self.relations) * len(self.entities)
        first = np.flatnonzero(np.concatenate([queries[:1] >= 0, queries[1:] != queries[:-1]]))
        counts = np.diff(first, append=len(queries))
        queries = queries[first]
        shift = int((queries >= size).sum())
        return np.roll((queries + size) % (2 * size), shift), np.roll(counts, shift)

    @cached_property
    def training_types(self) -> tuple[Ids, Ids]:
        """The entities that answer each relation in training, and where each relation's begin among them."""
        return self._by_relation(self.answer_counts[0])

    @cached_property
    def types(self) -> tuple[Ids, Ids]:
        """Like `training_types`, but those that the input gave, if it did."""
        return (
            self.training_types if self.given_types is None else self._by_relation(self.given_types)
        )

    @cached_property
    def _trained_entities(self) -> Ids:
        return np.unique(self.training_types[0])

    def is_seen(self, keys: Ids) -> NDArray[np.bool_]:
        """Say of each fact or inverse whether its entities and its relation all occur in training."""
        (head, relation, tail) = unpack(keys, len(self.entities))
        first = self.training_types[1]
        has_ends = is_among(head, self._trained_entities) & is_among(tail, self._trained_entities)
        return has_ends & (first[relation + 1] > first[relation])

    def typed(self, relation: int) -> Ids:
        """Return the entities that `types` allows as answers of a relation, which may be an inverse."""
        entities, first = self.types
        return entities[first[relation] : first[relation + 1]]

    def is_typed(self, keys: Ids) -> NDArray[np.bool_]:
        """Say of each fact or inverse whether `types` allows its tail."""
        size = len(self.entities)
        allowed = self.answer_counts[0] if self.given_types is None else self.given_types
        return is_among(keys // size**2 * size + keys % size, allowed)

    def fits_types(self, keys: Ids) -> NDArray[np.bool_]:
        """Say of each fact whether `types` allows both of its ends."""
        return self.is_typed(keys) & self.is_typed(self.inverses(keys))

    def _by_relation(self, keys: Ids) -> tuple[Ids, Ids]:
        size = len(self.entities)
        return keys % size, np.searchsorted(keys, np.arange(2 * len(self.relations) + 1) * size)

    def fingerprint(self) -> dict[str, str]:
        """Describe each part by its size and the start of its SHA-256."""
        hashes = {
            name: hashlib.sha256(_as_array(part).data).hexdigest()
            for name, part in self._parts().items()
        }
        return {
            name: f"{len(getattr(self, name)):,} (sha256 {sha[:16]})"
            for name, sha in hashes.items()
        }

    def _parts(self) -> dict[str, Any]:
        return {f.name: part for f in fields(self) if (part := getattr(self, f.name)) is not None}

    def to_state(self) -> dict[str, Any]:
        """Return the graph as tensors. Names are stored as the bytes of a JSON list."""
        return {name: _as_array(part) for name, part in self._parts().items()}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """Return the graph that `to_state` described, after checking the ids that kernels will trust."""
        entities, relations = (
            json.loads(state[name].tobytes()) for name in ("entities", "relations")
        )
        ends = dict.fromkeys(SPLITS, len(relations) * len(entities) ** 2)
        ends |= {
            "given_types": 2 * len(relations) * len(entities),
            "given_ontology": len(entities) ** 2,
        }
        keys = {name: state[name] for name in ends if name in state}
        for name, part in keys.items():
            if len(part) and not (
                part[0] >= 0 and part[-1] < ends[name] and (part[1:] > part[:-1]).all()
            ):
                raise InputError(
                    f"The run's stored graph is damaged: its {name} part is out of range or order."
                )
        ids = {name: state[name] for name in ("entity_ids", "relation_ids") if name in state}
        return cls(entities, relations, **keys, **ids)


def _as_array(part: list[str] | Ids) -> NDArray[Any]:
    return (
        np.frombuffer(bytearray(json.dumps(part).encode()), np.uint8)
        if isinstance(part, list)
        else part
    )

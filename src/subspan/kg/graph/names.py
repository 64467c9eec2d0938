"""From names to ids and back, and the labels by which people know them."""

import itertools
import json
import re
import unicodedata
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np
import polars as pl

from subspan.kg.graph.facts import Ids
from subspan.kg.graph.name_list import NameList, portions
from subspan.runs.arrays import Array
from subspan.runtime.errors import InputError, listed, suggest

_PREFIXES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "rdfs": "http://www.w3.org/2000/01/rdf-schema#",
    "owl": "http://www.w3.org/2002/07/owl#",
}


class Names(Sequence[str]):
    """The names of a graph's entities or of its relations, each at the place of its id.

    `names_of` makes them.
    """

    kind: str
    is_on_disk: ClassVar[bool]
    _label_rows: pl.DataFrame | None

    @abstractmethod
    def to_array(self) -> Array:
        """Return the bytes of a JSON list."""

    @abstractmethod
    def _ids_of(self, names: list[str]) -> dict[str, int]:
        """Return the ids of at least those names that are spelt like one of these."""

    def extended(self, more: Sequence[str]) -> "Names":
        """Return these names and then some others, without labels."""
        names = itertools.chain(self, more)
        return names_of(self.kind, NameList.written(names) if self.is_on_disk else names)

    def ids(self, names: Iterable[str]) -> Ids:
        """Return each name's id, or −1 where it is unknown."""
        names = list(names)
        known = self._ids_of(names)
        return np.array([_find(name, known) for name in names], np.int64)

    def look_up(self, words: Iterable[str]) -> Ids:
        """Like `ids`, but a label will do too, if only one name has it."""
        words = list(words)
        ids = self.ids(words)
        for place in np.flatnonzero(ids < 0):
            if len(bearers := self.bearing(words[place])) == 1:
                ids[place] = bearers[0]
        return ids

    def id(self, word: str) -> int:
        """Return the id of a name or a label, or refuse it with the nearest ones."""
        found = int(self.look_up([str(word)])[0])
        if found < 0:
            raise InputError(self.unknown(str(word)))
        return found

    def of(self, ids: Ids) -> pl.Series:
        """Return the names of ids."""
        if len(ids) < len(self):
            return pl.Series([self[i] for i in ids.tolist()], dtype=pl.String)
        return pl.Series(list(self), dtype=pl.String).gather(ids)  # far quicker for many

    def matched(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the rows whose `id` is a name here, in order of that name's id, the `place`."""
        return self._places.join(rows, on="id", maintain_order="left_right")

    @cached_property
    def _places(self) -> pl.DataFrame:
        parts = (pl.Series(some, dtype=pl.String) for some in itertools.chain([[]], portions(self)))
        names = pl.DataFrame({"id": pl.concat(parts, rechunk=True)})
        return names.select(plain(pl.col("id")), place=pl.int_range(pl.len()))

    @cached_property
    def labels(self) -> dict[int, str]:
        """The label of each id that has one."""
        if self._label_rows is None or not self._label_rows.height:
            return {}
        rows = self.matched(self._label_rows)
        return dict(zip(rows["place"].to_list(), rows["value"].to_list(), strict=True))

    def label(self, number: int) -> str:
        """Return an id's label, or else its name."""
        return self.labels.get(number, self[number])

    def labels_of(self, ids: Ids) -> pl.Series:
        """Return the `label` of each id."""
        return pl.Series(list(map(self.label, ids.tolist())), dtype=pl.String)

    def bearing(self, label: str) -> list[int]:
        """Return the ids with this label. Failing any, case does not matter."""
        label = unicodedata.normalize("NFC", _unguarded(label)).replace("\xa0", " ")
        alike = self._by_label.get(label.casefold(), [])
        return [number for number in alike if self.labels[number] == label] or alike

    @cached_property
    def _by_label(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for number, label in self.labels.items():
            found.setdefault(label.casefold(), []).append(number)
        return found

    def unknown(self, word: str, suggesting: bool = True) -> str:
        """Return the message for a word that is no name here, nor the label of just one."""
        if len(bearers := self.bearing(word)) > 1:
            names = listed([self[number] for number in bearers])
            return f"The label {word!r} is ambiguous. Give one of its ids: {names}."
        words = itertools.chain(self, dict.fromkeys(self.labels.values()))
        hint = suggest(word, words) if suggesting else ""
        return f"Unknown {self.kind} {word!r}. {hint}".strip()


class _InMemory(list[str], Names):
    """A real list, since programs use `run.graph.entities` as one."""

    is_on_disk = False

    def to_array(self) -> Array:
        return np.frombuffer(json.dumps(self).encode(), np.uint8)

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {name: i for i, name in enumerate(self)}

    def _ids_of(self, names: list[str]) -> dict[str, int]:
        return self._ids


class _OnDisk(NameList, Names):
    """Mapped from a file, which is read once to find any number of names."""

    is_on_disk = True

    def to_array(self) -> Array:
        return self.text

    def _ids_of(self, names: list[str]) -> dict[str, int]:
        wanted = {*names, *(other for name in names for other in _spellings(name))}
        return {name: i for i, name in enumerate(self) if name in wanted} if wanted else {}


def names_of(kind: str, names: Iterable[str], labels: pl.DataFrame | None = None) -> Names:
    """Number names in their order. `labels` has `id` and `value`, for these and for any others."""
    made = _OnDisk(names.text, names.starts) if isinstance(names, NameList) else _InMemory(names)
    made.kind = kind
    made._label_rows = labels
    return made


def composed(names: pl.Expr) -> pl.Expr:
    """Spell names that look alike in one way: without blanks round them, and accents composed."""
    return names.str.strip_chars().str.normalize("NFC")


def plain(names: pl.Expr) -> pl.Expr:
    """Spell names as all files agree: without blanks or an IRI's brackets, and accents composed."""
    return names.str.strip_chars().str.replace(r"^<([^<>]+)>$", "$1").str.normalize("NFC")


def _find(name: str, ids: dict[str, int]) -> int:
    if name in ids:
        return ids[name]
    return next((ids[other] for other in _spellings(name) if other in ids), -1)


def _unguarded(word: str) -> str:
    return re.sub(r"^'(?=\s*[-=+@])", "", word.strip())  # as our CSV files guard it


def _spellings(name: str) -> Iterator[str]:
    """Yield the other ways in which a graph may hold what the user wrote."""
    name = _unguarded(name)
    bare = name[1:-1] if name.startswith("<") and name.endswith(">") else name
    prefix, _, rest = bare.partition(":")
    for iri in (name, bare, *([_PREFIXES[prefix] + rest] if prefix in _PREFIXES else [])):
        for form in ("NFC", "NFD"):  # a keyboard and a file may compose accents differently
            yield unicodedata.normalize(form, iri)
            yield unicodedata.normalize(form, f"<{iri}>")

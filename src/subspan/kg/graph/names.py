"""From names to ids and back."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from subspan.kg.graph.graph import Ids
from subspan.runtime.errors import InputError, suggest

_PREFIXES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "rdfs": "http://www.w3.org/2000/01/rdf-schema#",
    "owl": "http://www.w3.org/2002/07/owl#",
}


class Vocabulary:
    """The names of a graph's entities, or of its relations."""

    def __init__(self, kind: str, names: list[str]) -> None:
        self.kind = kind
        self._ids = {name: i for i, name in enumerate(names)}
        self._names = names

    def ids(self, names: Iterable[str]) -> Ids:
        """Return each name's id, or −1 where it is unknown."""
        return np.array([self._id(name) for name in names], np.int64)

    def id(self, name: str) -> int:
        """Return a name's id, or refuse it with the nearest names."""
        if (found := self._id(str(name))) < 0:
            raise InputError(self.unknown(str(name)))
        return found

    def _id(self, name: str) -> int:
        if name in self._ids:
            return self._ids[name]
        return next(
            (self._ids[spelling] for spelling in _spellings(name) if spelling in self._ids), -1
        )

    def names(self, ids: Ids) -> pl.Series:
        """Return the names of ids."""
        return pl.Series([self._names[i] for i in ids.tolist()], dtype=pl.String)

    def unknown(self, name: str, suggesting: bool = True) -> str:
        """Return the message for a name that is not here."""
        return f"Unknown {self.kind} {name!r}. {suggest(name, self._ids) if suggesting else ''}".strip()


def _spellings(name: str) -> Iterator[str]:
    """Yield the other ways in which a graph may hold what the user wrote."""
    name = re.sub(r"^'(?=\s*[-=+@])", "", name.strip())  # as our CSV files guard it
    bare = name[1:-1] if name.startswith("<") and name.endswith(">") else name
    prefix, _, rest = bare.partition(":")
    for iri in (name, bare, *([_PREFIXES[prefix] + rest] if prefix in _PREFIXES else [])):
        for form in ("NFC", "NFD"):  # a keyboard and a file may compose accents differently
            yield unicodedata.normalize(form, iri)
            yield unicodedata.normalize(form, f"<{iri}>")

"""From names to ids and back."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
import polars as pl

from subspan.kg.graph.facts import Ids
from subspan.runtime.errors import InputError, suggest

_PREFIXES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "rdfs": "http://www.w3.org/2000/01/rdf-schema#",
    "owl": "http://www.w3.org/2002/07/owl#",
}


class Names(list[str]):
    """The names of a graph's entities or of its relations, each at the place of its id."""

    def __init__(self, kind: str, names: Iterable[str] = ()) -> None:
        super().__init__(names)
        self.kind = kind

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {name: i for i, name in enumerate(self)}

    def ids(self, names: Iterable[str]) -> Ids:
        """Return each name's id, or −1 where it is unknown."""
        return np.array([self._find(name) for name in names], np.int64)

    def id(self, name: str) -> int:
        """Return a name's id, or refuse it with the nearest names."""
        found = self._find(str(name))
        if found < 0:
            raise InputError(self.unknown(str(name)))
        return found

    def _find(self, name: str) -> int:
        if name in self._ids:
            return self._ids[name]
        return next((self._ids[other] for other in _spellings(name) if other in self._ids), -1)

    def of(self, ids: Ids) -> pl.Series:
        """Return the names of ids."""
        if len(ids) < len(self):
            return pl.Series([self[i] for i in ids.tolist()], dtype=pl.String)
        return pl.Series(list(self), dtype=pl.String).gather(ids)  # far quicker for many

    def unknown(self, name: str, suggesting: bool = True) -> str:
        """Return the message for a name that is not here."""
        hint = suggest(name, self) if suggesting else ""
        return f"Unknown {self.kind} {name!r}. {hint}".strip()


def _spellings(name: str) -> Iterator[str]:
    """Yield the other ways in which a graph may hold what the user wrote."""
    name = re.sub(r"^'(?=\s*[-=+@])", "", name.strip())  # as our CSV files guard it
    bare = name[1:-1] if name.startswith("<") and name.endswith(">") else name
    prefix, _, rest = bare.partition(":")
    for iri in (name, bare, *([_PREFIXES[prefix] + rest] if prefix in _PREFIXES else [])):
        for form in ("NFC", "NFD"):  # a keyboard and a file may compose accents differently
            yield unicodedata.normalize(form, iri)
            yield unicodedata.normalize(form, f"<{iri}>")

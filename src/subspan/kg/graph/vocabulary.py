"""From names to ids and back."""

import unicodedata
from collections.abc import Iterable

import numpy as np
import polars as pl

from subspan.errors import suggest
from subspan.kg.graph.graph import Ids


class Vocabulary:
    """The names of a graph's entities, or of its relations."""

    def __init__(self, kind: str, names: list[str]) -> None:
        self.kind = kind
        self._ids = {name: i for i, name in enumerate(names)}
        self._names = pl.Series(names, dtype=pl.String)

    def ids(self, names: Iterable[str]) -> Ids:
        """Return each name's id, or −1 where it is unknown."""
        return np.array([self._id(name) for name in names], np.int64)

    def _id(self, name: str) -> int:
        if name in self._ids:
            return self._ids[name]
        # A keyboard and a file may compose accents differently.
        spellings = (unicodedata.normalize(form, name.strip()) for form in ("NFC", "NFD"))
        return next((self._ids[spelling] for spelling in spellings if spelling in self._ids), -1)

    def names(self, ids: Ids) -> pl.Series:
        """Return the names of ids."""
        return self._names.gather(ids)

    def unknown(self, name: str) -> str:
        """Return the message for a name that is not here."""
        return f"Unknown {self.kind} {name!r}. {suggest(name, self._ids)}"

"""From names to ids and back, and the labels by which people know them."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
import polars as pl

from subspan.kg.graph.facts import Ids
from subspan.runtime.errors import InputError, listed, suggest

_PREFIXES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "rdfs": "http://www.w3.org/2000/01/rdf-schema#",
    "owl": "http://www.w3.org/2002/07/owl#",
}


class Names(list[str]):
    """The names of a graph's entities or of its relations, each at the place of its id.

    `labels` is a table of `id` and `value`, which may have rows for other names too.
    """

    def __init__(
        self, kind: str, names: Iterable[str] = (), labels: pl.DataFrame | None = None
    ) -> None:
        super().__init__(names)
        self.kind = kind
        self._label_rows = labels

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {name: i for i, name in enumerate(self)}

    def ids(self, names: Iterable[str]) -> Ids:
        """Return each name's id, or −1 where it is unknown."""
        return np.array([self._find(name) for name in names], np.int64)

    def look_up(self, words: Iterable[str]) -> Ids:
        """Like `ids`, but a label will do too, if only one name has it."""
        return np.array([self._find_either(word) for word in words], np.int64)

    def id(self, word: str) -> int:
        """Return the id of a name or a label, or refuse it with the nearest ones."""
        found = self._find_either(str(word))
        if found < 0:
            raise InputError(self.unknown(str(word)))
        return found

    def _find(self, name: str) -> int:
        if name in self._ids:
            return self._ids[name]
        return next((self._ids[other] for other in _spellings(name) if other in self._ids), -1)

    def _find_either(self, word: str) -> int:
        found = self._find(word)
        bearers = self.bearing(word) if found < 0 else []
        return bearers[0] if len(bearers) == 1 else found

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
        names = pl.DataFrame({"id": pl.Series(list(self), dtype=pl.String)})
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
        hint = suggest(word, [*self, *dict.fromkeys(self.labels.values())]) if suggesting else ""
        return f"Unknown {self.kind} {word!r}. {hint}".strip()


def plain(names: pl.Expr) -> pl.Expr:
    """Spell names as all files agree: without blanks or an IRI's brackets, and accents composed."""
    return names.str.strip_chars().str.replace(r"^<([^<>]+)>$", "$1").str.normalize("NFC")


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

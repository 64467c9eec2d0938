"""Map the names and labels of entities and relations to ids, and back."""

import itertools
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Self, SupportsIndex, overload

import numpy as np
import polars as pl

from subspan.kg.graph.facts import Ids
from subspan.runs import arrays
from subspan.runs.arrays import Array
from subspan.runtime.errors import InputError, listed, suggest

_PREFIXES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "rdfs": "http://www.w3.org/2000/01/rdf-schema#",
    "owl": "http://www.w3.org/2002/07/owl#",
}
_BLOCK = 2**16  # names that are encoded or decoded at a time
_SEPARATOR = ", "


class Names(Sequence[str]):
    """The names of a graph's entities or relations. A name's position is its id.

    Args:
        kind: What messages call a name, such as "entity".
        names: The names, in order. A `NameFile` stays on disk.
        labels: A table of `id` and `value`. Rows for other names are ignored.
        aliases: Each name that was merged into another, and the id of that other. An alias may
            also be among `names`, because an update keeps all ids. Its own id is then `unused`.
    """

    def __init__(
        self,
        kind: str,
        names: Iterable[str],
        labels: pl.DataFrame | None = None,
        aliases: Mapping[str, int] | None = None,
    ) -> None:
        self.kind = kind
        self.aliases: Mapping[str, int] = aliases or {}
        self.storage = names if isinstance(names, NameFile) else list(names)
        self._label_rows = labels

    def __len__(self) -> int:
        return len(self.storage)

    @overload
    def __getitem__(self, place: SupportsIndex) -> str: ...
    @overload
    def __getitem__(self, place: slice) -> list[str]: ...
    def __getitem__(self, place: Any) -> Any:
        return self.storage[place]

    def __iter__(self) -> Iterator[str]:
        return iter(self.storage)

    @property
    def is_on_disk(self) -> bool:
        """Whether the names are in a memory-mapped file."""
        return isinstance(self.storage, NameFile)

    def to_array(self) -> Array:
        """Return the names as the bytes of a JSON list, which is how a run stores them."""
        if isinstance(self.storage, NameFile):
            return self.storage.text
        return np.frombuffer(json.dumps(self.storage).encode(), np.uint8)

    def extended(self, more: Sequence[str]) -> "Names":
        """Return these names followed by `more`, without labels."""
        names = itertools.chain(self, more)
        storage = NameFile.write(names) if self.is_on_disk else names
        return Names(self.kind, storage, aliases=self.aliases)

    @cached_property
    def without_aliases(self) -> "Names":
        """The same list, in which each name finds only its own id."""
        return Names(self.kind, self.storage, self._label_rows) if self.aliases else self

    @cached_property
    def unused(self) -> Ids:
        """The ids that stand for no entity, because their names are aliases. They are sorted."""
        own = self.without_aliases.ids(self.aliases) if self.aliases else np.empty(0, np.int64)
        return np.sort(own[own >= 0])

    @property
    def used(self) -> Ids:
        """All other ids."""
        return np.delete(np.arange(len(self)), self.unused)

    @property
    def used_count(self) -> int:
        """How many ids are `used`."""
        return len(self) - len(self.unused)

    def ids(self, names: Iterable[str]) -> Ids:
        """Return each name's id, or −1 where it is unknown. An alias gives its entity's id."""
        names = list(names)
        known = self._scan_for(names) if self.is_on_disk else self._ids
        return np.array([_find(name, known) for name in names], np.int64)

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {name: i for i, name in enumerate(self)} | dict(self.aliases)

    def _scan_for(self, names: list[str]) -> dict[str, int]:
        """Find some names in one pass, because a dictionary of all names might not fit."""
        wanted = {*names, *(other for name in names for other in _spellings(name))}
        found = {name: i for i, name in enumerate(self) if name in wanted} if wanted else {}
        return found | {name: self.aliases[name] for name in wanted if name in self.aliases}

    def look_up(self, words: Iterable[str]) -> Ids:
        """Like `ids`, but also accept a label that belongs to exactly one name."""
        words = list(words)
        ids = self.ids(words)
        for place in np.flatnonzero(ids < 0):
            if len(matches := self.with_label(words[place])) == 1:
                ids[place] = matches[0]
        return ids

    def id(self, word: str) -> int:
        """Return the id of a name or label. The error for an unknown one suggests similar names."""
        found = int(self.look_up([str(word)])[0])
        if found < 0:
            raise InputError(self.unknown(str(word)))
        return found

    def spelled(self, words: Iterable[str]) -> list[str | None]:
        """Return the name that each word means, or None. Unlike `look_up`, keep aliases apart."""
        words = list(words)
        aliases = self.alias_names
        names: list[str | None] = []
        found = zip(words, self.ids(words).tolist(), aliases.ids(words).tolist(), strict=True)
        for word, number, alias in found:
            if number >= 0:
                is_alias = alias >= 0 and word != self[number]
                names.append(aliases[alias] if is_alias else self[number])
            elif len(matches := self.with_label(word)) != 1:
                names.append(None)
            elif matches[0] in self._with_own_label(word):
                names.append(self[matches[0]])
            else:
                names.append(aliases[aliases.with_label(word)[0]])
        return names

    @cached_property
    def alias_names(self) -> "Names":
        """The aliases as a list of their own, with the labels that they came with."""
        return Names("alias", self.aliases, self._label_rows)

    def of(self, ids: Ids) -> pl.Series:
        """Return the names of ids."""
        if len(ids) < len(self):
            return pl.Series([self.storage[i] for i in ids.tolist()], dtype=pl.String)
        return pl.Series(list(self), dtype=pl.String).gather(ids)  # far quicker for many

    def matched(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the rows whose `id` is one of these names, sorted by a new column `place`.

        `place` is the name's numeric id.
        """
        return self._places.join(rows, on="id", maintain_order="left_right")

    @cached_property
    def _places(self) -> pl.DataFrame:
        parts = [pl.Series(block, dtype=pl.String) for block in _in_blocks(self)]
        names = pl.DataFrame({"id": pl.concat([pl.Series(dtype=pl.String), *parts], rechunk=True)})
        places = names.select(plain(pl.col("id")), place=pl.int_range(pl.len()))
        return places[self.used] if len(self.unused) else places

    @cached_property
    def labels(self) -> dict[int, str]:
        """The label of each id that has one."""
        if self._label_rows is None or not self._label_rows.height:
            return {}
        rows = self.matched(self._label_rows)
        return dict(zip(rows["place"].to_list(), rows["value"].to_list(), strict=True))

    def label(self, number: int) -> str:
        """Return an id's label, or else its name."""
        return self.labels.get(number, self.storage[number])

    def labels_of(self, ids: Ids) -> pl.Series:
        """Return the `label` of each id."""
        return pl.Series(list(map(self.label, ids.tolist())), dtype=pl.String)

    def labels_by_name(self, names: Iterable[str]) -> list[str]:
        """Return each name's label, or else the name. An alias has the label that it came with."""
        names = list(names)
        aliases = self.alias_names
        found = zip(names, self.ids(names).tolist(), aliases.ids(names).tolist(), strict=True)
        return [
            aliases.labels.get(alias, name) if alias >= 0 else self.labels.get(number, name)
            for name, number, alias in found
        ]

    def with_label(self, label: str) -> list[int]:
        """Return the ids that have this label, or else those with an alias that has it."""
        found = self._with_own_label(label)
        if found or not self.aliases:
            return found
        aliases = self.alias_names
        return sorted({self.aliases[aliases[number]] for number in aliases.with_label(label)})

    def _with_own_label(self, label: str) -> list[int]:
        """If no label matches exactly, ignore case."""
        label = unicodedata.normalize("NFC", _unescaped(label)).replace("\xa0", " ")
        alike = self._by_label.get(label.casefold(), [])
        return [number for number in alike if self.labels[number] == label] or alike

    @cached_property
    def _by_label(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for number, label in self.labels.items():
            found.setdefault(label.casefold(), []).append(number)
        return found

    def unknown(self, word: str, suggesting: bool = True) -> str:
        """Return the error message for an unknown name or an ambiguous label."""
        if len(matches := self.with_label(word)) > 1:
            names = listed([self[number] for number in matches])
            return f"The label {word!r} is ambiguous. Give one of its ids: {names}."
        words = itertools.chain(self, dict.fromkeys([*self.aliases, *self.labels.values()]))
        hint = suggest(word, words) if suggesting else ""
        return f"Unknown {self.kind} {word!r}. {hint}".strip()


class NameFile(Sequence[str]):
    """A memory-mapped JSON list of names, which are decoded on demand.

    `starts` has the offset of each name in `text`, and then the offset that one more would have.
    """

    def __init__(self, text: Array, starts: Array) -> None:
        self.text = text
        self.starts = starts

    @classmethod
    def write(cls, names: Iterable[str]) -> Self:
        """Write names to scratch files."""
        sizes = [np.ones(1, np.int32)]  # the opening bracket

        def pieces() -> Iterator[bytes]:
            yield b"["
            for number, block in enumerate(_in_blocks(names)):
                if number:
                    yield _SEPARATOR.encode()
                quoted = list(map(json.encoder.encode_basestring_ascii, block))
                yield _SEPARATOR.join(quoted).encode()
                sizes.append(np.array(list(map(len, quoted)), np.int32) + len(_SEPARATOR))
            yield b"]"

        text = arrays.joined((np.frombuffer(piece, np.uint8) for piece in pieces()), on_disk=True)
        return cls(text, arrays.joined([np.concatenate(sizes).cumsum()], on_disk=True))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, place: Any) -> Any:
        wanted = range(len(self))[place]
        if isinstance(wanted, int):
            return self._decode(wanted, wanted + 1)[0]
        return [self[number] for number in wanted]

    def __iter__(self) -> Iterator[str]:
        starts = range(0, len(self), _BLOCK)
        blocks = (self._decode(start, min(start + _BLOCK, len(self))) for start in starts)
        return itertools.chain.from_iterable(blocks)

    def _decode(self, first: int, end: int) -> list[str]:
        text = self.text[self.starts[first] : self.starts[end] - len(_SEPARATOR)].tobytes()
        if end - first > 1:
            arrays.release()
        names: list[str] = json.loads(b"[" + text + b"]")
        return names


def _in_blocks(names: Iterable[str]) -> Iterator[list[str]]:
    names = iter(names)
    while block := list(itertools.islice(names, _BLOCK)):
        yield block


def composed(names: pl.Expr) -> pl.Expr:
    """Normalize names: strip whitespace, and compose accents (Unicode NFC)."""
    return names.str.strip_chars().str.normalize("NFC")


def plain(names: pl.Expr) -> pl.Expr:
    """Like `composed`, and also strip an IRI's brackets, so that names match across files."""
    return names.str.strip_chars().str.replace(r"^<([^<>]+)>$", "$1").str.normalize("NFC")


def _find(name: str, ids: dict[str, int]) -> int:
    if name in ids:
        return ids[name]
    return next((ids[other] for other in _spellings(name) if other in ids), -1)


def _unescaped(word: str) -> str:
    return re.sub(r"^'(?='*\s*[-=+@])", "", word.strip())  # our CSV files escape formulas with '


def _spellings(name: str) -> Iterator[str]:
    """Yield the other ways in which a graph may hold what the user wrote."""
    name = _unescaped(name)
    if re.fullmatch(r"(.*:)?-?\d+(\.0)?", name):  # pandas writes the id 7 as 7.0
        yield name.removesuffix(".0") if name.endswith(".0") else f"{name}.0"
    bare = name[1:-1] if name.startswith("<") and name.endswith(">") else name
    prefix, _, rest = bare.partition(":")
    expanded = _PREFIXES[prefix] + rest if prefix in _PREFIXES else bare
    for iri in dict.fromkeys([name, bare, expanded]):
        for form in ("NFC", "NFD"):  # a keyboard and a file may compose accents differently
            yield unicodedata.normalize(form, iri)
            yield unicodedata.normalize(form, f"<{iri}>")

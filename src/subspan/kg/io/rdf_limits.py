"""Reject RDF or other XML that would exhaust the parser's memory or stack, before it is parsed."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import polars as pl
from pyoxigraph import RdfFormat

from subspan.runtime.errors import InputError
from subspan.tables.packed import SMALL
from subspan.tables.text import MAX_LINE

MAX_ENTITY = 2**16  # characters
MAX_ENTITY_GROWTH = 20  # how many times XML entities may enlarge a file, once it is past SMALL
_ENTITY = re.compile(r"""<!ENTITY\s*%?\s*(\S+)\s+("[^"]*|'[^']*)""")
_STRING = r'"(?:[^"\\\n]|\\.)*"'


class _Nesting(NamedTuple):
    """Patterns that find the nesting in one syntax. `tokens` also skips strings and comments."""

    limit: int
    hint: str  # a chunk without this text opens no level
    boundary: str  # chunks are cut here, which is never inside a bracket token
    tokens: str
    opening: str
    closing: str


_XML = _Nesting(
    1000,
    "<",
    "<",
    r"""(?s)<!--.*?-->|<!\[CDATA\[.*?\]\]>|</|<[^!?/](?:[^<>"']|"[^<"]*"|'[^<']*')*>""",
    r"(?s)^<[^!/](.*[^/])?>$",
    "^</$",
)
_JSON = _Nesting(100, "", "\n", _STRING + r"|[\[\]{}]", r"^[\[{]", r"^[\]}]")
_TERMS = _Nesting(
    100,
    "<<",
    "\n",
    rf"""(?s)\"{{3}}.*?\"{{3}}|'{{3}}.*?'{{3}}|{_STRING}|'(?:[^'\\\n]|\\.)*'|"""
    r"<<|>>|<[^<>\s]*>|\\.|#[^\n]*",
    "^<<$",
    "^>>$",
)


def within_limits(path: Path, syntax: RdfFormat, chunks: Iterable[str]) -> Iterator[str]:
    """Yield a file's text in chunks, checking each one first."""
    nesting = {RdfFormat.RDF_XML: _XML, RdfFormat.JSON_LD: _JSON}.get(syntax, _TERMS)
    entities = _Entities(path)
    depth = 0
    for text in _cut_before(nesting.boundary, chunks):
        if nesting is _XML:
            entities.check(text)
        if depth or nesting.hint in text:
            depth, deepest = _depths(nesting, text, depth)
            if deepest > nesting.limit:
                raise InputError(
                    f"{path} nests deeper than the limit of {nesting.limit:,} levels. "
                    "Write it flat, for example as N-Triples without nested terms."
                )
        yield text


def _cut_before(boundary: str, chunks: Iterable[str]) -> Iterator[str]:
    rest = ""
    for chunk in chunks:
        text = rest + chunk
        end = text.rfind(boundary)
        if len(text) - end > MAX_LINE:  # the parser has its own limit on long tokens
            end = len(text)
        rest = text[max(end, 0) :]
        yield text[: max(end, 0)]
    yield rest


def _depths(nesting: _Nesting, text: str, depth: int) -> tuple[int, int]:
    """Return the depth after a piece of text, and the greatest within it."""
    tokens = pl.Series([text]).str.extract_all(nesting.tokens)[0].str
    steps = tokens.contains(nesting.opening).cast(int) - tokens.contains(nesting.closing).cast(int)
    levels = pl.concat([pl.Series([0, depth]), steps]).cum_sum()
    levels -= levels.cum_min()  # an unmatched closing bracket must not hide later depth
    return levels[-1], levels.top_k(1)[0]


class _Entities:
    """Measures how much text the entities of an XML file expand to."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._sizes: dict[str, int] = {}
        self._read = 0
        self._expanded = 0

    def check(self, text: str) -> None:
        for name, value in _ENTITY.findall(text):
            size = len(value) + sum(self._sizes.get(n, 0) for n in re.findall("&([^;&]+);", value))
            self._sizes[name] = max(size, self._sizes.get(name, 0))
            if size > MAX_ENTITY:
                raise self._error(f"{MAX_ENTITY:,} characters each")
        self._read += len(text)
        if self._sizes:
            uses = pl.Series([text]).str.extract_all(r"&[^;&\s]+;")[0].value_counts()
            self._expanded += sum(self._sizes.get(use[1:-1], 0) * n for use, n in uses.iter_rows())
        if self._expanded > max(SMALL, MAX_ENTITY_GROWTH * self._read):
            raise self._error(f"{MAX_ENTITY_GROWTH} times its own size in all")

    def _error(self, limit: str) -> InputError:
        return InputError(
            f"{self._path} has XML entities past the limit of {limit}. Save it without entities."
        )

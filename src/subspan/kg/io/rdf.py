"""Read RDF with pyoxigraph. An IRI becomes a name without its angle brackets."""

import hashlib
import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl
from pyoxigraph import BlankNode, Literal, NamedNode, RdfFormat, parse

from subspan.kg.io.denials import denied_by, split_statements
from subspan.kg.io.listings import MARK, NAMESPACE, STANDS_FOR
from subspan.kg.io.owl import with_expressions_read
from subspan.kg.io.rdf_limits import within_limits
from subspan.runtime.errors import InputError
from subspan.tables.packed import MAX_EXPANSION, SMALL, describe_path
from subspan.tables.text import MAX_LINE, text_blocks

Row = tuple[int, str | None, str | None, str | None, bool, str | None]
_SCHEMA = {
    "line": int,
    "head": str,
    "relation": str,
    "tail": str,
    "is_literal": bool,
    "problem": str,
}
_BY_LINE = (RdfFormat.N_TRIPLES, RdfFormat.N_QUADS)
_BASE = "http://relative.invalid/"  # lets relative IRIs parse, and is then removed from names
_OPENING = 2**16  # characters
_BLOCK = 2**16  # statements
_LINES = 1000  # lines that are parsed together; if one is bad, each is parsed alone


def read_rdf(
    path: Path, syntax: RdfFormat, chunks: Iterator[str], is_lenient: bool = False
) -> Iterator[pl.DataFrame]:
    """Yield blocks like `Reader.rows`, plus the column `is_literal`. Named graphs are merged.

    `is_lenient` accepts invalid IRIs and language tags, and gives a line that cannot be parsed a
    `problem`. For such a row, `line` is a line number. For other rows it counts statements.
    """
    first = next(chunks, "")
    rows = _Parser(path, syntax, itertools.chain([first], chunks), is_lenient).rows()
    blocks = facts_among(describe_path(path), _in_blocks(rows))
    if not (first.startswith(MARK) and (names := _original_names(first))):
        return blocks
    is_literal = pl.col("is_literal") & ~pl.col("tail").is_in(list(names))
    originals = pl.col("head", "relation", "tail").replace(names)
    return (block.with_columns(originals, is_literal=is_literal) for block in blocks)


def _original_names(opening: str) -> dict[str, str]:
    """Return the names that the comments in a list of answers give for its terms."""
    text = r'"(?:[^"\\\x00-\x1f]|\\["\\bfnrt]|\\u00[0-9a-f]{2})*"'  # as JSON writes it
    found = re.findall(f"(?m)^# ({text}){STANDS_FOR}({text})$", opening)
    return {json.loads(term): json.loads(name) for term, name in found}


def facts_among(name: str, blocks: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Yield blocks of statements, with facts in place of denials and OWL's class expressions."""
    return with_expressions_read(name, _with_denials_read(blocks))


def _in_blocks(rows: Iterator[Row]) -> Iterator[pl.DataFrame]:
    while True:
        block = pl.DataFrame(list(itertools.islice(rows, _BLOCK)), _SCHEMA, orient="row")
        yield block.with_columns(is_false=False)
        if block.height < _BLOCK:
            return


def _with_denials_read(blocks: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    denials = []  # read last, because the parts of one denial may be anywhere in the file
    for block in blocks:
        facts, about_others = split_statements(block)
        denials.append(about_others)
        yield facts
    if denials:
        denied = denied_by(pl.concat(denials))
        denied = denied.with_columns(line=0, is_false=True)
        yield pl.concat([denials[0].clear(), denied], how="diagonal_relaxed")


class _Parser:
    """Parses one file, and enforces the limits on its size and nesting."""

    def __init__(
        self, path: Path, syntax: RdfFormat, chunks: Iterator[str], is_lenient: bool
    ) -> None:
        self._path = path
        self._syntax = syntax
        self._is_lenient = is_lenient
        self._max_characters = 0  # the limit on the total length of names; grows with the text read
        self._characters = 0
        first = next(chunks, "")
        opening = first[:_OPENING]
        if syntax == RdfFormat.RDF_XML:  # the text is already decoded, so drop its stated encoding
            stated = r"""\A\s*(<\?xml[^>]*?)\s+encoding\s*=\s*["'][^"']*["']"""
            opening = re.sub(stated, r"\1", opening)
        self._name = Namer(None if syntax in _BY_LINE else opening)
        whole = itertools.chain([opening + first[_OPENING:]], chunks)
        self._chunks = map(self._count_text, within_limits(path, syntax, whole))

    def _count_text(self, text: str) -> str:
        self._max_characters += MAX_EXPANSION * len(text)
        return text

    def rows(self) -> Iterator[Row]:
        try:
            if self._is_lenient and self._syntax in _BY_LINE:
                yield from self._by_line()
            else:
                yield from self._parse(AsUtf8(self._chunks), self._is_lenient)
        except SyntaxError as error:
            where = f"{self._path}, line {error.lineno}" if error.lineno else self._path
            raise InputError(f"{where}: {self._explain(error)}") from None
        except MemoryError:
            raise InputError(
                f"{self._path} has a name or text longer than the limit of {MAX_LINE:,} characters."
            ) from None

    def _by_line(self) -> Iterator[Row]:
        """Parse line by line after an error, because an unclosed quote would swallow good lines."""
        for first, text in text_blocks(self._path, self._chunks):
            lines = text.split("\n")
            for start in range(0, len(lines), _LINES):
                some = lines[start : start + _LINES]
                try:
                    yield from list(self._parse("\n".join(some), is_lenient=False))
                except SyntaxError:
                    for number, line in enumerate(some, first + start):
                        try:
                            yield from list(self._parse(line, is_lenient=True))
                        except SyntaxError as error:
                            yield number, None, None, None, False, self._explain(error)

    def _parse(self, source: Any, is_lenient: bool) -> Iterator[Row]:
        name = self._name
        base = None if self._syntax in _BY_LINE else _BASE
        quads = parse(source, self._syntax, base_iri=base, lenient=is_lenient)
        for number, (subject, predicate, value, _) in enumerate(quads, 1):
            head = name(subject)
            relation = name(predicate)
            tail = name(value)
            self._characters += len(head) + len(relation) + len(tail)
            if self._characters > SMALL and self._characters > self._max_characters:
                raise InputError(
                    f"{self._path} has names that come to over {MAX_EXPANSION} times its size, "
                    "which is the limit. Shorten its prefixes, or save it as N-Triples."
                )
            yield number, head, relation, tail, type(value) is Literal, None

    def _explain(self, error: SyntaxError) -> str:
        problem = re.sub(r"^Parser error .*?\d: ", "", error.msg)[:300]
        if "remote context" in problem:
            return "its @context is an address, and nothing is fetched. Paste that context in."
        advice = "Correct it there."
        if not self._is_lenient and self._syntax in _BY_LINE:
            advice += " Or set `skip_bad_rows=True` to accept odd IRIs and skip bad lines."
        elif not self._is_lenient and re.search("(?i)iri|language|subtag", problem):
            advice += " Or set `skip_bad_rows=True` to accept odd IRIs and language tags."
        return f"not valid {self._syntax.name} ({problem}). {advice}"


class Namer:
    """Names RDF terms. The parser's random blank node labels become numbers that never vary."""

    def __init__(self, opening: str | None) -> None:
        # The hash keeps the numbers of different files apart.
        self._file = opening and hashlib.sha256(opening.encode()).hexdigest()[:8]
        self._numbers: dict[str, int] = {}

    def __call__(self, term: Any) -> str:
        if type(term) is NamedNode:
            if term.value.startswith(NAMESPACE):  # from a list of answers
                return unquote(term.value.removeprefix(NAMESPACE))
            return term.value.removeprefix(_BASE) or "<>"
        if type(term) is BlankNode and self._file and re.fullmatch("[0-9a-f]{22,32}", term.value):
            return f"_:{self._file}.{self._numbers.setdefault(term.value, len(self._numbers))}"
        if type(term) in (BlankNode, Literal):
            return str(term)
        return f"<<( {' '.join(map(self, term))} )>>"  # a statement about a statement


class AsUtf8(io.RawIOBase):
    """Presents decoded text as the UTF-8 byte stream that the parser needs."""

    def __init__(self, chunks: Iterator[str]) -> None:
        self._chunks = filter(None, chunks)
        self._ready = io.BytesIO()

    def read(self, size: int = -1) -> bytes:
        if piece := self._ready.read(size):
            return piece
        self._ready = io.BytesIO(next(self._chunks, "").encode())
        return self._ready.read(size)

"""RDF files, through pyoxigraph. An IRI becomes a name without its angle brackets."""

import hashlib
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl
from pyoxigraph import BlankNode, Literal, NamedNode, RdfFormat, parse

from subspan.runtime.errors import InputError
from subspan.tables.text import MAX_LINE, text_chunks

_BY_SUFFIX = {
    ".nt": RdfFormat.N_TRIPLES,
    ".nq": RdfFormat.N_QUADS,
    ".ttl": RdfFormat.TURTLE,
    ".trig": RdfFormat.TRIG,
}
_NODE = r"(<[^<>\s]*>|_:\S+)"
_OPENINGS = (
    (r"<\?xml|<!DOCTYPE|<!--|<rdf:RDF", RdfFormat.RDF_XML),
    (r"(@prefix|PREFIX)\s+[\w.-]*:\s*<|(@base|BASE)\s*<", RdfFormat.TURTLE),
    # N-Triples are N-Quads too.
    (rf'{_NODE}\s*<[^<>\s]*>\s*({_NODE}|").*\.[ \t]*(#.*)?$', RdfFormat.N_QUADS),
)
_BASE = "http://relative.invalid/"  # lets relative IRIs parse, and is taken off again
_OPENING = 2**16  # characters
_BLOCK = 2**16  # statements


def rdf_format(path: Path) -> RdfFormat | None:
    """Return the RDF syntax that a file's name or first statement shows, if it is RDF."""
    if by_name := _BY_SUFFIX.get(Path(path.name.lower().removesuffix(".gz")).suffix):
        return by_name
    lines = (line.strip() for line in next(text_chunks(path), "")[:_OPENING].split("\n"))
    first = next((line for line in lines if line and not line.startswith("#")), "")
    return next(
        (syntax for pattern, syntax in _OPENINGS if re.match(pattern, first, re.IGNORECASE)), None
    )


def read_rdf(path: Path, syntax: RdfFormat) -> Iterator[pl.DataFrame]:
    """Yield blocks of `head`, `relation`, `tail` and `is_literal`. Named graphs are merged."""
    schema = {"head": pl.String, "relation": pl.String, "tail": pl.String, "is_literal": pl.Boolean}
    has_shorthand = syntax not in (RdfFormat.N_TRIPLES, RdfFormat.N_QUADS)
    chunks = text_chunks(path)
    first = next(chunks, "")
    opening = first[:_OPENING]
    if syntax == RdfFormat.RDF_XML:
        opening = _prepare_xml(path, opening)
    name = _Namer(opening if has_shorthand else None)
    file: Any = _AsUtf8(itertools.chain([opening, first[_OPENING:]], chunks))
    try:
        quads = parse(file, syntax, base_iri=_BASE if has_shorthand else None)
        rows = (
            (name(head), name(relation), name(tail), type(tail) is Literal)
            for head, relation, tail, _ in quads
        )
        while block := list(itertools.islice(rows, _BLOCK)):
            yield pl.DataFrame(block, schema, orient="row")
    except SyntaxError as error:
        where = f"{path}, line {error.lineno}" if error.lineno else path
        problem = re.sub(r"^Parser error .*?\d: ", "", error.msg)[:300]
        raise InputError(
            f"{where}: not valid {syntax.name} ({problem}). Correct it there."
        ) from None
    except MemoryError:
        raise InputError(
            f"{path} has a name or text longer than the limit of {MAX_LINE:,} characters."
        ) from None


class _Namer:
    """Numbers the blank nodes that the parser labels at random, so a file always reads alike."""

    def __init__(self, opening: str | None) -> None:
        # The hash keeps the numbers of different files apart.
        self._file = opening and hashlib.sha256(opening.encode()).hexdigest()[:8]
        self._numbers: dict[str, int] = {}

    def __call__(self, term: Any) -> str:
        if type(term) is NamedNode:
            return term.value.removeprefix(_BASE) or "<>"
        if type(term) is BlankNode and self._file and re.fullmatch("[0-9a-f]{22,32}", term.value):
            return f"_:{self._file}.{self._numbers.setdefault(term.value, len(self._numbers))}"
        if type(term) in (BlankNode, Literal):
            return str(term)
        return f"<<( {' '.join(map(self, term))} )>>"  # a statement about a statement


def _prepare_xml(path: Path, opening: str) -> str:
    """Drop the stated encoding, as the text is decoded, and refuse entities that expand too far."""
    sizes: dict[str, int] = {}
    for name, _, value in re.findall(
        r"""<!ENTITY\s+%?\s*(\S+)\s+(["'])(.*?)\2""", opening, re.DOTALL
    ):
        sizes[name] = len(value) + sum(
            sizes.get(inner, 0) for inner in re.findall(r"&([^;&]+);", value)
        )
    runs_on = "<!DOCTYPE" in opening and not re.search(r"\]\s*>|<!DOCTYPE[^\[>]*>", opening)
    if runs_on or max(sizes.values(), default=0) > _OPENING:
        raise InputError(
            f"{path} has XML entities past the limit of {_OPENING:,} characters. Save it as Turtle."
        )
    return re.sub(r"""\A\s*(<\?xml[^>]*?)\s+encoding\s*=\s*["'][^"']*["']""", r"\1", opening)


class _AsUtf8(io.RawIOBase):
    """Text in any encoding, as the UTF-8 that the parser wants."""

    def __init__(self, chunks: Iterator[str]) -> None:
        self._chunks = filter(None, chunks)
        self._ready = io.BytesIO()

    def read(self, size: int = -1) -> bytes:
        if piece := self._ready.read(size):
            return piece
        self._ready = io.BytesIO(next(self._chunks, "").encode())
        return self._ready.read(size)

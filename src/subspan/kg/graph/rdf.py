"""RDF files, through pyoxigraph. An IRI becomes a name without its angle brackets."""

import hashlib
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import polars as pl
from pyoxigraph import BlankNode, Literal, NamedNode, RdfFormat, parse

from subspan.runtime.errors import InputError
from subspan.tables.text import MAX_LINE, open_text, plain_suffix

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
    (
        rf'{_NODE}\s*<[^<>\s]*>\s*({_NODE}|").*\.[ \t]*(#.*)?$',
        RdfFormat.N_QUADS,
    ),  # N-Triples are N-Quads too
)
_BASE = "http://relative.invalid/"  # lets relative IRIs parse, and is taken off again
_OPENING = 2**16  # characters
_BLOCK = 2**16  # statements


def rdf_format(path: Path) -> RdfFormat | None:
    """Return the RDF syntax that a file's name or first statement shows, if it is RDF."""
    if by_name := _BY_SUFFIX.get(plain_suffix(path)):
        return by_name
    with open_text(path) as file:
        lines = (line.strip() for line in file.read(_OPENING).split("\n"))
    first = next((line for line in lines if line and not line.startswith("#")), "")
    return next(
        (syntax for pattern, syntax in _OPENINGS if re.match(pattern, first, re.IGNORECASE)), None
    )


def read_rdf(path: Path, syntax: RdfFormat) -> Iterator[pl.DataFrame]:
    """Yield blocks of `head`, `relation`, `tail` and `is_literal`. Named graphs are merged."""
    schema = {"head": pl.String, "relation": pl.String, "tail": pl.String, "is_literal": pl.Boolean}
    has_shorthand = syntax not in (RdfFormat.N_TRIPLES, RdfFormat.N_QUADS)
    with open_text(path) as file:
        opening = file.read(_OPENING)
        if syntax == RdfFormat.RDF_XML:
            opening = _prepare_xml(path, opening)
        name = _Namer(opening if has_shorthand else None)
        try:
            quads = parse(_AsUtf8(opening, file), syntax, base_iri=_BASE if has_shorthand else None)  # type: ignore[arg-type]
            rows = ((name(s), name(p), name(o), type(o) is Literal) for s, p, o, _ in quads)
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
    """The parser gives `[]` a random label. Here those are numbered, so that a file always gives the same graph."""

    def __init__(self, opening: str | None) -> None:
        self._file = (
            opening and hashlib.sha256(opening.encode()).hexdigest()[:8]
        )  # keeps files' numbers apart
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
    """Drop the stated encoding, as the text is already decoded, and refuse entities that nest without measure."""
    sizes: dict[str, int] = {}
    for name, _, value in re.findall(
        r"""<!ENTITY\s+%?\s*(\S+)\s+(["'])(.*?)\2""", opening, re.DOTALL
    ):
        sizes[name] = len(value) + sum(
            sizes.get(inner, 0) for inner in re.findall(r"&([^;&]+);", value)
        )
    if max(sizes.values(), default=0) > _OPENING or (
        "<!DOCTYPE" in opening and not re.search(r"\]\s*>|<!DOCTYPE[^\[>]*>", opening)
    ):
        raise InputError(
            f"{path} has XML entities past the limit of {_OPENING:,} characters. Save it as Turtle."
        )
    return re.sub(r"""\A\s*(<\?xml[^>]*?)\s+encoding\s*=\s*["'][^"']*["']""", r"\1", opening)


class _AsUtf8(io.RawIOBase):
    """Text in any encoding, as the UTF-8 that the parser wants."""

    def __init__(self, opening: str, rest: TextIO) -> None:
        self._ready = io.BytesIO(opening.encode())
        self._rest = rest

    def read(self, size: int = -1) -> bytes:
        if not (piece := self._ready.read(size)):
            self._ready = io.BytesIO(self._rest.read(_OPENING).encode())
            piece = self._ready.read(size)
        return piece

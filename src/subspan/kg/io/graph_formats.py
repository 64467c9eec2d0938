"""Detect the formats that hold a graph and are no plain table, and choose their readers."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl
from pyoxigraph import QueryResultsFormat, RdfFormat

from subspan.kg.io.listings import is_own_header
from subspan.kg.io.networks import EDGE_KEYS, NODE_KEYS, NetworkFormat
from subspan.kg.io.obo import OboFormat, read_obo
from subspan.kg.io.rdf import read_rdf
from subspan.kg.io.sparql import RESAVED
from subspan.runtime.errors import InputError
from subspan.tables.formats import is_path
from subspan.tables.json_lists import inner_list
from subspan.tables.json_rows import opens_as_json
from subspan.tables.packed import COMPRESSED
from subspan.tables.parquet import is_parquet
from subspan.tables.text import text_chunks
from subspan.tables.workbook import is_workbook

StatementFormat = RdfFormat | OboFormat
GraphFormat = StatementFormat | QueryResultsFormat | NetworkFormat

_OPENING = 2**16  # characters
_BY_SUFFIX = {
    ".nt": RdfFormat.N_TRIPLES,
    ".nq": RdfFormat.N_QUADS,
    ".ttl": RdfFormat.TURTLE,
    ".trig": RdfFormat.TRIG,
    ".jsonld": RdfFormat.JSON_LD,
}
_BY_XML_ROOT: dict[str, GraphFormat] = {
    "graphml": NetworkFormat.GRAPHML,
    "gexf": NetworkFormat.GEXF,
    "sparql": QueryResultsFormat.XML,
}
_XML_ROOT = re.compile(
    r"(?s)\s*((?:<\?.*?\?>\s*|<!--.*?-->\s*|<!DOCTYPE[^\[>]*(?:\[.*?\]\s*)?>\s*)*+)"
    r"<([\w:.-]+)(\s[^>]*)?>"
)
_NODE = r"(<[^<>\s]*>|_:\S+)"
# Each pattern matches from the first line that is neither blank nor a comment.
_BY_OPENING: list[tuple[str, GraphFormat]] = [
    (r"(?i)<\?xml|<!DOCTYPE|<!--|<rdf:RDF", RdfFormat.RDF_XML),
    (r"(?i)(@prefix|PREFIX)\s+[\w.-]*:\s*<|(@base|BASE)\s*<", RdfFormat.TURTLE),
    # N-Triples are N-Quads too.
    (rf'{_NODE}[ \t]*<[^<>\s]*>[ \t]*({_NODE}|").*\.[ \t]*(#.*)?(\n|\Z)', RdfFormat.N_QUADS),
    (r'\?\w+ *(\t.*)?\n\s*(<|_:|")', QueryResultsFormat.TSV),
    (RESAVED.pattern, QueryResultsFormat.TSV),
    (r'(\w+[ \t]+(".*"|[\d.]+)\s+)*+graph\s*\[\s*(\w+\s|#)', NetworkFormat.GML),
    (r"format-version:|(?s:.*?)(?m:^[ \t]*\[(Term|Typedef)\][ \t]*$)", OboFormat.OBO),
]
_CYPHER = re.compile(r"(//.*\n|:begin\n|\s)*+((CREATE|MERGE|MATCH) \(|CREATE (CONSTRAINT|INDEX) )")
_SPARQL_HEADER = re.compile(r'\n"?\?\w+"?([\t,;]"?\?\w+"?)+\n"?<')
_BY_COLUMN = re.compile(r'\s*\{\s*"[^"]*"\s*:\s*\{\s*"0"\s*:[^{}]*\},\s*"[^"]*"\s*:\s*\{\s*"0"')
_OWL_SYNTAXES = {
    "OWL's functional syntax": r"Prefix\s*\(\s*[\w.-]*:\s*=|Ontology\s*\(\s*(<|\n|\w+\()",
    "OWL's Manchester syntax": r"Prefix:\s+[\w.-]*:\s*<|Ontology:[ \t]*(<|\n)",
}


def detect_format(source: Any) -> tuple[GraphFormat | None, Iterator[str]]:
    """Return a source's format (None for a table), and its text if it is a text file.

    Pass the text on to the reader or to `open_table`, so that the file is unpacked only once.
    """
    if not is_path(source) or is_parquet(source) or is_workbook(source):
        return None, iter([])
    chunks = text_chunks(source)
    first = next(chunks, "")
    chunks = itertools.chain([first], chunks)
    suffix = Path(re.sub(f"{COMPRESSED}$", "", source.name.lower())).suffix
    if opens_as_json(first):
        return _json_format(source, suffix, first, chunks)
    found = _xml_format(source, first) or _BY_SUFFIX.get(suffix) or _text_format(source, first)
    return found, chunks


def read_statements(
    path: Path, form: StatementFormat, chunks: Iterator[str], is_lenient: bool = False
) -> Iterator[pl.DataFrame]:
    """Yield the blocks that `read_rdf` describes."""
    if isinstance(form, OboFormat):
        return iter([read_obo(path, form, chunks).statements])
    return read_rdf(path, form, chunks, is_lenient)


def _json_format(
    path: Path, suffix: str, first: str, chunks: Iterator[str]
) -> tuple[GraphFormat | None, Iterator[str]]:
    if suffix == ".jsonld" or re.search(r'"@(context|graph|id)"\s*:', first[:_OPENING]):
        return RdfFormat.JSON_LD, chunks
    key = inner.key if (inner := inner_list(first)) else None
    if key == "bindings" or re.match(r'\s*\{\s*"head"\s*:\s*\{[^{}]*"vars"\s*:\s*\[', first):
        return QueryResultsFormat.JSON, chunks
    if key == "graphs":
        return OboFormat.JSON, chunks
    if key is None and _BY_COLUMN.match(first):
        raise InputError(
            f"{path} holds a table column by column. Write each row as an object, as pandas does "
            'with orient="records".'
        )
    if key not in (*NODE_KEYS, *EDGE_KEYS):
        return None, chunks
    text = "".join(chunks)  # the second list may start anywhere
    lists = (rf'"({"|".join(keys)})"\s*:\s*\[' for keys in (NODE_KEYS, EDGE_KEYS))
    has_both = all(re.search(pattern, text) for pattern in lists)
    if not has_both and re.search(r'"adjacency"\s*:\s*\[\s*\[', text):
        raise InputError(f"{path} holds adjacency lists. Write it with networkx's node_link_data.")
    return NetworkFormat.NODE_LINK if has_both else None, iter([text])


def _xml_format(path: Path, first: str) -> GraphFormat | None:
    """Detect XML by its root element. RDF/XML may have any root, and is left to other tests."""
    if not (match := _XML_ROOT.match(first)):
        return None
    prolog, root, attributes = match.groups("")
    if not (prolog or attributes or re.match(r"\s*<graphml>\s*<(key|graph)[\s>]", first)):
        return None  # it may be an IRI
    if root == "Ontology" and "rdf:about" not in attributes:
        raise _unread_owl(path, "OWL/XML")
    if root not in _BY_XML_ROOT and prolog and "rdf-syntax-ns" not in first:
        raise InputError(
            f"{path} is XML with the root <{root}>, and only RDF/XML, GraphML, GEXF and SPARQL "
            "results are read. Export it as one of those, or as CSV."
        )
    return _BY_XML_ROOT.get(root)


def _text_format(path: Path, first: str) -> GraphFormat | None:
    opening = re.sub(r"\A(\s+|#.*)*+", "", first[:_OPENING])
    if is_own_header(re.findall(r"\w+", opening.partition("\n")[0])):  # names may look like OBO
        return None
    for syntax, pattern in _OWL_SYNTAXES.items():
        if re.match(pattern, opening):
            raise _unread_owl(path, syntax)
    if _CYPHER.match(opening):
        raise InputError(f"{path} is a Cypher script, which is not read. Export the facts as CSV.")
    found = next((form for pattern, form in _BY_OPENING if re.match(pattern, opening)), None)
    if not found and _SPARQL_HEADER.search(opening):
        raise InputError(f"{path} has lines above the header of its SPARQL results. Remove them.")
    return found


def _unread_owl(path: Path, syntax: str) -> InputError:
    return InputError(
        f"{path} is in {syntax}, and OWL is read only as RDF. Save it as Turtle in Protégé, or "
        f"convert it with: robot convert -i {path.name} -o ontology.ttl"
    )

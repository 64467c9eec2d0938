"""Read a class hierarchy from pairs, RDF, OBO, an indented tree or OpenKE's files."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl
from pyoxigraph import QueryResultsFormat

from subspan.kg.graph.graph import Graph, Link
from subspan.kg.graph.hierarchy import Ontology, numbered
from subspan.kg.io import openke
from subspan.kg.io.graph_formats import detect_format
from subspan.kg.io.obo import OboFormat, as_iri, read_obo
from subspan.kg.io.options import ReadReport
from subspan.kg.io.sparql import open_results
from subspan.kg.io.triples import Reader, Triples, is_path
from subspan.runtime.errors import InputError
from subspan.tables.formats import open_table
from subspan.tables.parquet import is_parquet
from subspan.tables.table import Table
from subspan.tables.text import text_blocks
from subspan.tables.workbook import is_workbook

log = logging.getLogger(__name__)
_CHILD = "child|sub|narrower"
_PARENT = "parent|super|broader"
_COLUMN_NAME = (
    rf"({_CHILD}|{_PARENT}|equivalent|same)?(class|type|concept|term)?(of|as)?"
    r"(name|label|id|uri|iri|[12ab])?"
)
_SUBCLASS = r"(?i)(^|[#/:_])sub_?class_?of>?$"
_EQUIVALENT = r"(?i)(^|[#/:_])equivalent_?class>?$"


def with_ontology(graph: Graph, hierarchy: Triples | None) -> Graph:
    """Give a graph the hierarchy in some files or a table. New parents replace a class's old."""
    links = {link for source in _each(hierarchy) for link in _read_links(source, graph, False)}
    if not links:
        return graph
    _as_ontology(graph, sorted(links))  # this warns if no name matches
    children = {child for child, _ in links}
    links.update(link for link in graph.ontology if link[0] not in children)
    return replace(graph, ontology=sorted(links))


def read_ontology(
    graph: Graph, hierarchy: Triples | None, equivalent: Triples | None
) -> Ontology | None:
    """Read an ontology from files or tables. Without `hierarchy`, use the graph's own."""
    links = [
        link
        for given, are_equal in ((hierarchy, False), (equivalent, True))
        for source in _each(given)
        for link in _read_links(source, graph, are_equal)
    ]
    if hierarchy is None and graph.given_ontology is not None:
        lower, _, upper = graph.given_ontology.ids()
        links += zip(graph.entities.of(lower), graph.entities.of(upper), strict=True)
    if hierarchy is None:
        links += graph.ontology
    return _as_ontology(graph, links) if links else None


def _as_ontology(graph: Graph, links: Sequence[Link]) -> Ontology:
    ontology = Ontology(numbered(graph, links))
    if max(ontology.classes) < 0:
        log.warning(
            "No class of the ontology is an entity of the graph. "
            "It has names like %r, and the graph has %r.",
            links[0][0],
            graph.entities[0],
        )
    return ontology


def _each(given: Triples | None) -> Sequence[Triples]:
    if isinstance(given, list | tuple) and all(map(is_path, given)):
        return given
    return [] if given is None else [given]


def _read_links(source: Triples, graph: Graph, equivalent: bool) -> list[Link]:
    """Return the links in a file, or in a table of pairs."""
    are_pairs = False
    if is_path(source):
        path = Path(source)
        syntax, chunks = detect_format(path)
        text = "" if syntax else "".join(block for _, block in text_blocks(path, chunks))
        lines = text.split("\n")
        if isinstance(syntax, OboFormat):
            links = _from_obo(path, syntax, chunks, graph)
        elif isinstance(syntax, QueryResultsFormat):
            results = open_results(path, syntax, chunks)
            links, are_pairs = _from_table(path, results) if results.width > 1 else ([], False)
        elif syntax:
            links = list(_from_facts(Reader(path, {}, ReadReport()).facts()))
        elif _is_openke(path, lines):
            return openke.read_class_lists(path, graph)
        elif _is_tree(lines):
            links = list(_from_tree(lines))
        else:
            table = open_table(path, _is_header, min_width=2, chunks=iter([text]))
            links, are_pairs = _from_table(path, table)
            if are_pairs and not equivalent and re.match("(?i)equiv", path.name):
                equivalent = True
                log.info("%s is read as pairs of equivalent classes, as its name says.", path)
    else:
        links = list(_from_memory(source))
        are_pairs = True
    if not links:
        raise InputError(
            f"{source if is_path(source) else 'The ontology'} has no classes. "
            "Give rows of child and parent, "
            "RDF with subClassOf, OBO, a tree indented by tabs, or OpenKE's ontology_constrain.txt."
        )
    return links + [(b, a) for a, b in links if equivalent and are_pairs]


def _from_memory(source: Triples) -> Iterator[Link]:
    rows = source
    if hasattr(source, "columns") and len(source.columns) >= 2:
        names = [str(name) for name in source.columns]
        rows = source.to_numpy()[:, _find_columns(names) or slice(None)]
    for number, row in enumerate(rows):
        if isinstance(row, str) or len(row) != 2:
            raise InputError(
                f"Row {number} of the ontology is {row!r}. Each row must be (child, parent)."
            )
        yield str(row[0]), str(row[1])


def _from_facts(blocks: Iterable[pl.DataFrame]) -> Iterator[Link]:
    for block in blocks:
        subclass = block.filter(pl.col("relation").str.contains(_SUBCLASS))
        equal = block.filter(pl.col("relation").str.contains(_EQUIVALENT))
        yield from subclass.select("head", "tail").iter_rows()
        yield from equal.select("head", "tail").iter_rows()
        yield from equal.select("tail", "head").iter_rows()


def _from_obo(path: Path, form: OboFormat, chunks: Iterator[str], graph: Graph) -> list[Link]:
    """Return the `is_a` links. An alternative id is taken to lie under its term."""
    terms = read_obo(path, form, chunks)
    links = terms.statements.filter(relation="is_a").select("head", "tail").rows()
    links += terms.alternatives
    ids = list({name for link in links for name in link})
    as_ids, as_iris = (graph.entities.ids(names) >= 0 for names in (ids, map(as_iri, ids)))
    if as_iris.sum() > as_ids.sum():  # the graph came from RDF
        return [(as_iri(child), as_iri(parent)) for child, parent in links]
    return links


def _is_openke(path: Path, lines: list[str]) -> bool:
    """Say whether a file is like `ontology_constrain.txt`: two lines of ids for each class."""
    if path.name.startswith("ontology_con") and not (is_parquet(path) or is_workbook(path)):
        return True
    rows = [line.split() for line in lines[:20] if line.strip()]
    if rows and len(rows[0]) == 1:  # the number of classes
        del rows[0]
    # A line has the class, a count, and that many ids.
    are_lists = all(row[0].isdecimal() and row[1:2] == [str(len(row) - 2)] for row in rows)
    return len(rows) > 1 and are_lists and rows[0][0] == rows[1][0]


def _is_tree(lines: list[str]) -> bool:
    filled = [line for line in lines if line.strip()]
    depths = {len(line) - len(line.lstrip()) for line in filled}
    if len(depths) < 2 or any("\t" in line.strip() for line in filled):
        return False
    # Stray spaces can indent pairs too. So a tree needs tabs, or a root alone on its first line.
    has_root = not re.search(r"[,;| ]|^\d+$", filled[0].strip())
    return has_root or any(line[0] == "\t" for line in filled)


def _from_tree(lines: list[str]) -> Iterator[Link]:
    above: list[tuple[int, str]] = []  # the depth and name of each class above this line
    for line in filter(str.strip, lines):
        depth = len(line[: -len(line.lstrip())].expandtabs())
        name = line.strip()
        while above and above[-1][0] >= depth:
            above.pop()
        if above:
            yield name, above[-1][1]
        above.append((depth, name))


def _find_columns(header: list[str]) -> list[int] | None:
    """Return the places of the child and parent columns, or None if the row is not a header."""
    words = [re.sub(r"[\W_]", "", cell.lower()) for cell in header]
    is_name = [len(word) > 2 and re.fullmatch(_COLUMN_NAME, word) for word in words]
    named = [place for place, found in enumerate(is_name) if found][:2]
    is_parent = [bool(re.match(_PARENT, word) or word.endswith("of")) for word in words]
    return sorted(named, key=is_parent.__getitem__) if len(named) == 2 else None


def _is_header(row: list[str]) -> bool:
    return _find_columns(row) is not None


def _from_table(path: Path, table: Table) -> tuple[list[Link], bool]:
    """Return the links in rows of pairs or of facts, and whether they were pairs."""
    blocks = list(table.blocks(range(max(table.width, 2))))
    if not blocks:
        return [], False
    rows = pl.concat(blocks)
    cells = pl.exclude("line", "problem")
    is_link = pl.any_horizontal(cells.str.contains(_SUBCLASS) | cells.str.contains(_EQUIVALENT))
    if table.width > 2 and rows.filter(is_link).height:
        return list(_from_facts(Reader(path, {}, ReadReport()).facts())), False
    child, parent = _find_columns(table.header or []) or [0, 1]
    links = []
    for line, problem, *row in rows.iter_rows():
        if problem or (not table.header and any(row[2:])):
            raise InputError(
                f"{path}, line {line}: more cells than a child and a parent. "
                "Separate the two by a tab."
            )
        if not row[child]:
            raise InputError(
                f"{path}, line {line}: there is no child. Complete the row or remove it."
            )
        if row[parent]:  # a root has no parent, and nor has the count that starts some files
            links.append((row[child], row[parent]))
    return links, True

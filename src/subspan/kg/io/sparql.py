"""Read the results of a SPARQL query, in TSV, JSON or XML, with pyoxigraph."""

import csv
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl
from pyoxigraph import QueryResultsFormat, QuerySolutions, RdfFormat, parse_query_results

from subspan.kg.io.literals import literal_text
from subspan.kg.io.rdf import AsUtf8, Namer
from subspan.kg.io.rdf_limits import within_limits
from subspan.kg.io.roles import ColumnOptions
from subspan.runtime.errors import InputError
from subspan.tables.loaded import LoadedTable
from subspan.tables.packed import describe_path
from subspan.tables.text import text_blocks

_BLOCK = 2**16  # rows
_NESTS_LIKE = {
    QueryResultsFormat.XML: RdfFormat.RDF_XML,
    QueryResultsFormat.JSON: RdfFormat.JSON_LD,
    QueryResultsFormat.TSV: RdfFormat.TURTLE,
}
RESAVED = re.compile(r'(?=.*[,;"]|.*\n"<)"?\?\w+"?(?:([,;\t])"?\?\w+"?)+\n\s*.*(<\w+:[^<>\s]*>|_:)')
"""The opening of TSV results that another tool has saved again, with commas or with quotes."""
_PREDICATE = "(?i)p|pred(icate)?|prop(erty)?|rel(ation)?"


def open_results(path: Path, form: QueryResultsFormat, chunks: Iterator[str]) -> LoadedTable:
    """Open results as a table. A literal keeps its quotes only if it has a language or a type."""
    terms = _read_terms(path, form, chunks)
    cells = (
        pl.when(cell.str.ends_with('"')).then(literal_text(cell)).otherwise(cell)
        for cell in map(pl.col, terms.columns)
    )
    return _table(path, form, terms.select(cells))


def open_statements(
    path: Path, form: QueryResultsFormat, chunks: Iterator[str], columns: ColumnOptions
) -> LoadedTable:
    """Open results as a table of facts. Only the object of a statement keeps a literal's quotes."""
    terms = _read_terms(path, form, chunks)
    given = [*columns.wanted, *columns.roles, columns.subject, columns.time]
    terms = terms.rename({name: f"?{name}" for name in terms.columns if f"?{name}" in given})
    names = terms.columns
    predicates = [name for name in names if re.fullmatch(_PREDICATE, name)]
    if len(names) == 3 and len(predicates) == 1 and not columns.wanted:
        first, last = (name for name in names if name not in predicates)
        terms = terms.select(first, *predicates, last)
    roles = columns.assign(_table(path, form, terms))
    (head,) = roles.places("head")
    # A row whose head is a literal is no statement: the query selected labels instead of IRIs.
    is_statement = ~pl.nth(head).str.starts_with('"')
    tails = roles.places("tail", "tails")
    cells = (
        pl.when(is_statement & (place in tails)).then(name).otherwise(literal_text(pl.col(name)))
        for place, name in enumerate(terms.columns)
    )
    return _table(path, form, terms.select(cells))


def _table(path: Path, form: QueryResultsFormat, rows: pl.DataFrame) -> LoadedTable:
    return LoadedTable(describe_path(path), rows, 2 if form == QueryResultsFormat.TSV else 1)


def _with_tabs(blocks: Iterator[str], separator: str) -> Iterator[str]:
    """Turn blocks of CSV back into TSV. No term holds a tab or a line break."""
    for block in blocks:
        rows = csv.reader(block.split("\n")[:-1], delimiter=separator)
        yield "".join("\t".join(row) + "\n" for row in rows)


def _read_terms(path: Path, form: QueryResultsFormat, chunks: Iterator[str]) -> pl.DataFrame:
    """Return a column for each variable, with the names that its terms have in N-Triples."""
    name = Namer(None)
    cure = "Correct it there, or export the results as CSV."
    if form == QueryResultsFormat.TSV:  # the parser allows no comment or blank line
        texts = (re.sub(r"(?m)^(#.*| *)\n", "", block) for _, block in text_blocks(path, chunks))
        first = next(texts, "")
        chunks = itertools.chain([first], texts)
        if resaved := RESAVED.match(first):
            chunks = _with_tabs(chunks, resaved[1])
            cure = "It was saved again as CSV, which can damage literals. Give the original file."
    source: Any = AsUtf8(within_limits(path, _NESTS_LIKE[form], chunks))
    try:
        solutions = parse_query_results(source, form)
        if not isinstance(solutions, QuerySolutions):
            raise InputError(f"{path} is the answer to an ASK query. Use SELECT or CONSTRUCT.")
        schema = {variable.value: pl.String for variable in solutions.variables}
        rows = ([None if term is None else name(term) for term in row] for row in solutions)
        blocks = [pl.DataFrame(schema=schema)]
        while block := list(itertools.islice(rows, _BLOCK)):
            blocks.append(pl.DataFrame(block, schema, orient="row"))
    except SyntaxError as error:
        where = f"{path}, line {error.lineno}" if error.lineno else path
        raise InputError(f"{where}: not valid {form.name} ({error.msg[:300]}). {cure}") from None
    except (RecursionError, MemoryError):
        raise InputError(f"{path} has a term past the limit of depth or length.") from None
    return pl.concat(blocks)

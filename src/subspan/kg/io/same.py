"""Read pairs of names for one entity, and merge them in a graph."""

import logging
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack

import polars as pl
from pyoxigraph import QueryResultsFormat

from subspan.kg.graph.graph import Graph
from subspan.kg.graph.merge import regrouped
from subspan.kg.graph.same import SAME_AS, Grouping, Pair, as_pairs, is_same_as
from subspan.kg.io.denials import BLANK, denies
from subspan.kg.io.graph_formats import detect_format
from subspan.kg.io.listings import is_own_header
from subspan.kg.io.options import ReadOptions, ReadReport, Triples
from subspan.kg.io.side_files import tables_given
from subspan.kg.io.sparql import open_results
from subspan.kg.io.triples import Reader, describe, is_rows, open_rows, place
from subspan.runtime.errors import InputError, listed
from subspan.tables.formats import open_table
from subspan.tables.frames import MemoryTable
from subspan.tables.table import Table

log = logging.getLogger(__name__)
_PAIRS = pl.Schema({"head": pl.String, "tail": pl.String})
_ROLES = {
    "head": "head|subject",
    "relation": "relation|predicate",
    "tail": "tail|object",
    "probability": "(match)?probability|score|similarity|confidence",
    "decision": "decision",
}
_HEADING = (
    "((left|right|first|second|source|target|old|new|other|kept|canonical|duplicate|alias|same"
    "|name|id|entity|from|to)(as|of)?)+[12ablr]?"
)


def read_pairs(options: ReadOptions, report: ReadReport) -> pl.DataFrame:
    """Return the `head` and `tail` of each pair that the option `same` lists."""
    are_skipped = options.get("skip_bad_rows", False)
    parts = [_PAIRS.to_frame()]
    given = options.get("same")
    if isinstance(given, Mapping):
        given = list(given.items())
    with ExitStack() as stack:
        for source in tables_given(given, stack):
            syntax, text = detect_format(source)
            if isinstance(syntax, QueryResultsFormat):
                table: Table = open_results(source, syntax, text)
            elif syntax:
                parts.append(_from_rdf(source, are_skipped))
                continue
            elif is_rows(source):
                table = open_rows(source)
            else:
                table = open_table(
                    source, _is_header, min_width=2, chunks=text, is_own=is_own_header
                )
            if table.width:
                parts.append(_from_table(source, table, report, are_skipped))
    return pl.concat(parts)


def _from_rdf(source: Triples, are_skipped: bool) -> pl.DataFrame:
    reader = Reader(source, {"skip_bad_rows": are_skipped}, ReadReport())
    blocks = list(reader.facts())
    if not blocks:
        return _PAIRS.to_frame()
    rows = pl.concat(blocks)
    pairs = rows.filter(_is_pair(rows["relation"]))
    if rows.height and not pairs.height:
        raise InputError(f"{describe(source)} has no owl:sameAs statement. Give `same` pairs.")
    return pairs.filter(~pl.col("is_false")).select(_PAIRS.names())


def _word(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.lower())


def _roles_in(header: Sequence[str]) -> dict[str, int]:
    """Return the place of each column whose name gives its role."""
    return {
        role: number
        for role, pattern in _ROLES.items()
        for number, cell in reversed(list(enumerate(header)))
        if re.fullmatch(pattern, _word(cell))
    }


def _is_header(row: list[str]) -> bool:
    headings = [cell for cell in row if re.fullmatch(_HEADING, _word(cell))]
    return len(headings) + len(_roles_in(row)) >= 2


def _columns_of(source: Triples, table: Table) -> dict[str, int]:
    roles = _roles_in(table.header or [])
    if "head" in roles and "tail" in roles:
        return roles
    others = [number for number in range(table.width) if number not in roles.values()]
    if len(others) == 2:
        return roles | dict(zip(("head", "tail"), others, strict=True))
    if len(others) == 3 or (len(others) > 3 and not table.header):
        return roles | dict(zip(("head", "relation", "tail"), others, strict=False))
    raise InputError(
        f"{describe(source)} has the column(s) {listed(table.names)}, and `same` needs pairs of "
        "names. Give two columns, or call them 'head' and 'tail'."
    )


def _from_table(
    source: Triples, table: Table, report: ReadReport, are_skipped: bool
) -> pl.DataFrame:
    columns = _columns_of(source, table)
    blocks = list(table.blocks(list(columns.values())))
    if not blocks:
        return _PAIRS.to_frame()
    rows = pl.concat(blocks).rename({str(number): role for number, role in enumerate(columns)})
    cells = pl.col(*columns).fill_null("")
    rows = rows.with_columns(
        cells if is_own_header(table.names) else cells.str.strip_chars(),
        pl.col("line") - isinstance(table, MemoryTable),  # Python counts rows from 0
    )
    if "decision" in columns and "relation" in columns:  # the other rows decide facts
        rows = rows.filter(_is_pair(rows["relation"]) | pl.col("problem").is_not_null())
    rows = rows.with_columns(problem=_problem(rows))
    if (bad := rows.drop_nulls("problem")).height:
        first = f"{place(source, bad['line'][0])}: {bad['problem'][0]}"
        report.note_bad_rows(bad.height, first, are_skipped)
    rows = rows.filter(pl.col("problem").is_null())
    if "decision" in columns:
        is_decided = ~pl.col("decision").str.to_lowercase().is_in(BLANK)
        rows = rows.filter(is_decided & ~denies(pl.col("decision"), "truth"))
    if "probability" in columns:
        numbers = rows["probability"].str.replace(",", ".").cast(pl.Float64, strict=False)
        if unlikely := (numbers < 0.5).sum():
            message = "%s: %s pair(s) have a probability under 0.5, and are merged too."
            log.warning(message, describe(source), f"{unlikely:,}")
    return rows.select(_PAIRS.names())


def _is_pair(relations: pl.Series) -> pl.Series:
    spellings = [name for name in relations.drop_nulls().unique() if is_same_as(name)]
    return relations.is_in(spellings)


def _problem(rows: pl.DataFrame) -> pl.Expr:
    """Say what is wrong with each row, or give null."""
    is_incomplete = (pl.col("head") == "") | (pl.col("tail") == "")
    problems = [pl.when(is_incomplete).then(pl.lit("a pair needs two names. Complete the row."))]
    if "relation" in rows:
        text = f"the relation is '{{}}', and `same` takes only {SAME_AS}. Give pairs of names."
        problems.append(pl.when(~_is_pair(rows["relation"])).then(pl.format(text, "relation")))
    if "decision" in rows:
        text = "the decision is '{}'. Write accept or reject."
        is_unclear = denies(pl.col("decision"), "truth").is_null()
        problems.append(pl.when(is_unclear).then(pl.format(text, "decision")))
    return pl.coalesce("problem", *problems)


def known_pairs(graph: Graph, rows: pl.DataFrame) -> list[Pair]:
    """Return the pairs of `read_pairs` by the graph's own names. Say how many are unknown."""
    entities = graph.entities
    names = list(zip(entities.spelled(rows["head"]), entities.spelled(rows["tail"]), strict=True))
    words = rows.rows()
    if len(names) > 1 and names[0] == (None, None):
        log.info("In `same`, the first row is taken for a header: %s.", ", ".join(words[0]))
        del names[0], words[0]
    unknown = dict.fromkeys(
        word
        for pair, found in zip(words, names, strict=True)
        for word, name in zip(pair, found, strict=True)
        if name is None
    )
    if unknown:
        first = entities.unknown(next(iter(unknown)))
        if not any(map(any, names)):
            raise InputError(f"No name in `same` is in the graph. {first}")
        message = "%s name(s) in `same` are not in the graph, so their pairs are left out. %s"
        log.warning(message, f"{len(unknown):,}", first)
    return as_pairs(names)


def merged(graph: Graph, grouping: Grouping, earlier: Graph | None = None) -> Graph:
    """Like `regrouped`, and log the names that are merged or separated since `earlier`."""
    result = regrouped(graph, grouping, earlier)
    before = earlier.entities.aliases if earlier else {}
    entities = result.entities
    if new := [name for name in entities.aliases if name not in before]:
        log.info(
            "Merged %s name(s) into %s other(s), such as %r into %r.",
            f"{len(new):,}",
            f"{len({entities.aliases[name] for name in new}):,}",
            new[0],
            entities[entities.aliases[new[0]]],
        )
    if gone := [name for name in before if name not in entities.aliases]:
        log.info("Separated %s name(s) again, such as %r.", f"{len(gone):,}", gone[0])
    return result

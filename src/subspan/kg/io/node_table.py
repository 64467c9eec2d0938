"""Read a node table, which has a row for each entity, as Neo4j and KGX export it."""

import logging
import re
from collections.abc import Sequence

import polars as pl

from subspan.kg.graph.attributes import Attributes
from subspan.kg.io import headers
from subspan.kg.io.denials import BLANK
from subspan.kg.io.literals import lexical, quantities
from subspan.kg.io.options import ReadReport
from subspan.runtime.errors import InputError, listed
from subspan.tables.numbers import Mark, decimal_mark

# Patterns of column names, the most reliable first.
_ID = (r"(node|entity)?(index|idx)", r"(node|entity)?(id|identifier|curie|uri|iri|key)")
_NAMED_BY = ("node|entity|subject|item", ".*id")
_LANGUAGE = "(en|de|fr|es|it|pt|nl|ru|zh|ja)?"
_LABEL = (
    f"(node|entity|item|display|full)?name{_LANGUAGE}",
    f"(pref|rdfs|node|entity|item)?label{_LANGUAGE}",
    f"title{_LANGUAGE}|.*symbol",
    ".*name",
)
_TYPE = r".*type|(node|entity|rdf)?(types|category|categories|class|kind|labels)"
_TEXT = f".*(description|definition|summary|abstract|comment|text|synonyms?|alias(es)?){_LANGUAGE}"
_CODE = r".*(\bid|Id|ID|_id|(?i:code|zip|phone|index|isbn))s?(:\w+)?"
_MIN_NUMERIC_SHARE = 0.9
_MIN_WORDS = 3  # a column with this many words per cell, on average, is text


def has_id_column(names: Sequence[str]) -> bool:
    """Say whether a row is the header of a node table, and not of a table of facts."""
    has_id = is_neo4j(names) or _find(names, (*_ID, _NAMED_BY[0], "name")) is not None
    return has_id and headers.find_ends(names) is None


def is_heading(cell: str) -> bool:
    """Say whether a cell is a usual name for a column of ids or labels."""
    return _find([cell], (*_ID, *_NAMED_BY, *_LABEL, "candidates?")) is not None


def is_neo4j(names: Sequence[str]) -> bool:
    """Say whether a header is that of a node file for `neo4j-admin`."""
    return _neo4j_id(names) is not None


def role_by_name(name: str) -> str | None:
    """Return `labels`, `types` or `text`, if a column's name says that it holds those."""
    if re.fullmatch(r".*:LABEL|~label", name) or re.fullmatch(_TYPE, headers.word_of(name)):
        return "types"
    if _find([name], _LABEL) is not None:
        return "labels"
    return "text" if re.fullmatch(_TEXT, headers.word_of(name)) else None


def id_column(names: Sequence[str]) -> int:
    """Return the place of the column that the facts refer to. By default it is the first."""
    found = _neo4j_id(names), _find(names, (*_ID, *_NAMED_BY))
    return next((place for place in found if place is not None), 0)


def english_first(names: list[str]) -> list[str]:
    """Put columns such as `name_en` before those of other languages."""
    return sorted(names, key=lambda name: not re.search(r"(?i)[\W_]en$", name))


def split_types(cells: pl.Expr) -> pl.Expr:
    """Return the lists in cells such as `Person;Actor`, `a|b`, `:Person:Actor` or `["a", "b"]`."""
    from_apoc = cells.str.strip_prefix(":").str.replace_all(":", "|")
    from_json = cells.str.replace_all(r"""[\[\]"']""", "").str.replace_all(",", "|")
    listing = pl.coalesce(
        pl.when(cells.str.starts_with(":")).then(from_apoc),
        pl.when(cells.str.starts_with("[")).then(from_json),
        cells,
    )
    return listing.str.replace_all(";", "|").str.split("|")


def describe_nodes(
    source: str, rows: pl.DataFrame, separate_ids: bool, report: ReadReport
) -> Attributes:
    """Give each column of a node table a role, log the roles, and return the attributes."""
    if headers.is_graphrag(rows.columns):  # its edges name titles, and its numbers are counts
        rows = rows.select(pl.col("^(title|name)$"), pl.col("^(type|description)$"))
    key = rows.columns[id_column(rows.columns)]
    others = rows.drop(key)
    decimal = decimal_mark(others.select(name for name in others.columns if not role_by_name(name)))
    roles = _roles(others, decimal)
    types = [name for name, role in roles.items() if role == "types"]
    ids = pl.col(key)
    if group := headers.id_group(key):
        ids = pl.lit(f"{group}:") + ids
    elif separate_ids and types:
        ids = pl.col(types[0]) + ":" + ids
    used = {name: role for name, role in roles.items() if role != "ignore"}
    if not (used or group):
        raise InputError(
            f"{source} has the columns {listed(rows.columns)}, and none holds names, types, text "
            "or numbers. Call them id, name, type and description."
        )
    _log_roles(source, {key: "id"} | roles, report)

    parts = []
    if group and not types:
        parts.append(Attributes(types=rows.select(id=ids, value=pl.lit(group))))
    for name, role in used.items():
        cells = pl.col(name)
        if role == "numbers":
            attribute = pl.lit(name.partition(":")[0] or name)
            found = rows.select(id=ids, attribute=attribute, value=quantities(cells, decimal))
            is_unread = found["value"].is_null() & ~rows[name].str.to_lowercase().is_in(BLANK)
            if count := is_unread.sum():
                note = f"{count:,} cell(s) of {name!r} are not numbers, and are left out."
                report.say(source, note)
        elif role == "types":
            found = rows.select(id=ids, value=split_types(cells)).explode("value")
        else:
            found = rows.select(id=ids, value=lexical(cells))
        parts.append(Attributes(**{role: found.drop_nulls()}))
    return Attributes.gather(parts)


def _roles(rows: pl.DataFrame, decimal: Mark | None) -> dict[str, str]:
    """Return each column's role. Of several label columns, all but the best become text."""
    roles = {
        name: role_by_name(name) or _role_by_cells(rows[name], decimal) for name in rows.columns
    }
    labels = english_first([name for name, role in roles.items() if role == "labels"])
    if (best := _find(labels, _LABEL)) is not None:
        del labels[best]
    return roles | dict.fromkeys(labels, "text")


def holds_numbers(column: pl.Series, decimal: Mark | None) -> bool:
    """Say whether nearly all non-empty cells are numbers or dates."""
    cells = column.filter(~column.str.to_lowercase().is_in(BLANK)).to_frame("cell")
    share = cells.select(quantities(pl.col("cell"), decimal).is_not_null().mean()).item()
    return bool(share and share >= _MIN_NUMERIC_SHARE)


def _role_by_cells(column: pl.Series, decimal: Mark | None) -> str:
    if re.fullmatch(_CODE, column.name):
        return "ignore"
    if holds_numbers(column, decimal):
        return "numbers"
    words = column.filter(column != "").str.count_matches(r"\S+")
    return "text" if words.sum() >= _MIN_WORDS * max(len(words), 1) else "ignore"


def _log_roles(source: str, roles: dict[str, str], report: ReadReport) -> None:
    report.columns += [
        {"source": source, "column": name, "role": role} for name, role in roles.items()
    ]
    by_role: dict[str, list[str]] = {}
    for name, role in roles.items():
        by_role.setdefault(role, []).append(repr(name))
    unused = by_role.pop("ignore", [])
    used = "; ".join(f"{role} in {listed(names)}" for role, names in by_role.items())
    ignored = f" Not used: {listed(unused)}." if unused else ""
    report.say(source, f"read as nodes, with the {used}.{ignored}", logging.INFO)


def _neo4j_id(names: Sequence[str]) -> int | None:
    found = (i for i, name in enumerate(names) if re.fullmatch(r"[^:]*:ID([({].*)?", name))
    return next(found, None)


def _find(names: Sequence[str], patterns: Sequence[str]) -> int | None:
    words = ["" if name.endswith((":LABEL", "~label")) else headers.word_of(name) for name in names]
    found = (i for each in patterns for i, word in enumerate(words) if re.fullmatch(each, word))
    return next(found, None)

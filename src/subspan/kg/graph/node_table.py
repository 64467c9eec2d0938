"""A table with a row for each entity, as Neo4j and KGX export them."""

import logging
import re
from collections.abc import Sequence

import polars as pl

from subspan.kg.graph import headers
from subspan.kg.graph.attributes import Attributes
from subspan.kg.graph.literals import lexical, quantities
from subspan.kg.graph.options import Tally
from subspan.runtime.errors import InputError, listed
from subspan.tables.numbers import Mark, decimal_mark

# The surest first.
_ID = (r"(node|entity)?(index|idx)", r"(node|entity)?(id|identifier|curie|uri|iri|key)")
_NAMED_BY = ("node|entity|subject|item|name", ".*id")
_LABEL = (r"(node|entity|display|full)?name", "(pref|rdfs|node|entity)?label", "title|symbol")
_TYPE = r"(node|entity|rdf)?(types?|category|categories|class|kind|labels)"
_TEXT = r".*(description|definition|summary|abstract|comment|text|synonyms?|alias(es)?|name|title)"
_CODE = r".*(\bid|Id|ID|_id|(?i:code|zip|phone|index|isbn))s?(:\w+)?"
_MOSTLY = 0.9
_PROSE = 3  # words in a cell, on average


def has_id_column(names: Sequence[str]) -> bool:
    """Say whether a row is the header of a node table, and not of a table of facts."""
    has_id = _neo4j(names, "ID") is not None or _find(names, (*_ID, _NAMED_BY[0])) is not None
    return has_id and headers.find_ends(names) is None


def is_heading(cell: str) -> bool:
    """Say whether a cell is a usual name for a column of ids or labels."""
    return _find([cell], (*_ID, *_NAMED_BY, *_LABEL, "candidates?")) is not None


def is_neo4j(names: Sequence[str]) -> bool:
    """Say whether a header is that of nodes, as `neo4j-admin` imports them."""
    return _neo4j(names, "ID") is not None


def role_by_name(name: str) -> str | None:
    """Return `labels`, `types` or `text`, if a column's name says that it holds those."""
    if re.fullmatch(r".*:LABEL", name) or re.fullmatch(_TYPE, headers.word_of(name)):
        return "types"
    if _find([name], _LABEL) is not None:
        return "labels"
    return "text" if re.fullmatch(_TEXT, headers.word_of(name)) else None


def id_column(names: Sequence[str]) -> int:
    """Return the place of the column that the facts refer to. By default it is the first."""
    found = _neo4j(names, "ID"), _find(names, (*_ID, *_NAMED_BY))
    return next((place for place in found if place is not None), 0)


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


def describe_nodes(source: str, rows: pl.DataFrame, separate_ids: bool, tally: Tally) -> Attributes:
    """Give each column of a node table a role, say which, and return what they hold."""
    names = rows.columns
    key = names[id_column(names)]
    roles = {name: role_by_name(name) for name in names if name != key}
    if any(role == "labels" for role in roles.values()):
        best = names[_find([name if name in roles else "" for name in names], _LABEL) or 0]
        roles |= {name: "text" for name, role in roles.items() if role == "labels"}
        roles[best] = "labels"
    decimal = decimal_mark(rows.select(name for name, role in roles.items() if not role))
    roles = {name: role or _role_by_cells(rows[name], decimal) for name, role in roles.items()}
    types = [name for name, role in roles.items() if role == "types"]
    ids = pl.col(key)
    if group := headers.id_group(key):
        ids = pl.lit(f"{group}:") + ids
    elif separate_ids and types:
        ids = pl.col(types[0]) + ":" + ids
    if all(role == "ignore" for role in roles.values()) and not group:
        raise InputError(
            f"{source} has the columns {listed(names)}, and none holds names, types, text or "
            "numbers. Call them id, name, type and description."
        )
    _show(source, {key: "id"} | roles, tally)

    parts = []
    if group and not types:
        parts.append(Attributes(types=rows.select(id=ids, value=pl.lit(group))))
    for name, role in roles.items():
        cells = pl.col(name)
        if role == "numbers":
            attribute = pl.lit(name.partition(":")[0] or name)
            found = rows.select(id=ids, attribute=attribute, value=quantities(cells, decimal))
        elif role == "types":
            found = rows.select(id=ids, value=split_types(cells)).explode("value")
        else:
            found = rows.select(id=ids, value=lexical(cells))
        parts += [Attributes(**{str(role): found.drop_nulls()})] if role != "ignore" else []
    return Attributes.gather(parts)


def _role_by_cells(column: pl.Series, decimal: Mark | None) -> str:
    cells = column.filter(column != "").to_frame("cell")
    if not cells.height or re.fullmatch(_CODE, column.name):
        return "ignore"
    cell = pl.col("cell")
    if cells.select(quantities(cell, decimal).is_not_null().mean()).item() >= _MOSTLY:
        return "numbers"
    is_prose = cells.select(cell.str.count_matches(r"\S+").mean()).item() >= _PROSE
    return "text" if is_prose else "ignore"


def _show(source: str, roles: dict[str, str | None], tally: Tally) -> None:
    tally.columns += [
        {"source": source, "column": name, "role": str(role)} for name, role in roles.items()
    ]
    by_role: dict[str | None, list[str]] = {}
    for name, role in roles.items():
        by_role.setdefault(role, []).append(repr(name))
    unused = by_role.pop("ignore", [])
    used = "; ".join(f"{role} in {listed(names)}" for role, names in by_role.items())
    ignored = f" Not used: {listed(unused)}." if unused else ""
    tally.say(source, f"read as nodes, with the {used}.{ignored}", logging.INFO)


def _neo4j(names: Sequence[str], word: str) -> int | None:
    found = (i for i, name in enumerate(names) if re.fullmatch(rf"[^:]*:{word}([({{].*)?", name))
    return next(found, None)


def _find(names: Sequence[str], patterns: Sequence[str]) -> int | None:
    words = ["" if name.endswith(":LABEL") else headers.word_of(name) for name in names]
    found = (i for each in patterns for i, word in enumerate(words) if re.fullmatch(each, word))
    return next(found, None)

"""Detect a misread table, with checks that need all of its rows."""

import logging
import re

import polars as pl

from subspan.kg.io import denials, headers, node_table
from subspan.kg.io.options import ReadReport
from subspan.kg.io.roles import OTHER_SHAPES, PARTS, Roles
from subspan.kg.io.triples import Reader, describe, place
from subspan.runtime.errors import InputError
from subspan.tables.numbers import FIGURES

_MIN_ROWS = 12  # with fewer, the columns are not checked
_SAMPLE = 200_000


def without_header(
    reader: Reader, rows: pl.DataFrame, everything: pl.DataFrame, report: ReadReport
) -> pl.DataFrame:
    """Handle a first row that shares no name with any other row, and so may be a header.

    In a list of pairs, the row is dropped. For triples this raises an error, because the order of
    the columns is then unknown too.
    """
    roles = reader.roles
    if reader.possible_header_line is None or roles is None or not rows.height:
        return rows
    head, relation, tail, *_ = rows.row(0)
    is_pairs = roles.relation is not None
    cells = [head, tail] if is_pairs else [head, relation, tail]
    if cells == ["0", "1", "2"]:  # among numbers, pandas' header cannot be told from a fact
        note = "0, 1, 2 is read as a fact. If it is a header, set `header=True`."
        report.say(place(reader.source, reader.possible_header_line), note)
    if not all(re.fullmatch(r"[:_#]?[^\W\d].{0,50}", cell) for cell in cells):
        return rows
    has_ends = (pl.col("head") == head) & (pl.col("tail") == tail)
    is_same = has_ends & (pl.col("relation") == relation)
    others = (rows if is_pairs else everything).filter(~is_same)
    has_its_name = pl.any_horizontal(pl.col("head", "tail").is_in([head, tail]))
    has_its_name |= (pl.col("relation") == relation) & (not is_pairs)
    if others.height < 4 or others.select(has_its_name.any()).item():
        return rows
    where = place(reader.source, reader.possible_header_line)
    shown = ", ".join(cells)
    if is_pairs and _is_outlier(cells, others):
        note = f"{shown} shares no name with any other row, and is taken for a header."
        report.say(where, f"{note} Set `header=False` if it is a fact.", logging.INFO)
        report.titles += rows.height - others.height - 1
        roles.names = [*cells, *roles.names[2:]]
        return others
    if is_pairs:
        report.say(where, f"{shown} is read as a fact. If it is a header, set `header=True`.")
    elif node_table.is_heading(head) and _is_wide(others):
        raise InputError(
            f"{where}: {shown} looks like the header of a table with one thing in each row. "
            f'Set `subject="{head}"` to read its other columns as relations, and '
            "`separate_ids=True` if each has its own ids. Set `header=False` if it is a fact."
        )
    elif 5 * others["relation"].is_unique().sum() <= others.height or _are_numbers(others):
        raise InputError(
            f"{where}: {shown} shares no name with any other row, so it may be a header or a "
            "title. Set `header=True` to skip it, or `header=False` if it is a fact. "
            f"{OTHER_SHAPES}"
        )
    return rows


def _is_wide(rows: pl.DataFrame) -> bool:
    """Say whether each row has a head of its own, and most have a relation of their own."""
    is_key = rows.height >= _MIN_ROWS and rows["head"].n_unique() == rows.height
    return is_key and 2 * rows["relation"].n_unique() > rows.height


def _are_numbers(rows: pl.DataFrame) -> bool:
    return bool(rows["relation"].head(_SAMPLE).cast(pl.String).str.contains(FIGURES).all())


def _is_outlier(pair: list[str], others: pl.DataFrame) -> bool:
    """Say whether this pair is unusual: few others are isolated, or none is spelled like it."""
    names = pl.concat([others["head"], others["tail"]])
    is_lone = names.is_unique()
    isolated = (is_lone[: others.height] & is_lone[others.height :]).sum()
    texts = others.head(_SAMPLE).select(pl.concat_str("head", "tail")).to_series()
    marks = r"\d", "[A-Z]", "[a-z]", "[:/]"
    is_unlike = any(texts.str.contains(m).all() and not re.search(m, "".join(pair)) for m in marks)
    return bool(is_unlike or 50 * isolated < others.height)


def warn_of_odd_columns(reader: Reader, rows: pl.DataFrame, report: ReadReport) -> None:
    """Warn if a column's values are unusual for its role, and name the option that fixes it."""
    roles = reader.roles
    if roles is None or rows.height < _MIN_ROWS or not roles.places("tail"):
        return
    sample = rows.gather_every(1 + rows.height // _SAMPLE)
    names = {part: sample[part].unique().cast(pl.String) for part in PARTS}
    if punctuation := _punctuation_warning(names):
        note: str | None = punctuation
    elif _has_literals(names) and not (reader.keeps_literals or reader.is_own):
        note = (
            "it holds RDF's labels or literals, which in a table are read as entities. Export it "
            "as N-Triples or as SPARQL results in JSON, or set `keep_literals=True`."
        )
    elif roles.relation is not None:
        note = _shared_ids_warning(roles, names)
    elif _is_marker(roles, names["relation"]):
        note = (
            "its relations look like labels of true and false. If they are, choose another "
            'relation with `columns`, or name one with `as_relation="NAME"`.'
        )
    elif roles.is_by_position or roles.is_relation_guessed or _are_fractions(names["relation"]):
        note = _measure_warning(roles, names) or _misplaced_relation_warning(roles, names)
    else:
        note = None
    if (
        (roles.is_by_position or roles.is_relation_guessed)
        and roles.relation is None
        and _is_wide(sample)
    ):
        advice = 'If it has one thing in each row, set `subject="COLUMN"`.'
        note = f"{note or 'most rows have a relation of their own.'} {advice}"
    if note:
        report.say(describe(reader.source), note)


def _punctuation_warning(names: dict[str, pl.Series]) -> str | None:
    """Detect rows such as `fact(a, r, b).` or `'a','r','b'`, whose marks are read as names."""
    head, tail = (names[end].head(_MIN_ROWS) for end in ("head", "tail"))
    for opening, closing in [(r"\([^)]*$", r"^[^(]*\)"), ("^'.*'$", "^'.*'$")]:
        if head.str.contains(opening).all() and tail.str.contains(closing).all():
            return (
                f"brackets or quotes are read as part of names, such as {head.min()!s}. "
                "Remove them, or write each row as ('a', 'r', 'b')."
            )
    return None


def _has_literals(names: dict[str, pl.Series]) -> bool:
    has_labels = names["relation"].str.contains("(rdf-schema#|rdfs:)label>?$").any()
    return bool(has_labels or names["tail"].str.contains(r'^".*"(@[a-z]{2}|\^\^)').any())


def _is_marker(roles: Roles, relations: pl.Series) -> bool:
    (column,) = roles.places("relation")
    role = headers.marker_role(roles.names[column])
    return role is not None and denials.fits(relations, "truth", is_named=False)


def _measure_warning(roles: Roles, names: dict[str, pl.Series]) -> str | None:
    """Detect weights or dates. Integers are normal ids, unless only one column has them."""
    are_figures = {part: names[part].str.contains(FIGURES).all() for part in PARTS}
    for part in reversed(PARTS):
        is_alone = sum(are_figures.values()) == 1 and (part == "tail" or roles.is_relation_guessed)
        (column,) = roles.places(part)
        is_named = headers.is_measure(roles.names[column])
        if are_figures[part] and (is_alone or is_named or _are_fractions(names[part])):
            others = ",".join(str(p + 1) for p in roles.places(*PARTS) if p != column)
            return (
                f"column {column + 1} looks like a weight or a date, but each of its values is "
                f'read as a {part}. If the rows are pairs, set `columns="{others}"` and '
                '`as_relation="NAME"`, which leaves that column out.'
            )
    return None


def _are_fractions(names: pl.Series) -> bool:
    return bool(names.str.contains(FIGURES).all() and names.str.contains(r"\d[-.,/:]\d").any())


def _misplaced_relation_warning(roles: Roles, names: dict[str, pl.Series]) -> str | None:
    """Detect a relation in the head or tail column. Relations are far fewer than entities."""
    relations = names["relation"]
    end, other = sorted(("tail", "head"), key=lambda part: len(names[part]))
    few = names[end]
    is_apart = not few.is_in(names[other].implode()).any()
    are_entities = 2 * relations.is_in(names[other].implode()).sum() > len(relations)
    are_ids = few.str.contains(r"^\d+$").all()  # relation 1 need not be entity 1
    is_fewer = 2 * len(few) < len(relations) or (are_entities and len(few) < len(relations))
    if is_fewer and (is_apart or are_ids):
        (column,) = roles.places(end)
        first, second = (p + 1 for p in roles.places(*PARTS) if p != column)
        return (
            f"read as head, relation and tail, it has {len(relations):,} relations. Column "
            f"{column + 1} has only {len(few):,} value(s). If that is the relation, set "
            f'`columns="{first},{column + 1},{second}"`.'
        )
    return None


def _shared_ids_warning(roles: Roles, names: dict[str, pl.Series]) -> str | None:
    """Detect ids that collide, as when `user` and `item` each count from 1."""
    titles = [roles.names[p] for p in roles.places("head", "tail")]
    stems = {re.sub(r"\d|[ab]$", "", headers.word_of(title)) for title in titles}
    shared = names["head"].filter(names["head"].is_in(names["tail"].implode()))
    are_numbers = len(shared) and shared.str.contains(r"^\d+$").all()
    if len(stems) < 2 or headers.find_ends(titles) or not are_numbers:
        return None
    return (
        f"{titles[0]} {shared.min()!s} and {titles[1]} {shared.min()!s} are read as one entity. "
        "If each column has its own ids, set `separate_ids=True`."
    )

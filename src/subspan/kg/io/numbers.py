"""Numbers as rows of a list: the `relation` is an attribute, and the `tail` is a number as text."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from subspan.kg.graph.facts import Flags
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.names import Names, plain
from subspan.kg.io.literals import as_date, quantities
from subspan.runtime.errors import InputError

CELL = ["id", "attribute"]
"""The columns that identify a number in `Attributes.numbers`."""


def as_text(value: float, is_date: bool) -> str:
    """Return a number as the lists write it."""
    if is_date:
        return as_date(value)
    return str(int(value)) if value.is_integer() else repr(value)


def attribute_names(graph: Graph) -> Names:
    """Return the names of a graph's number attributes."""
    names = graph.attributes.numbers["attribute"].unique().sort()
    return Names("attribute", names, graph.attributes.labels)


def relations_named(graph: Graph, words: Sequence[str]) -> set[str]:
    """Return the relations and number attributes that some names or labels mean."""
    attributes = attribute_names(graph)
    kinds = (
        attributes if attributes.look_up([word])[0] >= 0 else graph.relations for word in words
    )
    return {names[names.id(word)] for names, word in zip(kinds, words, strict=True)}


def are_numbers(graph: Graph, rows: pl.DataFrame) -> Flags:
    """Say of each row whether it states a number. A row that can be a fact is one."""
    relations = rows["relation"].fill_null("")
    words = relations.unique()
    attributes = words.filter(attribute_names(graph).look_up(words) >= 0)
    also_relations = attributes.filter(graph.relations.look_up(attributes) >= 0)
    is_number: Flags = relations.is_in(attributes.implode()).to_numpy(writable=True)
    is_both = relations.is_in(also_relations.implode()).to_numpy()
    is_number[is_both] = graph.entities.look_up(rows["tail"].fill_null("").filter(is_both)) < 0
    return is_number


def parsed(graph: Graph, rows: pl.DataFrame) -> pl.DataFrame:
    """Return rows that state numbers, with one spelling for each `head`, `relation` and `tail`.

    The columns of `Attributes.numbers` are added, and `is_date`. `value` is null for a bad number.
    """
    rows = rows.with_columns(
        head=names_of(graph.entities, rows["head"]),
        relation=names_of(attribute_names(graph), rows["relation"]),
        value=quantities(pl.col("tail")),
        is_date=pl.col("tail").str.contains(r"\d[-/:]\d|\p{Letter}{3}"),
    )
    rows = rows.with_columns(pl.when(pl.col("value").is_finite()).then("value"))
    tails = [
        tail if value is None else as_text(value, is_date)
        for tail, value, is_date in rows.select("tail", "value", "is_date").iter_rows()
    ]
    return rows.with_columns(
        tail=pl.Series(tails, dtype=pl.String), id=plain(pl.col("head")), attribute="relation"
    )


def checked(graph: Graph, rows: pl.DataFrame) -> pl.DataFrame:
    """Return the `head`, `relation` and `tail` that `parsed` gives, and refuse a bad row."""
    rows = parsed(graph, rows)
    for relation, tail in rows.filter(pl.col("value").is_null())["relation", "tail"].iter_rows():
        raise InputError(
            f"{relation} holds numbers, and {tail!r} is none. "
            "Write a number such as 12.5, or a date such as 2020-12-31."
        )
    unknown = rows.filter(graph.entities.ids(rows["head"]) < 0)
    for head in unknown.join(graph.attributes.numbers, on="id", how="anti")["head"]:
        raise InputError(graph.entities.unknown(head))
    return rows.select("head", "relation", "tail")


def held_by(numbers: pl.DataFrame, rows: pl.DataFrame) -> pl.Series:
    """Return what a table of numbers has in the cell of each `parsed` row, as text or null."""
    cells = rows.select(*CELL, "is_date").join(numbers, on=CELL, how="left", maintain_order="left")
    texts = [
        None if value is None else as_text(value, is_date)
        for value, is_date in cells.select("value", "is_date").iter_rows()
    ]
    return pl.Series(texts, dtype=pl.String)


def are_held(graph: Graph, rows: pl.DataFrame) -> Flags:
    """Say of each `parsed` row whether the graph has that number."""
    return held_by(graph.attributes.numbers, rows).eq_missing(rows["tail"]).to_numpy()


def names_of(names: Names, words: pl.Series) -> pl.Series:
    """Resolve labels and aliases. An unknown word stays as it is."""
    ids = names.look_up(words)
    known = np.flatnonzero(ids >= 0)
    return words.clone().scatter(known, names.of(ids[known]))

"""Find an entity by a part of its name, and say what is known of it."""

from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from subspan.kg.graph.attributes import Attributes
from subspan.kg.graph.facts import Ids
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.names import plain
from subspan.kg.io.literals import are_dates, as_date
from subspan.kg.queries.export import nearest
from subspan.kg.run import Run

MAX_FACTS = 200
_SIMILAR = 10
# Unicode does not split these into a letter and an accent.
_PLAIN_LETTERS = dict(zip("łøđðħŧı", "loddhti", strict=True))
_PLAIN_LETTERS |= {"ß": "ss", "æ": "ae", "œ": "oe", "þ": "th"}


class Entities:
    """A run's entities."""

    def __init__(self, trained: Run) -> None:
        self._trained = trained
        self._graph = trained.graph

    @cached_property
    def _table(self) -> pl.DataFrame:
        """A row for each entity, and then for each alias."""
        graph = self._graph
        names = graph.entities
        everyone = np.arange(len(names))
        table = pl.DataFrame(
            {
                "name": names.of(everyone),
                "label": names.labels_of(everyone),
                "facts": graph.degrees(graph.facts),
            }
        )
        aliases = table[np.array(list(names.aliases.values()), np.int64)].with_columns(
            alias_name=pl.Series(list(names.aliases), dtype=pl.String),
            alias=pl.Series(names.labels_by_name(names.aliases), dtype=pl.String),
        )
        return pl.concat([table[names.used], aliases], how="diagonal").with_columns(
            folded_name=_folded(pl.coalesce("alias_name", "name")),
            folded_label=_folded(pl.coalesce("alias", "label")),
        )

    def search(self, part: str, top: int) -> list[dict[str, Any]]:
        """Return the matches: whole ones first, then beginnings, each by the number of facts."""
        part = pl.select(_folded(pl.lit(part.strip()))).item()
        folded = pl.col("folded_name", "folded_label")
        found = self._table.filter(pl.any_horizontal(folded.str.contains(part, literal=True)))
        merits = pl.any_horizontal(folded == part), pl.any_horizontal(folded.str.starts_with(part))
        ranked = found.sort(*merits, "facts", descending=True, maintain_order=True)
        best = ranked.filter(pl.col("name").is_first_distinct()).head(top)
        return best.select("name", "label", "alias", "facts").to_dicts()

    def describe(self, word: str, offset: int = 0) -> dict[str, Any]:
        """Return an entity's attributes, a page of its facts, and the entities most like it.

        Accepted facts are among its facts, and rejected ones are not.
        """
        graph = self._trained.reviewed().graph
        entity = graph.entities.id(word)
        name = graph.entities[entity]
        relations, neighbours = _neighbours(graph, entity)
        # Every relation shows some facts, however many another has.
        turn = np.arange(len(relations)) - relations.searchsorted(relations)
        shown = np.sort(np.argsort(turn, kind="stable")[offset : offset + MAX_FACTS])
        facts = graph.facts_of(entity, relations[shown], neighbours[shown]).forward()
        return description(graph, entity) | {
            "facts": graph.labelled(facts).to_dicts(),
            "similar": nearest(self._trained, name, top=_SIMILAR).to_dicts(),
        }


def description(graph: Graph, entity: int) -> dict[str, Any]:
    """Return an entity's names and attributes, and the number of its facts."""
    name = graph.entities[entity]
    declared = graph.declared
    types = declared.types[declared.starts[entity] : declared.starts[entity + 1]]
    is_its = pl.col("id") == plain(pl.lit(name))
    numbers = dict(graph.attributes.numbers.filter(is_its).drop("id").iter_rows())
    aliases = [alias for alias, kept in graph.entities.aliases.items() if kept == entity]
    labelled = zip(aliases, graph.entities.labels_by_name(aliases), strict=True)
    relations, _ = _neighbours(graph, entity)
    return {
        "name": name,
        "label": graph.entities.label(entity),
        "aliases": [{"name": alias, "label": label} for alias, label in labelled],
        "types": declared.names.labels_of(types).to_list(),
        "text": next(iter(graph.attributes.text.filter(is_its)["value"]), None),
        "numbers": numbers,
        "values": [_readable(graph.attributes, *each) for each in numbers.items()],
        "fact_count": len(relations),
    }


def _neighbours(graph: Graph, entity: int) -> tuple[Ids, Ids]:
    """Like `FactIndex.neighbours`, but a fact from the entity to itself counts once."""
    relations, neighbours = graph.known.neighbours(entity)
    is_repeat = (neighbours == entity) & (relations >= len(graph.relations))
    return relations[~is_repeat], neighbours[~is_repeat]


def _readable(attributes: Attributes, attribute: str, value: float) -> dict[str, str]:
    """Return an attribute's label, and its value as text. Only the number itself is stored."""
    labels = attributes.labels.filter(pl.col("id") == plain(pl.lit(attribute)))["value"]
    is_date = are_dates(attributes.numbers.filter(attribute=attribute)["value"])
    text = as_date(value) if is_date else np.format_float_positional(value, trim="-")
    return {"attribute": attribute, "label": next(iter(labels), attribute), "text": text}


def _folded(text: pl.Expr) -> pl.Expr:
    """Take out case and accents, and read an underscore as a blank."""
    bare = text.str.normalize("NFKD").str.replace_all(r"[\u0300-\u036f]", "")
    return bare.str.to_lowercase().str.replace_many(_PLAIN_LETTERS | {"_": " "})

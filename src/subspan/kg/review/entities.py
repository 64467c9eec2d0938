"""Find an entity by a part of its name, and say what is known of it."""

from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from subspan.kg.graph.names import plain
from subspan.kg.queries.export import nearest
from subspan.kg.run import Run

MAX_FACTS = 200
_SIMILAR = 10


class Entities:
    """A run's entities."""

    def __init__(self, trained: Run) -> None:
        self._trained = trained
        self._graph = trained.graph

    @cached_property
    def _table(self) -> pl.DataFrame:
        graph = self._graph
        everyone = np.arange(len(graph.entities))
        table = pl.DataFrame(
            {
                "name": graph.entities.of(everyone),
                "label": graph.entities.labels_of(everyone),
                "facts": graph.degrees(graph.facts),
            }
        )
        return table.with_columns(_folded(pl.col("name", "label")).name.prefix("folded_"))

    def search(self, part: str, top: int) -> list[dict[str, Any]]:
        """Return the matches: whole ones first, then beginnings, each by the number of facts."""
        part = pl.select(_folded(pl.lit(part.strip()))).item()
        folded = pl.col("folded_name", "folded_label")
        found = self._table.filter(pl.any_horizontal(folded.str.contains(part, literal=True)))
        merits = pl.any_horizontal(folded == part), pl.any_horizontal(folded.str.starts_with(part))
        best = found.sort(*merits, "facts", descending=True, maintain_order=True).head(top)
        return best.select("name", "label", "facts").to_dicts()

    def describe(self, word: str) -> dict[str, Any]:
        """Return an entity's attributes, its facts, and the entities most like it."""
        graph = self._graph
        entity = graph.entities.id(word)
        name = graph.entities[entity]
        relations, neighbours = graph.known.neighbours(entity)
        # Every relation shows some facts, however many another has.
        turn = np.arange(len(relations)) - relations.searchsorted(relations)
        shown = np.sort(np.argsort(turn, kind="stable")[:MAX_FACTS])
        facts = graph.facts_of(entity, relations[shown], neighbours[shown]).forward()
        declared = graph.declared
        types = declared.types[declared.starts[entity] : declared.starts[entity + 1]]
        is_its = pl.col("id") == plain(pl.lit(name))
        return {
            "name": name,
            "label": graph.entities.label(entity),
            "types": declared.names.labels_of(types).to_list(),
            "text": next(iter(graph.attributes.text.filter(is_its)["value"]), None),
            "numbers": dict(graph.attributes.numbers.filter(is_its).drop("id").iter_rows()),
            "fact_count": len(relations) - int((neighbours == entity).sum()) // 2,
            "facts": graph.labelled(facts).unique(maintain_order=True).to_dicts(),
            "similar": nearest(self._trained, name, top=_SIMILAR).to_dicts(),
        }


def _folded(text: pl.Expr) -> pl.Expr:
    """Take out case and accents, and read an underscore as a blank."""
    bare = text.str.normalize("NFKD").str.replace_all(r"[\u0300-\u036f]", "")
    return bare.str.to_lowercase().str.replace_all("_", " ", literal=True)

"""The entity types that the data declares, such as Drug or Person."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from subspan.kg.graph.attributes import Attributes
from subspan.kg.graph.facts import Facts, Flags, Ids, distinct, spans
from subspan.kg.graph.names import Names, plain
from subspan.kg.graph.types import PLAUSIBLE

_ENRICHED = 1.5  # how much more common a type must be among answers than among all entities


class Declared:
    """Each entity's types, from its attributes and from the `rdf:type` facts in `typing`."""

    def __init__(self, entities: Names, attributes: Attributes, typing: Facts) -> None:
        pairs = pl.DataFrame(schema={"place": pl.Int64, "value": pl.String})
        if attributes.types.height:
            pairs = entities.matched(attributes.types).drop("id")
        if typing:
            heads, _, tails = typing.ids()
            stated = pl.DataFrame({"place": heads, "value": entities.of(tails)})
            pairs = pl.concat([pairs, stated.with_columns(plain(pl.col("value")))]).unique()
        pairs = pairs.sort("place", pl.len().over("value"), "value")
        names = pairs["value"].unique().sort()
        # A type without a label uses the last part of its IRI or CURIE.
        short = pl.DataFrame({"id": names, "value": names.str.extract(r"([^#/:]+)$")}).drop_nulls()
        labels = pl.concat([short, attributes.labels]) if len(names) else None
        self.names = Names("type", names.to_list(), labels)
        self.entities: Ids = pairs["place"].to_numpy()
        """Sorted, with one row for each entity and type. An entity's rarest type comes first."""
        self.types: Ids = names.search_sorted(pairs["value"]).to_numpy().astype(np.int64)
        self.starts = self.entities.searchsorted(np.arange(len(entities) + 1))
        self.sizes = np.bincount(self.types, minlength=len(names))
        self.is_typed: Flags = np.diff(self.starts) > 0

    def __bool__(self) -> bool:
        return len(self.types) > 0

    def members(self, types: Ids) -> Ids:
        """Return the entities that have any of these types, sorted."""
        return distinct(self.entities[np.isin(self.types, types)])

    def shares(self, answers: Ids) -> NDArray[np.float32]:
        """Return for each type the share of its members in `answers`, or 0 if it does not fit.

        A type fits if it is the rarest type of some answer, or is overrepresented among the
        answers. So a type that nearly every entity has, such as Thing, does not fit. Nor does a
        type with only a few stray answers: under 2% of both its members and the answers.
        """
        answers = answers[self.is_typed[answers]]
        _, places = spans(self.starts[answers], self.starts[answers + 1])
        counts = np.bincount(self.types[places], minlength=len(self.sizes))
        fits = counts * self.is_typed.sum() > _ENRICHED * self.sizes * len(answers)
        fits[self.types[self.starts[answers]]] = True
        fits &= counts >= PLAUSIBLE * np.minimum(self.sizes, len(answers))
        shares = (counts / (self.sizes + 1)).clip(PLAUSIBLE) * fits
        return np.asarray(shares, np.float32)

    def affinity(self, answers: Ids) -> NDArray[np.float32]:
        """Return for each entity the largest of its types' `shares`."""
        best = np.zeros(len(self.is_typed), np.float32)
        np.maximum.at(best, self.entities, self.shares(answers)[self.types])
        return best

"""When each fact was added to a graph."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from subspan.kg.graph.facts import FactIndex, Facts, Numbers, locate

UNDATED = -np.inf
"""The date of a fact that has none, which makes it the oldest."""


class Dates(NamedTuple):
    """Facts, and the date of each in seconds since 1970."""

    facts: FactIndex
    seconds: Numbers

    @classmethod
    def earliest(cls, parts: Sequence[tuple[Facts, Numbers]]) -> Self:
        """Join lists of facts and their dates. A repeated fact keeps its earliest date."""
        facts = Facts.join(facts for facts, _ in parts)
        index = facts.index()
        places, _ = locate(facts.to_array(), index.to_array())
        seconds = np.full(len(index), np.inf)
        np.minimum.at(seconds, places, np.concatenate([dates for _, dates in parts]))
        return cls(index, seconds)

    def of(self, facts: Facts) -> Numbers:
        """Return the date of each of some facts, which must not be inverses."""
        places, is_dated = locate(facts.to_array(), self.facts.to_array())
        seconds = np.full(len(facts), UNDATED)
        seconds[is_dated] = self.seconds[places[is_dated]]
        return seconds

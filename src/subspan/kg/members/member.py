"""What a blend knows of one kind of attribute."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from subspan.compiled.rows import Floats
from subspan.kg.graph.adjacency import Adjacency
from subspan.kg.graph.facts import Flags, Ids
from subspan.kg.graph.graph import Graph


class Testimony(NamedTuple):
    """What a witness says of one block of queries."""

    candidates: Ids
    """Those that it was given, and then its own. An empty place holds −1."""
    describe: Callable[[Ids], Floats]
    """From the final candidates to their features [query, candidate, feature].

    The first feature is a rough chance of being the answer, and the next `Witness.paired` depend
    on the head and the candidate together.
    """


class Witness(ABC):
    """Proposes and describes candidates by one kind of attribute, and a graph's training facts.

    A stored weigher knows the features by their places and their scales, so these must not change.
    """

    paired: int

    def __init__(self, graph: Graph, adjacency: Adjacency) -> None:
        self.graph = graph
        self.adjacency = adjacency

    @abstractmethod
    def testify(self, heads: Ids, relation: int, given: Ids, may_propose: Flags) -> Testimony:
        """Add candidates to those `given`, from among the entities that it `may_propose`."""

    @abstractmethod
    def reason(self, head: int, relation: int, tail: int) -> str | None:
        """Say in a line what speaks for a fact, if anything clearly does."""

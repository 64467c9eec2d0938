"""Rules, and what was counted of them.

A rule says that a path of certain relations from X to Y, its body, makes a fact r(X, Y) likely. A
body is stored as one number, whose digits in base 2R + 1 are its steps plus one. A step is one of
the R relations or of their inverses.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subspan.compiled.rows import Floats
from subspan.kg.graph.facts import Ids, distinct
from subspan.kg.graph.names import Names

MAX_STEPS = 8
BAND_EDGES = np.append(0.5 / 3 ** np.arange(7), 0).astype(np.float32)
"""A walk reaches a candidate with some probability, whose band is the number of edges above it."""
Counts = NDArray[np.int32]
"""[rule, band]."""


class Trie(NamedTuple):
    """One relation's bodies and their beginnings, in depth-first order.

    So each body is the latest shorter one, and one more step.
    """

    steps: Ids  # the last of each body
    lengths: Ids


class Weighted(NamedTuple):
    """One relation's rules, ready to be applied."""

    trie: Trie
    confidence: Floats  # [rule, band]; zero for a body that is only the beginning of others


@dataclass(frozen=True)
class Rules:
    """The rules of each relation and then of each inverse, end to end. A run folder stores them."""

    starts: Ids
    """Where each relation's rules begin."""
    bodies: Ids
    hits: Counts
    """How often a rule reached the answer that had been taken out of the graph."""
    tries: Counts
    """How many candidates it reached in all, apart from the query's other answers."""
    floor: float

    @property
    def relations(self) -> int:
        """The number of relations, inverses included."""
        return len(self.starts) - 1

    def is_sound(self, relations: int) -> bool:
        """Say whether stored rules fit a graph with that many relations, as kernels will trust."""
        lengths = trie_of(self.bodies, self.relations).lengths
        return bool(
            self.relations == 2 * relations
            and self.hits.shape == self.tries.shape == (len(self.bodies), len(BAND_EDGES))
            and ((lengths >= 1) & (lengths <= MAX_STEPS)).all()
        )

    def span(self, relation: int) -> slice:
        """Return the places of a relation's rules."""
        return slice(self.starts[relation], self.starts[relation + 1])

    @cached_property
    def support(self) -> Ids:
        """Each rule's hits."""
        support: Ids = self.hits.sum(1)
        return support

    def weighted(self, relation: int, least: float = 0) -> Weighted:
        """Return a relation's rules, or those whose confidence reaches `least` in some band."""
        span = self.span(relation)
        confidence = smoothed(self.hits[span], self.tries[span])
        bodies = self.bodies[span]
        if least:
            wanted = with_beginnings(bodies[confidence.max(1) >= least], self.relations)
            is_kept = np.isin(bodies, wanted)
            bodies = bodies[is_kept]
            confidence = confidence[is_kept]
        return Weighted(trie_of(bodies, self.relations), confidence)

    def steps(self, rule: int) -> list[int]:
        """Return the relations along a rule's body."""
        steps = []
        body = int(self.bodies[rule])
        while body:
            body, digit = divmod(body, self.relations + 1)
            steps.append(digit - 1)
        return steps[::-1]

    def text(self, rule: int, relation: int, names: Names) -> str:
        """Write a rule of that relation as a clause, such as `r(X, Y) <= s(X, A), t(Y, A)`."""
        steps = self.steps(rule)
        if relation >= len(names):  # then the walk goes from the fact's tail to its head
            steps = [(step + len(names)) % self.relations for step in reversed(steps)]
        variables = ["X", *"ABCDEFG"[: len(steps) - 1], "Y"]
        atoms = []
        for step, start, end in zip(steps, variables, variables[1:], strict=False):
            pair = f"{start}, {end}" if step < len(names) else f"{end}, {start}"
            atoms.append(f"{names.label(step % len(names))}({pair})")
        return f"{names.label(relation % len(names))}(X, Y) <= {', '.join(atoms)}"


def smoothed(hits: Counts, tries: Counts) -> Floats:
    """Return each band's confidence, drawn towards its rule's and slightly towards zero."""
    overall = hits.sum(1, keepdims=True) / (tries.sum(1, keepdims=True) + 5)
    confidence: Floats = ((hits + 10 * overall) / (tries + 13)).astype(np.float32)
    return confidence


@cache
def longest_body(relations: int) -> int:
    """Return the most steps that fit in one number. `relations` counts the inverses too."""
    return max(steps for steps in range(1, 64) if (relations + 1) ** steps < 2**63)


def with_beginnings(bodies: Ids, relations: int) -> Ids:
    """Return these bodies and all their beginnings, in depth-first order."""
    powers = _powers(relations)
    bodies = distinct(bodies[:, None] // powers)
    bodies = bodies[bodies > 0]
    # With zeros on the right, numbers sort as words do.
    padded = bodies * powers[len(powers) - powers.searchsorted(bodies, "right")]
    ordered: Ids = bodies[np.argsort(padded)]
    return ordered


def trie_of(bodies: Ids, relations: int) -> Trie:
    """Return what `with_beginnings` gave, as kernels take it."""
    return Trie(bodies % (relations + 1) - 1, _powers(relations).searchsorted(bodies, "right"))


@cache
def _powers(relations: int) -> Ids:
    return (relations + 1) ** np.arange(longest_body(relations))

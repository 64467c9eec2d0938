"""Decisions on suggested facts, as the examples that correct a model's probabilities."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from subspan.kg.calibration.reviewer import Correction, Families
from subspan.kg.graph.attributes import Attributes
from subspan.kg.graph.facts import FactIndex, Facts, Flags, Ids, Numbers, locate
from subspan.kg.graph.graph import Graph
from subspan.kg.io.decided import Decided, facts_among, ids_in, numbers_among
from subspan.kg.io.decisions import ACCEPT
from subspan.kg.io.numbers import CELL
from subspan.runs.folder import RunFolder
from subspan.runs.storage import load_state, save_state

Corrector = Callable[[Facts, Numbers], Numbers]


class Described(NamedTuple):
    """Facts as they were suggested: their logits and families before any decision."""

    facts: FactIndex
    logits: Numbers
    families: Ids

    def joined(self, facts: Facts, logits: Numbers, families: Ids) -> "Described":
        """Return these facts and some others, which must be distinct and new."""
        both = self.facts + facts
        order = both.order()
        logits = np.append(self.logits, logits)[order]
        return Described(both.index(), logits, np.hstack([self.families, families])[:, order])

    def rows_of(self, facts: Facts) -> tuple[Ids, Flags]:
        """Return each fact's place, and whether it is there."""
        return locate(facts.to_array(), self.facts.to_array())


class Examples(NamedTuple):
    """The decisions that teach, the earliest first."""

    facts: Facts
    logits: Numbers
    families: Ids
    is_accepted: Flags
    weights: Numbers
    """1 for a fact that was decided singly. The facts of a group share a weight of 1."""


class Feedback:
    """Turns one run's decisions into examples. It remembers what its model said of each fact."""

    def __init__(
        self, folder: RunFolder, graph: Graph, logits_of: Callable[[Facts], Numbers]
    ) -> None:
        """`logits_of` assesses facts with no decision among the evidence."""
        self._folder = folder
        self._graph = graph
        self._logits_of = logits_of
        self._described: Described | None = None

    @cached_property
    def families(self) -> Families:
        """Those of the run's graph."""
        return Families(self._graph)

    @cached_property
    def _passed_on(self) -> dict[str, Any]:
        path = self._folder.suggested
        return load_state(path, "numpy") if path.exists() else {}

    @cached_property
    def _inherited(self) -> Described:
        """The facts that were decided before an update, which the model can no longer assess."""
        none = self._graph.train.sample(0)
        described = Described(none, np.empty(0), self.families.of(none))
        state = self._passed_on
        if "facts" not in state:
            return described
        return described.joined(
            self._graph.facts_of(*state["facts"]), state["logits"], state["families"]
        )

    def describe(self, facts: Facts, logits: Numbers | None = None) -> Described:
        """Return a description with these distinct facts. Given `logits`, none is assessed."""
        described = self._described or self._inherited
        is_new = ~described.facts.holds(facts)
        if is_new.any():
            new = facts[is_new]
            logits = self._logits_of(new) if logits is None else logits[is_new]
            described = self._described = described.joined(new, logits, self.families.of(new))
        return described

    def examples(self, decisions: pl.DataFrame, ids: Ids) -> Examples:
        """Return the decisions on facts that the graph lacked. Those of an audit teach nothing."""
        graph = self._graph
        is_named = ids.min(0, initial=0) >= 0
        facts = graph.facts_of(*ids[:, is_named])
        is_settled = graph.known.holds(facts) | graph.denied.holds(facts)
        teaches = ~is_settled | self._inherited.facts.holds(facts)
        facts = facts[teaches]
        decisions = decisions.filter(is_named).filter(teaches)
        described = self.describe(facts)
        rows, _ = described.rows_of(facts)
        size = pl.when(pl.col("group").is_null()).then(1).otherwise(pl.len().over("group"))
        weights = decisions.select(1 / size).to_series().to_numpy()
        is_accepted = (decisions["decision"] == ACCEPT).to_numpy()
        return Examples(
            facts, described.logits[rows], described.families[:, rows], is_accepted, weights
        )

    def corrector(self, examples: Examples) -> Corrector | None:
        """Return the function that corrects facts' logits, if there is anything to learn from."""
        if not examples.facts:
            return None
        # In the order of the facts, so that the order of the decisions changes no bit.
        order = examples.facts.order()
        _, logits, families, is_accepted, weights = examples
        correction = Correction.fit(
            families[:, order], logits[order], is_accepted[order], weights[order]
        )

        def correct(facts: Facts, logits: Numbers) -> Numbers:
            return correction.applied_to(self._families_of(facts), logits)

        return correct

    def _families_of(self, facts: Facts) -> Ids:
        described = self._described
        if described and facts.entities == described.facts.entities:
            rows, is_there = described.rows_of(facts)
            if is_there.all():
                return described.families[:, rows]
        return self.families.of(facts)

    def original_facts(self, decisions: pl.DataFrame) -> FactIndex:
        """Return the graph's facts as they were before any update took decisions in."""
        graph = self._graph
        decisions = facts_among(decisions, graph)
        rejected = Decided.of(decisions, ids_in(graph, decisions), graph).rejected
        retracted = rejected.select(graph.denied.holds(rejected))
        return graph.facts.union(retracted).without(self._inherited.facts)

    def original_numbers(self) -> pl.DataFrame:
        """The same for its numbers. The `value` is null in a cell that an update has filled."""
        both = [Attributes.from_state(self._passed_on).numbers, self._graph.attributes.numbers]
        return pl.concat(both).unique(CELL, keep="first", maintain_order=True)

    def pass_on(self, decisions: pl.DataFrame, updated: RunFolder) -> None:
        """Store the decided facts and numbers as they were, in an updated run with the same ids."""
        cells = numbers_among(decisions, self._graph).select(CELL).unique().sort(CELL)
        numbers = cells.join(self.original_numbers(), on=CELL, how="left", maintain_order="left")
        state: dict[str, Any] = Attributes(numbers=numbers).to_state()
        decisions = facts_among(decisions, self._graph)
        facts, logits, families, *_ = self.examples(decisions, ids_in(self._graph, decisions))
        if facts:
            state |= {"facts": np.array(facts.ids()), "logits": logits, "families": families}
        if state:
            save_state(updated.suggested, state, "numpy")

"""A graph's duplicates, as the matcher scores them and a reviewer's decisions correct them."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from subspan.cluster.group import ALONE, Group
from subspan.kg.calibration.logistic import sigmoid
from subspan.kg.calibration.reviewer import Correction
from subspan.kg.graph.facts import Facts, Flags, Ids, Numbers, distinct, locate
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.same import SAME_AS, is_different_from, is_same_as
from subspan.kg.io.decided import pairs_among
from subspan.kg.io.decisions import ACCEPT
from subspan.kg.matching.blocking import packed
from subspan.kg.matching.differences import Difference
from subspan.kg.matching.groups import LEAST, Clustering, Links, clustered
from subspan.kg.matching.matcher import Matches, match
from subspan.kg.matching.names import Spellings, spellings_of
from subspan.kg.matching.reasons import reasons
from subspan.kg.matching.twins import Twins
from subspan.runtime.progress import OnProgress

_TAUGHT_FIELDS = 8  # the most that decisions correct
_DEVIATION = 0.3  # of the prior on each correction


class DecidedPairs(NamedTuple):
    """The decisions on pairs, in the order of their `packed` keys."""

    keys: Ids
    is_accepted: Flags
    weights: Numbers
    """1 for a pair that was decided singly. The pairs of a group share a weight of 1."""

    @classmethod
    def of(cls, standing: pl.DataFrame, graph: Graph) -> "DecidedPairs":
        """Take the decisions that stand. A pair that is already merged is left out."""
        rows = pairs_among(standing)
        one, other = (graph.entities.ids(rows[part]) for part in ("head", "tail"))
        size = pl.when(pl.col("group").is_null()).then(1).otherwise(pl.len().over("group"))
        rows = rows.with_columns(key=packed(one, other, len(graph.entities)), weight=1 / size)
        rows = rows.filter((one != other) & (np.minimum(one, other) >= 0))
        rows = rows.unique("key", keep="last").sort("key")
        is_accepted = rows["decision"] == ACCEPT
        return cls(rows["key"].to_numpy(), is_accepted.to_numpy(), rows["weight"].to_numpy())


UNDECIDED = DecidedPairs(np.empty(0, np.int64), np.empty(0, np.bool_), np.empty(0))


class Finder:
    """Scores a graph's pairs once, and then groups and lists them under any decisions.

    `sources` has for each entity a bit for each source without duplicates that has it. With a
    `group`, the first question is a collective call.
    """

    def __init__(self, graph: Graph, sources: Ids | None = None, group: Group = ALONE) -> None:
        self._graph = graph
        self._group = group
        self._count = len(graph.entities)
        self._sources = np.zeros(self._count, np.int64) if sources is None else sources
        self._matches: Matches | None = None

    @cached_property
    def _spellings(self) -> Spellings:
        return spellings_of(self._graph)

    @property
    def has_names(self) -> bool:
        """Whether any entity has more than an id. Structure alone finds too few duplicates."""
        return not self._spellings.is_opaque.all()

    @cached_property
    def _stated(self) -> Ids:
        """The pairs that the graph's own facts state."""
        return np.setdiff1d(self._pairs_in(self._graph.facts, is_same_as), self._denied)

    @cached_property
    def _denied(self) -> Ids:
        """The pairs that the graph's own facts deny."""
        graph = self._graph
        different = self._pairs_in(graph.facts, is_different_from)
        if not graph.false:
            return different
        return np.union1d(different, self._pairs_in(graph.false, is_same_as))

    def _pairs_in(self, facts: Facts, is_wanted: Callable[[str], bool]) -> Ids:
        relations = [number for number, name in enumerate(self._graph.relations) if is_wanted(name)]
        heads, _, tails = facts[np.isin(facts.relation, relations)].ids()
        return distinct(packed(heads, tails, self._count)[heads != tails])

    def _grouping(self, decided: DecidedPairs, on_progress: OnProgress | None) -> Clustering:
        if self._matches is None and self.has_names:
            arguments = self._graph, self._spellings, self._stated, self._denied, self._sources
            self._matches = match(*arguments, on_progress, self._group)  # sync
        if not len(decided.keys):
            return self._undecided
        links = Links.none()
        if self._matches:
            links = _corrected(self._matches, self._undecided, decided)
        accepted, rejected = decided.keys[decided.is_accepted], decided.keys[~decided.is_accepted]
        same = np.union1d(np.setdiff1d(self._stated, rejected), accepted)
        return clustered(links, self._sources, same, np.union1d(self._denied, rejected))

    @cached_property
    def _undecided(self) -> Clustering:
        links = self._matches.links if self._matches else Links.none()
        return clustered(links, self._sources, self._stated, self._denied)

    def twins(self, decided: DecidedPairs, on_progress: OnProgress | None) -> Twins:
        """Return the likely duplicates, and the less likely ones that differ only in spelling."""
        groups = self._grouping(decided, on_progress).groups
        entities = np.flatnonzero(groups != np.arange(self._count))
        pairs = np.empty((2, 0), np.int64)
        if matches := self._matches:
            left, right, logits, _ = matches.links
            is_close = (matches.difference <= Difference.FEW_ADDED) & (logits >= LEAST)
            settled = np.append(decided.keys, self._denied)
            is_close &= ~np.isin(packed(left, right, self._count), settled)
            pairs = groups[np.array([left, right])[:, is_close & (groups[left] != groups[right])]]
        spelled, spelled_like = np.unique(np.hstack([pairs, pairs[::-1]]), axis=1)
        return Twins(entities, groups[entities], spelled, spelled_like)

    def listed(
        self, decided: DecidedPairs, top: int, least: float, on_progress: OnProgress | None
    ) -> pl.DataFrame:
        """Return the `top` undecided pairs, or all for 0, whose probability is at least `least`."""
        _, rows, logits = self._grouping(decided, on_progress)
        stated = np.setdiff1d(self._stated, decided.keys)
        table = pl.DataFrame({"key": stated}).with_columns(
            probability=1.0, reason=pl.lit("the data says that they are the same")
        )
        if matches := self._matches:
            left, right, *_ = matches.links
            keys = packed(left[rows], right[rows], self._count)
            chances = sigmoid(logits)
            is_shown = ~np.isin(keys, np.append(self._stated, decided.keys)) & (chances >= least)
            order = np.lexsort((keys, -logits))
            order = order[is_shown[order]][: top or None]
            found = pl.DataFrame({"key": keys[order], "probability": chances[order]})
            table = table.vstack(found.with_columns(reasons(self._graph, matches, rows[order])))
        return self._named(table[: top or None])

    def _named(self, table: pl.DataFrame) -> pl.DataFrame:
        names = self._graph.entities
        heads, tails = np.divmod(table["key"].to_numpy(), self._count)
        relation = pl.repeat(SAME_AS, table.height, eager=True)
        columns = {"head": names.of(heads), "relation": relation, "tail": names.of(tails)}
        if names.labels or self._graph.relations.labels:
            columns["head_label"] = names.labels_of(heads)
            columns["relation_label"] = relation
            columns["tail_label"] = names.labels_of(tails)
        return pl.DataFrame(columns).hstack(table.drop("key"))


def _corrected(matches: Matches, undecided: Clustering, decided: DecidedPairs) -> Links:
    """Shift the logits of the pairs that compare as the decided ones do."""
    links = matches.links
    rows, is_scored = locate(decided.keys, packed(links.left, links.right, len(matches.groups)))
    rows = rows[is_scored]
    if not len(rows):
        return links
    kind = matches.kind
    families = [kind, kind * len(Difference) + matches.difference]
    pair, field, level, _ = matches.comparisons
    uses = np.bincount(field[np.isin(pair, rows)])
    for taught in np.argsort(-uses, kind="stable")[: min(_TAUGHT_FIELDS, np.count_nonzero(uses))]:
        # The pairs without the field form one family for each kind.
        levels = -1 - kind
        levels[pair[field == taught]] = level[field == taught]
        families.append(levels)
    keys = np.array(families)
    # A pair that stands for two groups was listed with their logit, and not with its own.
    listed = links.logits.copy()
    listed[undecided.rows] = undecided.logits
    examples = listed[rows], decided.is_accepted[is_scored], decided.weights[is_scored]
    correction = Correction.fit(keys[:, rows], *examples, [_DEVIATION] * len(families))
    return links._replace(logits=correction.applied_to(keys, links.logits))

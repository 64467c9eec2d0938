"""Find the facts that support a replacement. Without any, it is not made in the user's data."""

from functools import cache
from typing import NamedTuple

import numpy as np

from subspan.kg.audit.counted import Verdicts
from subspan.kg.counts.phrases import COUNTED, by_path, have, having, name_of
from subspan.kg.graph.facts import Flags, Ids, evenly, locate
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.schema import tables_of

_FEWEST = 3  # other entities that have the replacement
_MOST = 0.75  # their share of the entities that are compared
_TRUSTED = 1.4  # the logit of a probability of 0.8
_CONCENTRATED = 10  # times as common among similar entities as among all
_TRIED = 48  # of an entity's facts
_AROUND = 2  # rows on each side


class _Peers(NamedTuple):
    """The other entities that have a field's value, counted by their answers."""

    field: int
    value: int
    total: int
    meant: int
    stated: int


class Support:
    """Gives the evidence for one graph's replacements, in words that name them."""

    def __init__(self, graph: Graph, verdicts: Verdicts) -> None:
        self._graph = graph
        self._verdicts = verdicts
        self._keys = graph.facts.to_array()
        self._tables = [table.rows for table in tables_of(graph)]
        self._sizes = np.bincount(graph.known.relation)
        self._answers = cache(self._count_answers)

    def of(self, row: int) -> str | None:
        """Return what supports the replacement of the fact in a row, if it is enough."""
        graph, verdicts = self._graph, self._verdicts
        side, meant = int(verdicts.side[row]), int(verdicts.meant[row])
        fact = graph.facts[row : row + 1]
        (given,), (asked,), (stated,) = (
            ids.tolist() for ids in (fact.inverses() if side else fact).ids()
        )
        groups = self._peers(given, asked, stated, meant)
        if self._is_minority(groups, asked, stated):
            return None
        if found := self._by_peers(groups, asked, stated, meant):
            return found
        body = int(verdicts.sides.competitors_body[side, row])
        relations = 2 * len(graph.relations)
        is_neighbour = body // (relations + 2) in (relations, relations + 1)
        if body >= 0 and not is_neighbour and meant == verdicts.sides.competitor[side, row]:
            return by_path(graph, given, meant, body)
        return self._by_rows_around(given, asked, meant)

    def _peers(self, head: int, relation: int, stated: int, meant: int) -> list[_Peers]:
        fields, values = (evenly(ids, _TRIED) for ids in self._graph.known.neighbours(head))
        # Of two facts that contradict each other, either may be the wrong one.
        is_used = self._are_trusted(head, fields, values)
        is_used &= (fields != relation) | (values != stated)
        groups = []
        for field, value in zip(fields[is_used].tolist(), values[is_used].tolist(), strict=True):
            peers, counts = self._answers(field, value, relation)
            own = head in peers
            same = counts.get(stated, 0) - own
            groups.append(_Peers(field, value, len(peers) - own, counts.get(meant, 0), same))
        return groups

    def _is_minority(self, groups: list[_Peers], relation: int, stated: int) -> bool:
        """Say whether several similar entities share a value that is rare elsewhere.

        Errors are scattered, so such a value is probably meant.
        """
        graph = self._graph
        (uses,) = graph.known.count_answers(np.array([stated]), graph.inverse(relation))
        share = (uses - 1) / self._sizes[relation]
        return any(
            each.stated >= max(_FEWEST, _CONCENTRATED * share * each.total) for each in groups
        )

    def _by_peers(self, groups: list[_Peers], relation: int, stated: int, meant: int) -> str | None:
        """Look for a fact of the head that nearly always comes with the replacement."""
        graph = self._graph
        groups = [each for each in groups if each.meant >= max(_FEWEST, _MOST * each.total)]
        groups = [each for each in groups if each.meant > each.stated]
        if not groups:
            return None
        best = max(groups, key=lambda each: (each.meant - each.stated) / (each.total + 2))
        opening = f"of {best.total:,} others with {having(graph, best.field, best.value)}"
        most = f"{have(best.meant)} {having(graph, relation, meant)}"
        return f"{opening}, {most}, and {have(best.stated)} {name_of(graph, stated)}"

    def _are_trusted(self, head: int, fields: Ids, values: Ids) -> Flags:
        facts = self._graph.facts_of(np.full(len(fields), head), fields, values).forward()
        rows, is_judged = locate(facts.to_array(), self._keys)
        is_trusted = ~is_judged
        is_trusted[is_judged] = self._verdicts.logits[rows[is_judged]] > _TRUSTED
        return is_trusted

    def _count_answers(
        self, field: int, value: int, relation: int
    ) -> tuple[set[int], dict[int, int]]:
        """Return the entities that have a field's value and a relation. Count their answers."""
        known = self._graph.known
        _, holders = known.answers(np.array([value]), self._graph.inverse(field))
        holders = evenly(holders, COUNTED)
        row, answers = known.answers(holders, relation)
        answers, counts = np.unique(answers, return_counts=True)
        return set(holders[row].tolist()), dict(zip(answers.tolist(), counts.tolist(), strict=True))

    def _by_rows_around(self, head: int, relation: int, meant: int) -> str | None:
        graph = self._graph
        for rows in self._tables:
            for place in np.flatnonzero(rows == head).tolist():
                near = rows[max(place - _AROUND, 0) : place + _AROUND + 1]
                hits = int(graph.known.holds(graph.facts_of(near, relation, meant)).sum())
                if hits >= _FEWEST:
                    value = having(graph, relation, meant)
                    return f"of the {len(near) - 1} rows around it, {hits} have {value}"
        return None

"""Find the facts that support a replacement. Without any, it is not made in the user's data."""

from functools import cache

import numpy as np

from subspan.kg.audit.counted import Verdicts
from subspan.kg.counts.phrases import COUNTED, by_path, have, having, name_of
from subspan.kg.graph.facts import Flags, Ids, evenly, locate
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.schema import tables_of

_FEWEST = 3  # other entities that have the replacement
_MOST = 0.75  # their share of the entities that are compared
_TRUSTED = 1.4  # the logit of a probability of 0.8
_TRIED = 48  # of an entity's facts
_AROUND = 2  # rows on each side


class Support:
    """Gives the evidence for one graph's replacements, in words that name them."""

    def __init__(self, graph: Graph, verdicts: Verdicts) -> None:
        self._graph = graph
        self._verdicts = verdicts
        self._keys = graph.facts.to_array()
        self._tables = [table.rows for table in tables_of(graph)]
        self._answers = cache(self._count_answers)

    def of(self, row: int) -> str | None:
        """Return what supports the replacement of the fact in a row, if it is enough."""
        graph, verdicts = self._graph, self._verdicts
        side, meant = int(verdicts.side[row]), int(verdicts.meant[row])
        fact = graph.facts[row : row + 1]
        (given,), (asked,), (stated,) = (
            ids.tolist() for ids in (fact.inverses() if side else fact).ids()
        )
        if found := self._by_peers(given, asked, stated, meant):
            return found
        body = int(verdicts.sides.competitors_body[side, row])
        relations = 2 * len(graph.relations)
        is_neighbour = body // (relations + 2) in (relations, relations + 1)
        if body >= 0 and not is_neighbour and meant == verdicts.sides.competitor[side, row]:
            return by_path(graph, given, meant, body)
        return self._by_rows_around(given, asked, meant)

    def _by_peers(self, head: int, relation: int, stated: int, meant: int) -> str | None:
        """Look for a fact of the head that nearly always comes with the replacement."""
        graph = self._graph
        fields, values = (evenly(ids, _TRIED) for ids in graph.known.neighbours(head))
        # Of two facts that contradict each other, either may be the wrong one.
        is_used = self._are_trusted(head, fields, values)
        is_used &= (fields != relation) | (values != stated)
        best, phrase = 0.0, None
        for field, value in zip(fields[is_used].tolist(), values[is_used].tolist(), strict=True):
            peers, counts = self._answers(field, value, relation)
            total = len(peers) - (head in peers)
            hits, same = counts.get(meant, 0), counts.get(stated, 0) - (head in peers)
            strength = (hits - same) / (total + 2)
            if hits >= max(_FEWEST, _MOST * total) and strength > best:
                best = strength
                phrase = (
                    f"of {total:,} others with {having(graph, field, value)}, {have(hits)} "
                    f"{having(graph, relation, meant)}, and {have(same)} {name_of(graph, stated)}"
                )
        return phrase

    def _are_trusted(self, head: int, fields: Ids, values: Ids) -> Flags:
        facts = self._graph.facts_of(np.full(len(fields), head), fields, values).forward()
        rows, is_judged = locate(facts.to_array(), self._keys)
        is_trusted = ~is_judged
        is_trusted[is_judged] = self._verdicts.logits[rows[is_judged]] > _TRUSTED
        return is_trusted

    def _count_answers(
        self, field: int, value: int, relation: int
    ) -> tuple[set[int], dict[int, int]]:
        """Return the entities with a field's value that have a relation, and count their answers."""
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

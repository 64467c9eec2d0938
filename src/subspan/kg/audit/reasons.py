"""Say what speaks against a fact."""

from functools import cache

import numpy as np

from subspan.kg.audit.counted import NAMED, Verdicts
from subspan.kg.counts.phrases import by_path, by_token, having, name_of
from subspan.kg.graph.graph import Graph

_UNCOMMON = 2.3  # −log of a share: a tenth
_MISFIT = 3.0
_MUTUAL = 0.8


class Reasons:
    """Gives the reasons for one graph's findings. All their counts can be checked in the data."""

    def __init__(self, graph: Graph, verdicts: Verdicts) -> None:
        self._graph = graph
        self._facts = graph.facts
        self._verdicts = verdicts
        self._mutual_share = cache(self._count_mutual)

    def against(self, row: int, support: str | None) -> str:
        """Return the two strongest points against the fact in that row of the graph's facts.

        `support` is the evidence for its replacement, and is always one of them.
        """
        graph, verdicts = self._graph, self._verdicts
        sides = verdicts.sides
        (head,), (relation,), (tail,) = (ids.tolist() for ids in self._facts[row : row + 1].ids())
        views = [(0, head, relation, tail), (1, tail, graph.inverse(relation), head)]
        meant = int(verdicts.meant[row])
        offered = meant if verdicts.meant_share[row] >= NAMED else None
        points = ["it links an entity to itself"] * (head == tail)
        if verdicts.is_typo[row]:
            points.append(self._spelling(relation, tail, meant))
        for side, given, asked, answer in views:
            if sides.misfit[side, row] > _MISFIT:
                end = ("tail", "head")[side]
                name = name_of(graph, answer)
                points.append(f"{name} has other relations than this one's other {end}s")
            if sides.excess[side, row] > _UNCOMMON:
                points += self._one_too_many(given, asked, answer)
        is_one_way = not graph.known.holds(graph.facts_of(np.array([tail]), relation, head))[0]
        if is_one_way and (share := self._mutual_share(relation)) >= _MUTUAL:
            points.append(f"{share:.0%} of this relation's facts hold both ways, but not this one")
        if support:
            return "; ".join([*points[:1], support])
        for side, given, asked, answer in sorted(
            views, key=lambda view: -sides.surprise[view[0], row]
        ):
            if len(points) < 2 and sides.against[side, row] >= 0:
                token = int(sides.against[side, row])
                points.append(by_token(graph, given, asked, answer, token, offered))
                break
        side, given, *_ = views[verdicts.side[row]]
        body = int(sides.competitors_body[side, row])
        if offered == sides.competitor[side, row] and body >= 0:
            points.append(by_path(graph, given, meant, body))
        return "; ".join(points[:2]) or "no other fact speaks for it"

    def _spelling(self, relation: int, tail: int, meant: int) -> str:
        graph = self._graph
        own, other = graph.known.count_answers(np.array([tail, meant]), graph.inverse(relation))
        times = "once" if own == 1 else f"{own} times"
        return f"it occurs only {times}, and '{name_of(graph, meant)}' {other:,} times"

    def _one_too_many(self, head: int, relation: int, tail: int) -> list[str]:
        graph = self._graph
        _, answers = graph.known.answers(np.array([head]), relation)
        if len(answers) != 2:
            return []
        sizes = np.diff(graph.known.of_relations(relation).query_starts())
        other = having(graph, relation, int(answers[answers != tail][0]))
        ones = f"{np.sum(sizes == 1):,} of {len(sizes):,} have only one"
        return [f"{name_of(graph, head)} also has {other}, while {ones}"]

    def _count_mutual(self, relation: int) -> float:
        heads, _, tails = self._facts.of_relations(relation).ids()
        return float(self._facts.holds(self._facts.like(tails, relation, heads)).mean())

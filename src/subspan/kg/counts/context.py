"""What is known of each entity, as evidence about its other facts."""

from collections.abc import Sequence

import numpy as np

from subspan.kg.graph.facts import FactIndex, Facts, Ids, locate, spans

_PER_FIELD = 12
_PER_ENTITY = 48


class Context:
    """Each entity's neighbours, each with the *field* that leads to it.

    The fields are the relations, their inverses, and then the row before and the row after in a
    table. Rows are often added in batches, so those tend to have the same values.
    """

    def __init__(self, facts: FactIndex, tables: Sequence[Ids] = ()) -> None:
        """`facts` include their inverses. `tables` has the rows of each, in order."""
        self.facts = facts
        self.count = count = facts.entities
        self.relations = 2 * facts.relations
        self.field_count = self.relations + 2
        heads, fields, tails = facts.ids()
        pairs = heads * count + tails
        order = np.argsort(pairs, kind="stable")
        self._pairs, self._pair_relations = pairs[order], fields[order]

        # A hub keeps an even sample of each field, so that it costs no more than another entity.
        bounds = facts.query_starts()
        sizes = np.diff(bounds)
        kept = sizes.clip(max=_PER_FIELD)
        slot, ranks = spans(np.zeros_like(kept), kept)
        places = bounds[slot] + ranks * sizes[slot] // kept[slot]
        parts = [np.stack([heads[places], fields[places], tails[places], ranks])]
        for rows in tables:
            for field, step in ((self.relations, -1), (self.relations + 1, 1)):
                ends = rows[::step][:-1], rows[::step][1:]
                parts.append(np.stack(np.broadcast_arrays(ends[0], field, ends[1], 0)))
        entities, fields, values, ranks = np.hstack(parts)
        order = np.lexsort((ranks, entities))
        starts = entities[order].searchsorted(np.arange(count + 1))
        self._sizes = np.diff(starts).clip(max=_PER_ENTITY)
        self._starts = starts[:-1]
        self._fields, self._values = fields[order], values[order]

    def of(self, entities: Ids) -> tuple[Ids, Ids, Ids]:
        """Return a row for each neighbour: its entity's position, the field, and the neighbour."""
        starts = self._starts[entities]
        row, places = spans(starts, starts + self._sizes[entities])
        return row, self._fields[places], self._values[places]

    def first_link(self, heads: Ids, tails: Ids) -> Ids:
        """Return a relation that links each pair of entities, or −1."""
        places, is_linked = locate(heads * self.count + tails, self._pairs)
        found = np.full(len(heads), -1)
        found[is_linked] = self._pair_relations[places[is_linked]]
        return found

    def links(self, heads: Ids, tails: Ids) -> tuple[Ids, Ids]:
        """Return a row for each link between pairs: the pair's position, and the relation."""
        keys = heads * self.count + tails
        row, places = spans(self._pairs.searchsorted(keys), self._pairs.searchsorted(keys, "right"))
        return row, self._pair_relations[places]

    def like(self, heads: Ids, relation: int, tails: Ids) -> Facts:
        """Return the facts with these ids."""
        return self.facts.like(heads, relation, tails)

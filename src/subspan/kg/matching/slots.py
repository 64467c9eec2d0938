"""What a graph says of each entity, field by field.

The fields are each relation, each inverse, the types, the text, and each kind of number. A *slot*
holds one entity's values in one field.
"""

import numpy as np

from subspan.kg.graph.facts import Facts, Flags, Ids, Numbers, distinct, evenly, locate, spans
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.implied import mirrors_of

_SINGLE = 0.85  # the share of slots with one value, in a single-valued field
_MOST_VALUES = 256  # of a slot, that are compared
_SAMPLE = 20_000  # pairs with a link in common
_REPEATED = 0.95  # the share of those that agree in a copied field
FEW_VALUES = 12
"""A slot with more values is compared by their ids alone, and not by their names."""


class Slots:
    """All slots, in order of `entity` and `field`."""

    def __init__(self, graph: Graph) -> None:
        self.entity_count = len(graph.entities)
        self.types_field = 2 * len(graph.relations)
        self.text_field = self.types_field + 1
        numbers = graph.entities.matched(graph.attributes.numbers)
        self.attributes: list[str] = numbers["attribute"].unique().sort().to_list()
        self.field_count = self.text_field + 1 + len(self.attributes)

        heads, relations, tails = _with_mirrors_joined(graph).ids()
        types = graph.declared
        keys = np.append(self._key(heads, relations), self._key(types.entities, self.types_field))
        order = np.argsort(keys, kind="stable")
        attribute = numbers["attribute"].rank("dense").to_numpy().astype(np.int64)
        number_keys = self._key(numbers["place"].to_numpy(), self.text_field + attribute)
        described = graph.entities.matched(graph.attributes.text)["place"].to_numpy()
        text_keys = self._key(described, self.text_field)
        self._keys = distinct(np.concatenate([keys, number_keys, text_keys]))
        self.entity, self.field = np.divmod(self._keys, self.field_count)
        self._starts = self.entity.searchsorted(np.arange(self.entity_count + 1))

        # A type is a value like any other, and is numbered after the entities.
        self.value_count = self.entity_count + len(types.names)
        self._values: Ids = np.append(tails, self.entity_count + types.types)[order]
        self._value_starts = np.append(keys[order].searchsorted(self._keys), len(keys))
        self.sizes = np.diff(self._value_starts)
        self.numbers = np.zeros(len(self._keys))
        self.numbers[self._keys.searchsorted(number_keys)] = numbers["value"].to_numpy()

        self.holders = np.bincount(self.field, minlength=self.field_count)
        singles = np.bincount(self.field, self.sizes <= 1, self.field_count)
        self.is_single: Flags = singles >= _SINGLE * self.holders
        self.is_head = np.zeros(self.entity_count, np.bool_)
        self.is_head[self.entity[self.field < len(graph.relations)]] = True
        self.kinds = self._kinds()
        kinds, counts = self._commonest(self.field, self.kinds)
        self.coverage: Numbers = counts / np.bincount(self.kinds)[kinds].clip(1)
        """For each field the share that has it, of the kind that has it most often."""

    def _key(self, entities: Ids, fields: Ids | int) -> Ids:
        return entities.astype(np.int64) * self.field_count + fields

    def _kinds(self) -> Ids:
        """Sort the entities into kinds, such as papers and authors, by the relations they have.

        An entity begins with its most common relation. Then each relation takes the kind that most
        of its entities have, so that an entity with few facts joins the right kind too.
        """
        count = self.types_field
        order = np.append(np.argsort(-self.holders[:count], kind="stable"), count)
        fields = self.field.clip(max=count)
        best = np.full(self.entity_count, count)
        np.minimum.at(best, self.entity, np.argsort(order)[fields])
        kinds, _ = self._commonest(fields, order[best])
        kinds[count] = count  # of the entities without facts
        found: Ids = kinds[order[best]]
        return found

    def _commonest(self, fields: Ids, kinds: Ids) -> tuple[Ids, Ids]:
        """Return for each field the kind that has it most often, and how often."""
        keys, counts = np.unique(fields * self.field_count + kinds[self.entity], return_counts=True)
        order = np.argsort(counts, kind="stable")
        field, kind = np.divmod(keys[order], self.field_count)
        found = np.zeros((2, self.field_count), np.int64)
        found[:, field] = kind, counts[order]  # the last of each field stays
        return found[0], found[1]

    def copied_fields(self) -> Flags:
        """Find the fields that only repeat a link to another entity.

        An invoice's address repeats its customer. So two invoices that share both share one thing.
        """
        links = np.flatnonzero(
            (self.sizes == 1) & self.is_single[self.field] & (self.field < self.types_field)
        )
        values = self._values[self._value_starts[links]]
        keys = self.field[links] * self.entity_count + values
        order = np.argsort(keys, kind="stable")
        rows = np.flatnonzero((np.diff(keys[order]) == 0) & self.is_head[values[order[1:]]])
        rows = evenly(rows, _SAMPLE)
        left, right = links[order[rows]], links[order[rows + 1]]
        pair, ours, theirs = self.of_pairs(self.entity[left], self.entity[right])
        is_used = (theirs >= 0) & (ours != left[pair]) & (self.sizes[ours] == 1)
        pair, ours, theirs = pair[is_used], ours[is_used], theirs[is_used]
        firsts = self._values.take(self._value_starts[[ours, theirs]], mode="clip")
        fields, both = np.unique(
            self.field[left[pair]] * self.field_count + self.field[ours], return_inverse=True
        )
        is_repeated = np.bincount(both, firsts[0] == firsts[1]) >= _REPEATED * (
            np.bincount(both) + 1
        )
        is_copied = np.zeros(self.field_count, np.bool_)
        is_copied[fields[is_repeated] % self.field_count] = True
        return is_copied

    def values_of(self, slots: Ids) -> tuple[Ids, Ids]:
        """Return two arrays with a row for each value: its slot's position, and the value."""
        starts = self._value_starts[slots]
        row, places = spans(starts, starts + self.sizes[slots].clip(max=_MOST_VALUES))
        return row, self._values[places]

    def find(self, entities: Ids, fields: Ids) -> Ids:
        """Return each entity's slot for a field, or −1."""
        slots, is_there = locate(self._key(entities, fields), self._keys)
        return np.where(is_there, slots, -1)

    def of_pairs(self, left: Ids, right: Ids) -> tuple[Ids, Ids, Ids]:
        """Return for each slot of the left entities its pair, itself, and the right one's or −1."""
        pair, ours = spans(self._starts[left], self._starts[left + 1])
        return pair, ours, self.find(right[pair], self.field[ours])


def _with_mirrors_joined(graph: Graph) -> Facts:
    """Return the facts and their inverses. An inverse joins a relation that means the same."""
    count = len(graph.relations)
    fields = np.arange(2 * count)
    for relation in range(count):
        fields[count + relation] = min(mirrors_of(graph.known, relation), default=count + relation)
    heads, relations, tails = graph.known.ids()
    return graph.facts_of(heads, fields[relations], tails).index()

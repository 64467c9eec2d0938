"""Compare two entities in each field that they have."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl

from subspan.kg.calibration.duplicates import Comparisons, Level
from subspan.kg.graph.facts import Flags, Ids, Numbers, distinct, locate, spans
from subspan.kg.graph.graph import Graph
from subspan.kg.matching.groups import components
from subspan.kg.matching.names import Spellings, spelling_ids
from subspan.kg.matching.slots import FEW_VALUES, Slots
from subspan.kg.members.similarity.spaces import BagSpace
from subspan.kg.members.text.words import words_of

_BOUNDS = 0.1, 0.45, 0.8  # the similarities between successive levels
_USUAL = 0.6  # the share of a kind that must have a field, if its absence is to count
_NEAR = 0.02  # the share of a field's numbers that may lie between two near ones
_TYPES = np.int32, np.int32, np.int8, np.float32  # of the comparisons, which are many
_BLOCK = 2**17  # pairs or slots


class _Bags(NamedTuple):
    """The slots as bags of terms, and the surprisal of each one's rarest term."""

    space: BagSpace
    rarities: Numbers

    def compare(self, ours: Ids, theirs: Ids) -> Numbers:
        """Return the similarities and the information."""
        cosines = self.space.cosines(ours, theirs[:, None])[:, 0]
        return np.stack([cosines, cosines * np.minimum(self.rarities[ours], self.rarities[theirs])])


class FieldComparer:
    """Compares values by their ids, and by the words of their names."""

    def __init__(self, graph: Graph, slots: Slots, spellings: Spellings) -> None:
        self._slots = slots
        self._word_count = len(spellings.vocabulary)
        self._texts = _descriptions(graph) if slots.holders[slots.text_field] else None
        self._number_ranks = _number_ranks(slots)
        self.is_value: Flags = ~slots.is_head & ~spellings.text.str.contains(r"\p{L}").to_numpy()
        """Whether each entity is only a value, such as a year. Those are never duplicates."""
        self._spellings = spellings
        self._word_starts = spellings.entities.searchsorted(np.arange(slots.entity_count + 1))
        # A value without facts of its own is compared by its words. So is a date or a telephone
        # number, but not an id, whose parts say nothing.
        self._has_words = ~slots.is_head & (~spellings.is_opaque | self.is_value)
        values = np.flatnonzero(self._has_words & (spellings.text != "").to_numpy())
        _, firsts, spelling = np.unique(
            spelling_ids(spellings)[values], return_index=True, return_inverse=True
        )
        self.first_spelling = np.arange(slots.entity_count)
        """For each such value, the first that differs from it only in case and separators."""
        self.first_spelling[values] = values[firsts[spelling]]

    def with_spellings(self, groups: Ids) -> Ids:
        """Join the groups that hold spellings of one value."""
        return components(groups, groups[self.first_spelling], len(groups))[groups]

    def _few_values(self, slots: Ids) -> tuple[Ids, Ids]:
        """Return a row for each slot and value, of those slots that hold a few entities."""
        is_small = self._slots.sizes[slots] <= FEW_VALUES
        slots = slots[is_small & (self._slots.field[slots] < self._slots.types_field)]
        row, values = self._slots.values_of(slots)
        return slots[row], values

    def _words(self, slots: Ids) -> tuple[Ids, Ids]:
        """Return a row for each slot and each word of its values."""
        slots, values = self._few_values(slots)
        slots, values = slots[self._has_words[values]], values[self._has_words[values]]
        row, places = spans(self._word_starts[values], self._word_starts[values + 1])
        return slots[row], self._spellings.words[places]

    def _slot_blocks(self, groups: Ids) -> list[Ids]:
        """Divide the slots into blocks that bound the memory, and keep each group together."""
        owners = groups[self._slots.entity]
        order = np.argsort(owners, kind="stable")
        return np.split(order, distinct(owners[order].searchsorted(owners[order[::_BLOCK]]))[1:])

    def neighbours(self) -> tuple[Ids, Ids]:
        """Return a row for each entity and term, in order. A term is a neighbour, or a word."""
        count = self._slots.entity_count
        keys = []
        for block in self._slot_blocks(np.arange(count)):
            slots, values = self._few_values(block)
            is_named = self._slots.is_head[values] & ~self._spellings.is_opaque[values]
            # A record has no name to be found by, and its email may consist of common words.
            is_record = self._spellings.is_opaque[self._slots.entity[slots]]
            is_phrase = self._word_starts[values + 1] - self._word_starts[values] > 1
            is_whole = is_named | (is_record & is_phrase & self._has_words[values])
            word_slots, words = self._words(block)
            entities = self._slots.entity[np.append(slots[is_whole], word_slots)]
            terms = np.append(self.first_spelling[values[is_whole]], count + words)
            keys.append(np.array(_distinct_pairs(entities, terms, count + self._word_count), "i4"))
        entities, terms = np.hstack(keys)
        return entities, terms

    def compare(self, left: Ids, right: Ids, groups: Ids) -> Comparisons:
        """Compare pairs of entities. Values that are in one of the `groups` count as equal."""
        count = self._slots.value_count
        groups = np.append(groups, np.arange(len(groups), count))

        def ids(slots: Ids) -> tuple[Ids, Ids]:
            row, values = self._slots.values_of(slots)
            return slots[row], groups[values]

        by_ids = self._bags(ids, count, groups)
        by_words = self._bags(self._words, self._word_count, groups)
        parts = []
        for start in range(0, max(len(left), 1), _BLOCK):
            block = slice(start, start + _BLOCK)
            for found in (
                self._in_both(left[block], right[block], by_ids, by_words),
                self._in_one(left[block], right[block]),
                self._in_one(right[block], left[block]),
            ):
                columns = zip(found._replace(pair=found.pair + start), _TYPES, strict=True)
                parts.append([column.astype(kind) for column, kind in columns])
        return Comparisons(*map(np.concatenate, zip(*parts, strict=True)))

    def _bags(self, terms_of: Callable[[Ids], tuple[Ids, Ids]], count: int, groups: Ids) -> _Bags:
        """Weigh each term by how few entities have it in that field."""
        slots = self._slots
        used = []
        for block in self._slot_blocks(groups):
            rows, terms = terms_of(block)
            # The members of a group count as one, or their own values would look common.
            uses = {"key": slots.field[rows] * count + terms, "owner": groups[slots.entity[rows]]}
            used.append(pl.DataFrame(uses).unique()["key"].to_numpy())
        keys, counts = np.unique(np.concatenate(used), return_counts=True)
        del used
        rarities = np.zeros(len(slots.entity), np.float32)
        parts = []
        for block in self._slot_blocks(np.arange(slots.entity_count)):
            rows, terms = _distinct_pairs(*terms_of(block), count)
            holders = slots.holders[slots.field[rows]]
            users = counts[locate(slots.field[rows] * count + terms, keys)[0]]
            np.maximum.at(rarities, rows, np.log(holders / (users - 1).clip(1), dtype="f4"))
            weights = np.log1p(holders / users, dtype="f4")
            parts.append((rows.astype("i4"), terms.astype("i4"), weights))
        columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
        del parts
        return _Bags(BagSpace(columns[0], columns[1], columns[2], (len(rarities), count)), rarities)

    def _in_both(self, left: Ids, right: Ids, by_ids: _Bags, by_words: _Bags) -> Comparisons:
        slots = self._slots
        pair, ours, theirs = slots.of_pairs(left, right)
        pair, ours, theirs = pair[theirs >= 0], ours[theirs >= 0], theirs[theirs >= 0]
        field = slots.field[ours]
        found = np.maximum(by_ids.compare(ours, theirs), by_words.compare(ours, theirs))
        if self._texts:
            rows = np.flatnonzero(field == slots.text_field)
            cosines = self._texts.cosines(left[pair[rows]], right[pair[rows], None])[:, 0]
            found[:, rows] = cosines, cosines * np.log(slots.holders[slots.text_field])
        rows = np.flatnonzero(field > slots.text_field)
        found[:, rows] = self._compare_numbers(ours[rows], theirs[rows])
        return Comparisons(pair, field, np.digitize(found[0], _BOUNDS), found[1])

    def _in_one(self, having: Ids, lacking: Ids) -> Comparisons:
        slots = self._slots
        pair, ours, theirs = slots.of_pairs(having, lacking)
        field = slots.field[ours]
        counts = (theirs < 0) & (slots.is_single & (slots.coverage >= _USUAL))[field]
        counts &= (slots.kinds[having] == slots.kinds[lacking])[pair]
        pair, field = pair[counts], field[counts]
        return Comparisons(pair, field, np.full(len(pair), Level.MISSING), np.zeros(len(pair)))

    def _compare_numbers(self, ours: Ids, theirs: Ids) -> tuple[Numbers, Numbers]:
        """Two numbers are near if few of the field's other numbers lie between them."""
        slots = self._slots
        lowest, highest = self._number_ranks[:, [ours, theirs]]
        share = (highest.max(0) - lowest.min(0)).clip(1) / slots.holders[slots.field[ours]]
        is_equal = np.isclose(slots.numbers[ours], slots.numbers[theirs], rtol=1e-9, atol=0)
        similarity = np.select([is_equal, share < _NEAR], [1, _BOUNDS[1] / 2])
        return similarity, -np.log(share) * (similarity > 0)


def _distinct_pairs(owners: Ids, terms: Ids, count: int) -> tuple[Ids, Ids]:
    owners, terms = np.divmod(distinct(owners * count + terms), max(count, 1))
    return owners, terms


def _number_ranks(slots: Slots) -> Ids:
    """Return the lowest and the highest rank [2, slot] of each number among its equals."""
    rows = np.flatnonzero(slots.field > slots.text_field)
    table = pl.DataFrame({"field": slots.field[rows], "number": slots.numbers[rows]})
    number = pl.col("number")
    table = table.select(
        low=number.rank("min").over("field"), high=number.rank("max").over("field")
    )
    ranks = np.zeros((2, len(slots.field) if len(rows) else 0), np.int64)
    ranks[:, rows] = table.to_numpy().T
    return ranks


def _descriptions(graph: Graph) -> BagSpace:
    """Return the words of the texts, without those of the titles, which count as names."""
    whole, titles, _ = words_of(graph)
    in_whole, in_titles = (
        np.repeat(np.arange(len(starts) - 1), np.diff(starts)) * whole.width + terms
        for starts, terms, _ in (whole.table, titles.table)
    )
    is_kept = ~locate(in_whole, in_titles)[1]
    entities, terms = np.divmod(in_whole[is_kept], max(whole.width, 1))
    shape = len(graph.entities), whole.width
    return BagSpace(entities, terms, whole.table.weights[is_kept], shape)

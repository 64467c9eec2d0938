"""Say in words why two entities may be one."""

import numpy as np
import polars as pl
from rapidfuzz.distance import Indel

from subspan.kg.calibration.duplicates import Comparisons, Level
from subspan.kg.graph.facts import Ids, locate
from subspan.kg.graph.graph import Graph
from subspan.kg.matching.differences import Difference
from subspan.kg.matching.matcher import Matches
from subspan.kg.matching.slots import Slots

_MOST_FIELDS = 4  # that agree, and as many that do not
_SUBSTITUTED = 0.9  # the least strength that is worth a mention
_WORDS = {
    Level.CONFLICT: "different {}",
    Level.PARTIAL: "slightly similar {}",
    Level.CLOSE: "similar {}",
    Level.AGREE: "same {}",
    Level.MISSING: "only one has {}",
}
_NAMES = {
    Difference.NONE: "same name",
    Difference.BRACKETS: "same name, apart from brackets",
    Difference.ABBREVIATION: "one name abbreviates the other",
    Difference.NUMBER_REPLACED: "names differ in a number",
}


def reasons(graph: Graph, matches: Matches, rows: Ids) -> pl.Series:
    """Return a reason for each of some scored pairs."""
    left, right = matches.links.left[rows], matches.links.right[rows]
    names = (matches.spellings.text[ids].to_list() for ids in (left, right))
    parts = [
        _about_names(Difference(difference), one, other)
        for difference, one, other in zip(matches.difference[rows].tolist(), *names, strict=True)
    ]
    for place, phrase in _about_fields(graph, matches, rows):
        parts[place].append(phrase)
    are_unlike = matches.difference[rows] > Difference.ORDER
    for place in np.flatnonzero(
        are_unlike & (matches.substitutions[rows] >= _SUBSTITUTED)
    ).tolist():
        parts[place].append("where an entity has one, its duplicate has the other")
    for place in np.flatnonzero(matches.is_linked[rows]).tolist():
        parts[place].append("but a fact links them")
    return pl.Series("reason", ["; ".join(each) for each in parts], pl.String)


def _about_names(difference: Difference, one: str, other: str) -> list[str]:
    if difference == Difference.OPAQUE:
        return []
    similarity = Indel.normalized_similarity(one, other)
    return [_NAMES.get(difference, f"names {min(similarity, 0.99):.2f} alike")]


def _about_fields(graph: Graph, matches: Matches, rows: Ids) -> list[tuple[int, str]]:
    """Return the positions of pairs, each with a phrase. What speaks for a pair comes first."""
    slots = matches.slots
    order = np.argsort(rows)
    places, is_wanted = locate(matches.comparisons.pair.astype(np.int64), rows[order])
    wanted = Comparisons._make(column[is_wanted] for column in matches.comparisons)
    ours, theirs = (slots.find(ends[wanted.pair], wanted.field) for ends in matches.links[:2])
    table = pl.DataFrame(
        {
            "place": order[places[is_wanted]],
            "field": wanted.field,
            "level": wanted.level,
            "shared": _count_shared(slots, ours, theirs, matches.groups),
            "equal": _count_shared(slots, ours, theirs, np.arange(slots.entity_count)),
            "size": np.maximum(slots.sizes[ours], slots.sizes[theirs]),
            "information": wanted.information,
        }
    )
    descending = [False, True, False, False]
    table = table.sort("place", "information", "level", "field", descending=descending)
    is_against = pl.col("information") == 0
    table = table.filter(pl.int_range(pl.len()).over("place", is_against) < _MOST_FIELDS)
    names = _field_names(graph, slots.attributes)
    phrases = []
    for place, field, level, shared, equal, size, _ in table.iter_rows():
        is_many = size > 1 or not slots.is_single[field]
        is_counted = is_many and level != Level.MISSING and (shared or level == Level.CONFLICT)
        if is_many and level == Level.CONFLICT and field >= len(graph.relations):
            continue  # each spelling is expected to be used by other entities
        if level == Level.AGREE and field < slots.text_field and not equal:
            level = Level.CLOSE
        phrase = f"{shared} of {size} {{}} shared" if is_counted else _WORDS[level]
        phrases.append((place, phrase.format(names[field])))
    return phrases


def _count_shared(slots: Slots, ours: Ids, theirs: Ids, groups: Ids) -> Ids:
    """Count the values that two slots share, or have in one group. A slot may be −1."""
    groups = np.append(groups, np.arange(slots.entity_count, slots.value_count))
    rows = np.flatnonzero((ours >= 0) & (theirs >= 0))
    one, other = (
        row * slots.value_count + groups[values]
        for row, values in (slots.values_of(ours[rows]), slots.values_of(theirs[rows]))
    )
    counts = np.zeros(len(ours), np.int64)
    counts[rows] = np.bincount(np.intersect1d(one, other) // slots.value_count, None, len(rows))
    return counts


def _field_names(graph: Graph, attributes: list[str]) -> list[str]:
    relations = graph.relations.labels_of(np.arange(len(graph.relations)))
    short = relations.str.replace(r"^<?[a-z]+://.*[/#]([^/#>]+)>?$", "$1").to_list()
    return [*short, *(f"incoming {name} links" for name in short), "type", "text", *attributes]

"""Say in words why two entities may be one."""

import numpy as np
import polars as pl
from rapidfuzz.distance import Indel

from subspan.kg.calibration.duplicates import Comparisons, Level
from subspan.kg.graph.facts import Flags, Ids, locate
from subspan.kg.graph.graph import Graph
from subspan.kg.matching.differences import Difference
from subspan.kg.matching.matcher import Matches
from subspan.kg.matching.names import spelling_ids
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
_SPREAD = "their {} links lead to likely duplicates", "their {} come from likely duplicates"
_NAMES = {
    Difference.NONE: "same name",
    Difference.BRACKETS: "same name, apart from brackets",
    Difference.ABBREVIATION: "one name abbreviates the other",
    Difference.NUMBER_REPLACED: "names differ in a number or a sign",
}


def reasons(graph: Graph, matches: Matches, rows: Ids) -> pl.Series:
    """Return a reason for each of some scored pairs."""
    left, right = matches.links.left[rows], matches.links.right[rows]
    names = (matches.spellings.text[ids].to_list() for ids in (left, right))
    parts = [
        _about_names(Difference(difference), one, other)
        for difference, one, other in zip(matches.difference[rows].tolist(), *names, strict=True)
    ]
    if graph.schema:  # in tables, these are listed among the pairs of rows
        is_row = matches.slots.is_head
        for place in np.flatnonzero(~is_row[left] & ~is_row[right]).tolist():
            parts[place].insert(0, "cell values")
    differences = matches.difference[rows]
    are_unlike = (differences > Difference.ORDER) & (differences != Difference.OPAQUE)
    is_substituted = are_unlike & (matches.substitutions[rows] >= _SUBSTITUTED)
    for place, phrase in _about_fields(graph, matches, rows, is_substituted):
        parts[place].append(phrase)
    for place in np.flatnonzero(matches.is_linked[rows]).tolist():
        parts[place].append("but a fact links them")
    return pl.Series("reason", ["; ".join(each) for each in parts], pl.String)


def _about_names(difference: Difference, one: str, other: str) -> list[str]:
    if difference == Difference.OPAQUE:
        return []
    if difference == Difference.ORDER:
        return ["same words" if set(one.split()) == set(other.split()) else "same main words"]
    similarity = Indel.normalized_similarity(one, other)
    return [_NAMES.get(difference, f"names {min(similarity, 0.99):.2f} alike")]


def _about_fields(
    graph: Graph, matches: Matches, rows: Ids, is_substituted: Flags
) -> list[tuple[int, str]]:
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
            "alike": _count_shared(slots, ours, theirs, _alike(matches)),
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
    unexplained = set(np.flatnonzero(is_substituted).tolist())
    for place, field, level, shared, equal, alike, size, _ in table.iter_rows():
        if place in unexplained and shared > equal and field < slots.types_field:
            unexplained.remove(place)
            is_inverse = field >= len(graph.relations)
            phrases.append((place, _SPREAD[is_inverse].format(names[field])))
            continue
        is_many = size > 1 or not slots.is_single[field]
        is_counted = is_many and level != Level.MISSING and (shared or level == Level.CONFLICT)
        if is_many and level == Level.CONFLICT and field >= len(graph.relations):
            continue  # each spelling is expected to be used by other entities
        if level == Level.AGREE and field < slots.text_field and not alike:
            level = Level.CLOSE
        phrase = f"{shared} of {size} {{}} shared" if is_counted else _WORDS[level]
        phrases.append((place, phrase.format(names[field])))
    return phrases


def _alike(matches: Matches) -> Ids:
    """Number the entities so that those are equal whose names a reader would call the same."""
    slots, spellings = matches.slots, matches.spellings
    is_id = spellings.is_opaque & slots.is_head
    spelled = np.where(is_id, -1 - np.arange(slots.entity_count), spelling_ids(spellings))
    return np.unique(spelled, return_inverse=True)[1]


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

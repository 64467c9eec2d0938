"""Guess the roles of a table's columns from their names."""

import re
from collections.abc import Sequence

# Names of head, relation and tail that are used together, the most reliable first. So with
# `subject` and `object`, the relation is `predicate`, and `source` is only provenance.
_FAMILIES = [
    ("subject|subj", "predicate|pred", "object|obj"),
    ("head", "relation|rel", "tail"),
    ("start", "type", "end"),
    ("source|src", "relation|relationship|metaedge|edge|interaction", "target|dst|destination"),
    ("from", "relation|relationship", "to"),
    ("node1", "label", "node2"),
    ("entity1|e1|lhs", "relation|rel", "entity2|e2|rhs"),
    ("x", "relation", "y"),
    ("s", "p", "o"),
    ("h", "r", "t"),
]
_ANY_HEAD, _, _ANY_TAIL = map("|".join, zip(*_FAMILIES, strict=True))
_RELATION = "relation|rel|r|predicate|pred|p|property|relationship|edge|metaedge|interaction"
# Suffixes in order of preference: `head` wins over `head_id`, and that over `head_name`.
_IDS = ("", "index", "idx", "id", "nodeid", "entityid", "curie", "uri", "iri", "key", "code")
_ENDINGS = (*_IDS, "entity", "node", "name", "text", "label")
_MARKERS = {
    "truth": "labels?|(is)?(true|positive|correct|valid)|truth(value)?|groundtruth|holds|"
    "verdict|decision",
    "denial": "(is|known)?(negated|negation|negative|neg|false|denied|refuted)|not",
    "qualifier": "qualifiers?",
}
_MEASURE = (
    ".*(weight|score|confidence|probability|rating|count|date|time|timestamp|year|distance)|value|w"
)
# Words that show a header. Unlike `true` or `NOT`, they hardly ever appear in a row of data.
_HEADINGS = "labels?|negated|qualifiers?|weight|score|rating|date|timestamp|is(true|false|valid)"
_PROSE = ".*(id|name|description|comment|sources?|publications?|providedby|category|reason)"
GRAPHRAG_RELATION = "related_to"
"""GraphRAG describes each edge in a sentence, and gives it no type."""


def is_graphrag(names: Sequence[str]) -> bool:
    """Say whether a header is that of a table which Microsoft GraphRAG wrote."""
    return {"human_readable_id", "description", "text_unit_ids"} <= set(names)


def has_node_rows(names: Sequence[str]) -> bool:
    """Say whether a table of facts may list its nodes too, as an export by Neo4j's APOC does."""
    return {"id", "labels"} <= set(map(word_of, names))


def find_descriptions(names: Sequence[str], place: int) -> dict[int, str]:
    """Return the columns that describe one, as `itemLabel` does `item`, and what each holds."""
    pattern = re.escape(word_of(names[place])) + "(label|altlabel|description)"
    found = (re.fullmatch(pattern, word_of(name)) for name in names)
    return {other: match[1] for other, match in enumerate(found) if match}


def word_of(name: str) -> str:
    """Return a name in lower case, without punctuation, an id group or Neo4j's `:boolean`."""
    bare = re.sub(r"\(.*\)|(?<=.):(boolean|string|int|long|float|double)(\[\])?$", "", name.lower())
    return re.sub(r"[\W_]", "", bare)


def id_group(name: str) -> str | None:
    """Return the group in a name such as `:START_ID(Person)`, within which ids are unique."""
    match = re.search(r"(?i):(?:start_|end_)?id\((.+)\)", name)
    return match[1] if match else None


def find_ends(names: Sequence[str]) -> tuple[int, int] | None:
    """Return the places of head and tail, if both have usual names."""
    for heads, _, tails in [*_FAMILIES, (_ANY_HEAD, "", _ANY_TAIL)]:
        head = _best(names, heads)
        tail = _best(names, tails)
        if head is not None and tail is not None:
            return head, tail
    return None


def find_relation(names: Sequence[str], head: int) -> int | None:
    """Return the place of the relation, if it has a usual name."""
    own = [words for heads, words, _ in _FAMILIES if _best([names[head]], heads) is not None]
    found = (_best(names, words, "type") for words in (*own, _RELATION, "type", "label"))
    return next((place for place in found if place is not None), None)


def are_in_doubt(names: Sequence[str], head: int, relation: int, tail: int) -> bool:
    """Say whether head and tail are ambiguous, as in `person, relation, firm, start, end`."""
    if not 0 < relation < len(names) - 1:
        return False
    words = [word_of(name) for name in names]
    is_flanked = {relation - 1, relation + 1}.isdisjoint([head, tail])
    are_dates = (words[head], words[tail]) in [("start", "end"), ("from", "to")]
    is_provenance = words[head] == "source" and head > tail == relation + 1
    return (is_flanked and are_dates and head > relation) or is_provenance


def find_group(names: Sequence[str], end: int) -> int | None:
    """Return the place of the column that has the type of column `end`, such as `head_type`."""
    stem = re.sub(f"({'|'.join(_ENDINGS[1:])})$", "", word_of(names[end]))
    pattern = re.escape(stem) + "(type|category|class|kind)"
    found = (i for i, name in enumerate(names) if re.fullmatch(pattern, word_of(name)))
    return next((place for place in found if place != end), None)


def marker_role(name: str) -> str | None:
    """Return the role of a column whose name suggests that it marks facts as false."""
    word = word_of(name)
    return next((role for role, words in _MARKERS.items() if re.fullmatch(words, word)), None)


def is_measure(name: str) -> bool:
    """Say whether a column's name suggests a weight, a date or another quantity."""
    return re.fullmatch(_MEASURE, word_of(name)) is not None


def is_prose(name: str) -> bool:
    """Say whether a column's name suggests ids or free text."""
    return re.fullmatch(_PROSE, word_of(name)) is not None


def is_header(cells: Sequence[str], parts: int) -> bool:
    """Say whether a row looks like a header. `parts` is 3 for triples, and 2 for pairs."""
    if ends := find_ends(cells):
        # Single letters are not enough, because `x knows y` is a fact.
        is_spelt_out = all(len(cells[end]) > 1 for end in ends)
        if is_spelt_out or find_relation(cells, ends[0]) is not None:
            return True
    if any(re.fullmatch(r"(?i)type\(\w+\)", cell) for cell in cells):  # from a Cypher query
        return True
    are_words = all(re.match(r"[\W_]*[^\W\d]", cell) for cell in filter(None, cells))
    return are_words and any(re.fullmatch(_HEADINGS, word_of(cell)) for cell in cells[parts:])


def _best(names: Sequence[str], words: str, *endings: str) -> int | None:
    bare = list(map(word_of, names))
    for ending in (*_ENDINGS, *endings):
        for place, word in enumerate(bare):
            if re.fullmatch(f"({words}){ending}", word):
                return place
    return None

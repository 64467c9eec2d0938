"""Tell from the columns of a Neo4j export which property of a node its name is."""

import re
from collections.abc import Mapping, Sequence

from subspan.kg.io.headers import id_group

FUNCTIONS = ID, ELEMENT_ID = "id()", "elementId()"
"""The keys that are no properties, but Neo4j's own ids."""


def find_node_keys(columns: Sequence[Mapping[str, str]]) -> dict[str, list[str]]:
    """Return the keys of each id group, given `ReadReport.columns`. Most names have the group "".

    A group has no key if its node file was not read, or does not store its ids.
    """
    keys: dict[str, set[str]] = {}
    # APOC's JSON has the relation under `label`, which a query's `start.id` would lack.
    labelled = {each["source"] for each in columns if each["column"] == "label"}
    for each in columns:
        name = each["column"]
        if each["role"] not in ("head", "tail", "id"):
            continue
        is_apoc_json = name in ("start.id", "end.id") and each["source"] in labelled
        key = ID if is_apoc_json else _key_of(name)
        if key or id_group(name):
            keys.setdefault(id_group(name) or "", set()).update([key] if key else [])
    return {group: sorted(found) for group, found in keys.items()}


def _key_of(column: str) -> str | None:
    if column in ("_start", "_end") or re.fullmatch(r"(?i)id\(\w+\)", column):
        return ID
    if re.fullmatch(r"(?i)elementId\(\w+\)", column):
        return ELEMENT_ID
    # `personId:ID(Person)` is for neo4j-admin, and `a.name` is from a query.
    found = re.fullmatch(r"([^:]+):ID(?:[({].*)?|[A-Za-z]\w*\.(?:properties\.)?(\w+)", column)
    return found[1] or found[2] if found else None

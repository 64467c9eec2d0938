"""Write a list of facts as a Cypher script for Neo4j. It makes no node, and deletes nothing."""

import json
import logging
import math
import re
from collections import defaultdict
from typing import Any, NamedTuple

import polars as pl

from subspan.kg.graph.graph import Graph
from subspan.kg.io.decisions import ACCEPT, REJECT
from subspan.kg.io.listings import CYPHER_MARK, is_decisions_header
from subspan.kg.io.node_keys import FUNCTIONS, ID
from subspan.runtime.errors import InputError

log = logging.getLogger(__name__)
_USUAL_KEYS = ("id", "name")
_ROWS = 500  # in one statement
_ADD = "MERGE {} ON CREATE SET"
_MARK = "MATCH {} SET"  # a doubtful or rejected fact must not be created
_BY_DECISION = {ACCEPT: "MERGE {} SET", REJECT: _MARK}
_PROPERTIES = ("probability", "reason", "decision", "reviewer")
_HELP = """\
// Each statement ends with a semicolon. Running the script again changes nothing.
// A fact is not matched if one of its names fits no node, or several.
"""
# One scan finds all nodes of a statement, so no index is needed.
_STATEMENT = """
MATCH (n) WHERE {is_named}
WITH collect(n) AS nodes
UNWIND [
  {rows}
] AS row
WITH row,
  [n IN nodes WHERE {is_head}] AS heads,
  [n IN nodes WHERE {is_tail}] AS tails
WHERE size(heads) = 1 AND size(tails) = 1
UNWIND heads AS h
UNWIND tails AS t
{action} r += row.properties
RETURN {relation} AS relation, {count} AS listed, count(DISTINCT row) AS matched;
"""


class _Node(NamedTuple):
    """A node has one of the `values` under one of the `keys`, and one of the `labels`, if any."""

    keys: tuple[str, ...]
    values: list[str | int]
    labels: list[str]


def as_cypher(table: pl.DataFrame, graph: Graph | None, node_key: str | None = None) -> str:
    """Return a script that adds facts. Audit findings and rejected facts are only marked."""
    nodes = _nodes({*table["head"], *table["tail"]}, graph, node_key)
    is_decisions = is_decisions_header(table.columns)
    is_audit = "replacement_probability" in table.columns
    usual_action = _MARK if is_audit else _ADD
    groups = defaultdict(list)
    for row in table.iter_rows(named=True):
        head, tail = nodes[row["head"]], nodes[row["tail"]]
        action = _BY_DECISION[row["decision"]] if is_decisions else usual_action
        properties = {f"subspan_{name}": row[name] for name in _PROPERTIES if name in row}
        groups[row["relation"], action, head.keys, tail.keys].append((head, tail, properties))
    statements = (
        _statement(relation, action, facts[start : start + _ROWS])
        for (relation, action, *_), facts in groups.items()
        for start in range(0, len(facts), _ROWS)
    )
    return "".join([CYPHER_MARK, _HELP, *statements])


def _nodes(names: set[str], graph: Graph | None, node_key: str | None) -> dict[str, _Node]:
    known = graph.node_keys if graph else {}
    types = defaultdict(list)
    for name, label in graph.attributes.of(names).types.iter_rows() if graph else ():
        types[name].append(label)
    nodes = {}
    is_guessed = False
    for name in names:
        group = next((each for each in known if each and name.startswith(f"{each}:")), "")
        value = name.removeprefix(f"{group}:") if group else name
        keys = (node_key,) if node_key else tuple(known.get(group, ()))
        is_guessed |= not keys
        # An export does not show whether 7 is a number or text.
        numbers = [int(value)] if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value) else []
        values: list[str | int] = [*numbers] if keys == (ID,) else [value, *numbers]
        # Groups share their ids, and Neo4j gives a deleted node's id to another node.
        labels = sorted({*types[name], group} - {""}) if group or ID in keys else []
        nodes[name] = _Node(keys or _USUAL_KEYS, values, labels)
    if is_guessed:
        log.warning(
            "The script finds nodes by their property id or name. If the names are another "
            "property, give it with `node_key`."
        )
    return nodes


def _statement(relation: str, action: str, facts: list[tuple[_Node, _Node, dict[str, Any]]]) -> str:
    rows = []
    for head, tail, properties in facts:
        row = {"head": head.values, "tail": tail.values}
        labels = {"head_labels": head.labels, "tail_labels": tail.labels}
        rows.append(_literal(row | labels | {"properties": properties}))
    ends = [node for fact in facts for node in fact[:2]]
    values = list(dict.fromkeys(value for node in ends for value in node.values))
    head, tail, _ = facts[0]
    return _STATEMENT.format(
        is_named=_has_value(tuple(dict.fromkeys(head.keys + tail.keys)), _literal(values)),
        rows=",\n  ".join(rows),
        is_head=_fits(head.keys, "row.head"),
        is_tail=_fits(tail.keys, "row.tail"),
        action=action.format(f"(h)-[r:{_identifier(relation)}]->(t)"),
        relation=_literal(relation),
        count=len(facts),
    )


def _fits(keys: tuple[str, ...], end: str) -> str:
    has_label = f"size({end}_labels) = 0 OR any(x IN labels(n) WHERE x IN {end}_labels)"
    return f"({_has_value(keys, end)}) AND ({has_label})"


def _has_value(keys: tuple[str, ...], values: str) -> str:
    terms = (
        key.replace("()", "(n)") if key in FUNCTIONS else f"n[{_literal(key)}]" for key in keys
    )
    return " OR ".join(f"{term} IN {values}" for term in terms)


def _identifier(relation: str) -> str:
    # Neo4j replaces Unicode escapes before it parses, so one could end the backticks.
    if "\\u" in relation.lower() or "\0" in relation:
        raise InputError(
            f"The relation {relation!r} holds \\u or a NUL, which a type in Cypher cannot. "
            "Rename it, or save the list as CSV."
        )
    return "`" + relation.replace("`", "``") + "`"


def _literal(value: Any) -> str:
    """Write a value in Cypher, whose strings and lists are those of JSON."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, float):
        return f"{value:.6f}" if math.isfinite(value) else "null"
    return json.dumps(value, ensure_ascii=False)

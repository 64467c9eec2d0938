"""Find the relation among the attributes of a network's edges, and describe its nodes."""

import logging

import polars as pl

from subspan.kg.graph.attributes import Attributes
from subspan.kg.io import headers
from subspan.kg.io.networks import NODE_ID, Network
from subspan.kg.io.node_table import describe_nodes
from subspan.kg.io.options import ReadOptions, ReadReport
from subspan.runtime.errors import InputError, listed
from subspan.tables.loaded import LoadedTable
from subspan.tables.numbers import FIGURES

DEFAULT_RELATION = "related_to"
_DRAWING = ["x", "y", "vx", "vy", "r", "g", "b", "color", "colour", "style", "shape_type"]
_LIGHTRAG_BOOKKEEPING = ["entity_id", "source_id", "file_path", "created_at", "truncate"]


def edge_table(
    name: str, network: Network, options: ReadOptions, default: str | None, report: ReadReport
) -> tuple[LoadedTable, ReadOptions]:
    """Return the edges, and the options that read them. `default` replaces a missing relation."""
    edges = network.edges
    if not network.is_directed:
        note = "the graph is undirected. Each edge is one fact, in the order of its two ends."
        report.say(name, note, logging.INFO)
    options = {**options, "separate_ids": False}  # all nodes share one set of ids
    if options.get("columns") is not None or options.get("subject") is not None:
        return LoadedTable(name, edges), options
    if options.get("as_relation") is not None:
        return LoadedTable(name, edges), {**options, "columns": ["source", "target"]}
    relation = _relation_column(name, network, options, report) or "relation"
    default = default or DEFAULT_RELATION
    if relation not in edges:
        edges = edges.with_columns(pl.lit(None, pl.String).alias(relation))
    if missing := edges[relation].null_count():
        level = logging.INFO if missing == edges.height else logging.WARNING
        report.say(name, f"{missing:,} edge(s) have no relation, and get {default!r}.", level)
    edges = edges.with_columns(pl.col(relation).fill_null(default))
    columns = ["source", relation, "target"]
    return LoadedTable(name, edges), {**options, "columns": columns}


def _relation_column(
    name: str, network: Network, options: ReadOptions, report: ReadReport
) -> str | None:
    """Return the attribute with a usual name, or else the only one that could hold relations."""
    edges = network.edges.drop(_DRAWING, strict=False)
    edges = edges.drop(*(options.get("roles") or {}), str(options.get("time")), strict=False)
    if (place := headers.find_relation(edges.columns, 0)) is not None:
        return edges.columns[place]
    if _is_lightrag(network):  # its keywords are free text
        return None
    found = [column.name for column in edges[:, 2:] if _may_be_relation(column)]
    if len(found) > 1:
        raise InputError(
            f"{name} has the edge attributes {listed(found)}, and none is surely the relation. "
            f'Choose one with `columns="source,{found[0]},target"`, or name one relation for all '
            'edges with `as_relation="NAME"`.'
        )
    if found:
        report.say(name, f"the edge attribute {found[0]!r} is read as the relation.", logging.INFO)
    return found[0] if found else None


def _may_be_relation(cells: pl.Series) -> bool:
    name = cells.name
    if headers.is_measure(name) or headers.is_prose(name) or headers.marker_role(name):
        return False
    if name == "key" and cells.drop_nulls().is_unique().all():  # an edge's id
        return False
    is_value = cells.str.contains(FIGURES) | cells.str.contains("(?i)^(true|false)$")
    return not is_value.all()


def node_attributes(name: str, network: Network, report: ReadReport) -> Attributes:
    """Return the nodes' labels, types, text and numbers."""
    try:
        return describe_nodes(name, node_rows(network), False, report)
    except InputError:  # no attribute is of use, which is no fault in a graph
        return Attributes()


def node_rows(network: Network) -> pl.DataFrame:
    """Return a node table, without the attributes that say nothing about the entities."""
    nodes = network.nodes.drop(_DRAWING, strict=False)
    if "label" in nodes and (nodes["label"] == nodes[NODE_ID]).all():
        nodes = nodes.drop("label")
    if _is_lightrag(network):
        nodes = nodes.drop(_LIGHTRAG_BOOKKEEPING, strict=False)
        cells = pl.exclude(NODE_ID).str.replace_all('"?<SEP>"?', " ").str.strip_chars('"')
        nodes = nodes.with_columns(cells.replace("UNKNOWN", None))
    return nodes


def _is_lightrag(network: Network) -> bool:
    return "entity_type" in network.nodes and "source_id" in network.nodes

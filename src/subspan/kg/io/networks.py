"""Parse GraphML, GEXF, GML and node-link JSON into a table of nodes and a table of edges."""

import io
import json
import re
import warnings
from collections.abc import Iterator, Mapping
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
from pyoxigraph import RdfFormat

from subspan.kg.io import headers
from subspan.kg.io.rdf_limits import within_limits
from subspan.runtime.errors import InputError
from subspan.tables.packed import MAX_EXPANSION, SMALL

NODE_KEYS = ("nodes", "vertices", "entities")
EDGE_KEYS = ("links", "edges", "relationships", "relations")
"""What node-link JSON may call its two lists."""
NODE_ID = ":ID"
"""The column of node ids. No attribute is taken for the id beside this name."""
_CONTAINERS = ("elements", "graph", "data", "attributes", "properties", "metadata")
_CELL_BYTES = 16
Records = list[dict[str, Any]]


class NetworkFormat(Enum):
    """Each value is what messages call the format."""

    GRAPHML = "GraphML"
    GEXF = "GEXF"
    GML = "GML"
    NODE_LINK = "node-link JSON"


class Network(NamedTuple):
    """All cells are text. Each edge has the direction in which it was written."""

    nodes: pl.DataFrame
    """`NODE_ID`, and a column for each attribute."""
    edges: pl.DataFrame
    """`source`, `target`, and a column for each attribute."""
    is_directed: bool


def read_network(path: Path, form: NetworkFormat, chunks: Iterator[str]) -> Network:
    """Parse a whole file."""
    is_xml = form in (NetworkFormat.GRAPHML, NetworkFormat.GEXF)
    text = "".join(within_limits(path, RdfFormat.RDF_XML, chunks) if is_xml else chunks)
    try:
        with warnings.catch_warnings(action="ignore"):  # they are about ports and types
            nodes, edges, is_directed = _PARSERS[form](text)
    except MemoryError:
        raise
    except RecursionError:
        raise InputError(f"{path} nests past the limit of depth. Write it flat.") from None
    except Exception as error:  # networkx lets errors of many classes through
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else str(error)
        raise InputError(
            f"{path} cannot be read as {form.value} ({cause[:300]}). "
            "Correct it there, or export its edges as CSV."
        ) from None
    limit = max(SMALL, MAX_EXPANSION * len(text))
    node_rows = _table(path, [NODE_ID], nodes, limit)
    return Network(node_rows, _table(path, ["source", "target"], edges, limit), is_directed)


# networkx forgets the order of an undirected edge's ends, and merges or refuses parallel edges.
# So each parser first declares its graph a directed multigraph.


def _graphml(text: str) -> tuple[Records, Records, bool]:
    import networkx as nx

    is_directed = bool(re.search(r"""\s(edgedefault\s*=\s*.directed|directed\s*=\s*.true)""", text))
    text = _with_attribute(_bare(text), "graphml", "xmlns", "http://graphml.graphdrawing.org/xmlns")
    text = _with_attribute(text, "graph", "edgedefault", "directed")
    text = _without_attribute(text, "edge", "directed")
    text = _without_attribute(text, "key", r"attr\.type")  # so that all values stay text
    if re.search(r"<edge(?=[\s/>])(?!(?=[^<]*\ssource\s*=)[^<]*\starget\s*=)", text):
        raise ValueError("an edge has no source or no target")  # networkx would call it "None"
    graph = nx.parse_graphml(text, edge_key_type=str, force_multigraph=True)
    _require_all_edges(graph, text)
    return *_records(graph), is_directed


def _gexf(text: str) -> tuple[Records, Records, bool]:
    import networkx as nx

    is_directed = bool(re.search(r"""type\s*=\s*["']directed""", text))
    text = _with_attribute(_bare(text), "gexf", "xmlns", "http://www.gexf.net/1.2draft")
    text = _with_attribute(text, "graph", "defaultedgetype", "directed")
    text = _without_attribute(text, "edge", "type", "undirected")
    # Gephi tells parallel edges apart by `kind`, which networkx does not read.
    text = re.sub(r"(<edge(?![^<>]*\slabel\s*=)\s[^<>]*?)\bkind(?=\s*=)", r"\1label", text)
    graph = nx.read_gexf(io.BytesIO(text.encode()))
    _require_all_edges(graph, text)
    return *_records(graph), is_directed


def _gml(text: str) -> tuple[Records, Records, bool]:
    import networkx as nx

    is_directed = bool(re.search(r"\bdirected\s+1", text))
    text = re.sub(r"(?m)(^|\s)graph\s*\[", " graph [ directed 1 multigraph 1 ", text, count=1)
    graph = nx.parse_gml(text.split("\n"), label=None)
    labels = {node: _cell(label) for node, label in graph.nodes(data="label")}
    if len(set(labels.values()) - {None}) == len(graph):  # GML's ids are then only positions
        graph = nx.relabel_nodes(graph, labels)
    return *_records(graph), is_directed


def _node_link(text: str) -> tuple[Records, Records, bool]:
    content = _flat(json.loads(text, parse_float=str))
    nodes, edges = (_only_list(content, keys) for keys in (NODE_KEYS, EDGE_KEYS))
    nodes = [_flat(node) if isinstance(node, dict) else {"id": node} for node in nodes]
    edges = [_flat(edge) if isinstance(edge, dict) else _listed_edge(edge) for edge in edges]
    key = next((key for key in ("id", "key", "name") if nodes and key in nodes[0]), "id")
    ids = [node.pop(key, place) for place, node in enumerate(nodes)]
    names = list(edges[0]) if edges else []
    places = None if {"source", "target"} <= {*names} else headers.find_ends(names)
    source, target = [names[place] for place in places] if places else ["source", "target"]
    ends = [(_end(edge.pop(source)), _end(edge.pop(target))) for edge in edges]
    # D3 may refer to a node by its position.
    are_numbers = all(type(end) is int and 0 <= end < len(ids) for pair in ends for end in pair)
    if are_numbers and not any(str(name).isdecimal() for name in ids):
        ends = [(ids[head], ids[tail]) for head, tail in ends]
    nodes = [node | {NODE_ID: name} for node, name in zip(nodes, ids, strict=True)]
    edges = [_edge(*pair, edge) for pair, edge in zip(ends, edges, strict=True)]
    return nodes, edges, content.get("directed") is not False


_PARSERS = {
    NetworkFormat.GRAPHML: _graphml,
    NetworkFormat.GEXF: _gexf,
    NetworkFormat.GML: _gml,
    NetworkFormat.NODE_LINK: _node_link,
}


def _bare(xml: str) -> str:
    """Drop comments, and the declaration, whose encoding no longer holds for decoded text."""
    return re.sub(
        r"(?s)\A\s*<\?xml.*?\?>|(<!\[CDATA\[.*?(?:\]\]>|\Z))|<!--.*?(?:-->|\Z)", r"\1", xml
    )


def _without_attribute(xml: str, element: str, name: str, value: str = "[^\"'<]*") -> str:
    return re.sub(rf"""(<{element}(?=\s)[^<>]*?)\s{name}\s*=\s*["']{value}["']""", r"\1", xml)


def _with_attribute(xml: str, element: str, name: str, value: str) -> str:
    xml = _without_attribute(xml, element, name)
    return re.sub(rf"<{element}(?=[\s>])", f'<{element} {name}="{value}"', xml)


def _require_all_edges(graph: Any, xml: str) -> None:
    """Refuse a file of which networkx has passed over a part."""
    if (lost := len(re.findall(r"<edge\s", xml)) - graph.number_of_edges()) > 0:
        raise ValueError(f"{lost:,} edge(s) are in a nested or second graph, or repeat an id")


def _records(graph: Any) -> tuple[Records, Records]:
    node_default, edge_default = (
        # networkx reads an empty default as "None".
        {name: value for name, value in graph.graph.get(key, {}).items() if value != "None"}
        for key in ("node_default", "edge_default")
    )
    nodes = [node_default | data | {NODE_ID: node} for node, data in graph.nodes(data=True)]
    edges = [_edge(head, tail, edge_default | data) for head, tail, data in graph.edges(data=True)]
    if graph.is_multigraph():  # its keys may be the relations
        for edge, (_, _, key) in zip(edges, graph.edges(keys=True), strict=True):
            edge.setdefault("key", None if str(key).isdecimal() else key)
    return nodes, edges


def _edge(source: Any, target: Any, data: dict[str, Any]) -> dict[str, Any]:
    """Return an edge's record. An attribute that is named like an end is left out."""
    if str(data.get("key")).isdecimal():  # it only numbers parallel edges
        del data["key"]
    return data | {"source": source, "target": target}


def _listed_edge(cells: Any) -> dict[str, Any]:
    if not isinstance(cells, list) or len(cells) not in (2, 3):
        raise ValueError(f"the edge {cells!r} is no object, pair or triple")
    return _edge(cells[0], cells[-1], {"relation": cells[1]} if len(cells) == 3 else {})


def _only_list(content: Mapping[str, Any], keys: tuple[str, ...]) -> list[Any]:
    found = [key for key in keys if isinstance(content.get(key), list)]
    if len(found) != 1:
        raise ValueError(f"it needs exactly one list that is called {' or '.join(keys)}")
    return list(content[found[0]])


def _flat(record: dict[str, Any]) -> dict[str, Any]:
    """Lift the keys that tools such as Cytoscape nest under `data` or a similar name."""
    for key in _CONTAINERS:
        if isinstance(record.get(key), dict):
            record = record.pop(key) | record
    return record


def _end(value: Any) -> Any:
    return value["id"] if isinstance(value, dict) else value


def _table(path: Path, first: list[str], records: Records, limit: int) -> pl.DataFrame:
    """Return a column for each key that has any value, after the columns `first`."""
    names = dict.fromkeys([*first, *(name for record in records for name in record)])
    size = _CELL_BYTES * len(names) * len(records)
    columns = {}
    for name in names:
        cells = [_cell(record.get(name)) for record in records] if size <= limit else []
        size += sum(map(len, filter(None, cells)))
        if size > limit:
            raise InputError(
                f"{path} has attributes that come to over {MAX_EXPANSION} times its size, which "
                "is the limit. Export it with fewer attributes, or with shorter defaults."
            )
        if name in first or any(cells):
            # Polars would take a name such as * or ^a$ for a pattern.
            columns[(_cell(name) or "").lstrip("*^") or "unnamed"] = pl.Series(
                cells, dtype=pl.String
            )
    return pl.DataFrame(columns)


def _cell(value: Any) -> str | None:
    """Return a value as text. A list's items are joined by bars, and anything deeper is null."""
    if isinstance(value, list):
        value = "|".join(str(item) for item in value if isinstance(item, str | int | float))
    if not isinstance(value, str | int | float) or value != value:  # NaN
        return None
    text = str(value)
    if not text.isascii():
        text = text.encode(errors="replace").decode()  # JSON allows half a surrogate pair
    return text or None

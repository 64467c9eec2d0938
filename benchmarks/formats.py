"""How the time and memory of reading each format grow with ten times the facts."""

import argparse
import bz2
import json
import lzma
import sys
import tempfile
import zipfile
from pathlib import Path

import networkx as nx
import numpy as np
import polars as pl
from measuring import print_row, run
from pyoxigraph import NamedNode, Quad, QueryResultsFormat, Store

E = "http://example.org/"
W3 = "http://www.w3.org/"
TIMED = (
    "import sys, time; from subspan.kg.io.read import read_facts; t = time.process_time(); "
    "graph, _ = read_facts(sys.argv[1], {}); "
    """print('{"seconds": %f, "facts": %d}' % (time.process_time() - t, len(graph.facts)))"""
)


def _lines(table, form):
    return "".join(form.format(*row) for row in table.iter_rows())


def _tsv(table):
    return table.write_csv(separator="\t").encode()


def _write_zip(table, path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("facts.tsv", _tsv(table))


def _write_xml(table, path):
    body = _lines(table, f'<r:Description r:about="{E}{{0}}"><{{1}} r:resource="{E}{{2}}"/></r:Description>\n')
    opening = f'<?xml version="1.0"?><r:RDF xmlns:r="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns="{E}">'
    path.write_text(f"{opening}{body}</r:RDF>")


def _write_json_ld(table, path):
    nodes = [{"@id": E + head, relation: {"@id": E + tail}} for head, relation, tail in table.iter_rows()]
    path.write_text(json.dumps({"@context": {"@vocab": E}, "@graph": nodes}))


def _network(table):
    return nx.MultiDiGraph((head, tail, {"relation": relation}) for head, relation, tail in table.iter_rows())


def _write_results(table, path):
    store = Store()
    store.bulk_extend(Quad(*(NamedNode(E + name) for name in row)) for row in table.iter_rows())
    store.query("SELECT ?s ?p ?o { ?s ?p ?o }").serialize(path, QueryResultsFormat.from_extension(path.suffix[1:]))


def _write_obo(table, path):
    links = table.group_by("head").agg(pl.format("relationship: {} {}", "relation", "tail").str.join("\n"))
    path.write_text("format-version: 1.2\n" + _lines(links, "\n[Term]\nid: {0}\nname: term {0}\n{1}\n"))


def _write_obo_graphs(table, path):
    edges = table.select(sub="head", pred="relation", obj="tail").to_dicts()
    nodes = [{"id": name, "lbl": f"term {name}"} for name in table["head"].unique()]
    path.write_text(json.dumps({"graphs": [{"nodes": nodes, "edges": edges}]}))


def _write_owl(table, path):
    prefixes = f"@prefix : <{E}> . @prefix owl: <{W3}2002/07/owl#> . @prefix rdfs: <{W3}2000/01/rdf-schema#> .\n"
    axiom = ":{} rdfs:subClassOf [ a owl:Restriction ; owl:onProperty :{} ; owl:someValuesFrom :{} ] .\n"
    path.write_text(prefixes + _lines(table, axiom))


WRITERS = {
    "tsv": lambda table, path: path.write_bytes(_tsv(table)),
    "csv": lambda table, path: table.write_csv(path, quote_style="always"),
    "tsv.bz2": lambda table, path: path.write_bytes(bz2.compress(_tsv(table))),
    "tsv.xz": lambda table, path: path.write_bytes(lzma.compress(_tsv(table), preset=1)),
    "zip": _write_zip,
    "parquet": pl.DataFrame.write_parquet,
    "jsonl": pl.DataFrame.write_ndjson,
    "json": pl.DataFrame.write_json,
    "xlsx": pl.DataFrame.write_excel,
    "nt": lambda table, path: path.write_text(_lines(table, f"<{E}{{}}> <{E}{{}}> <{E}{{}}> .\n")),
    "ttl": lambda table, path: path.write_text(f"@prefix : <{E}> .\n" + _lines(table, ":{} :{} :{} .\n")),
    "rdf": _write_xml,
    "jsonld": _write_json_ld,
    "wrapped.json": lambda table, path: path.write_text(f'{{"rows": {table.write_json()}}}'),
    "graphml": lambda table, path: nx.write_graphml(_network(table), path),
    "gexf": lambda table, path: nx.write_gexf(_network(table), path),
    "gml": lambda table, path: nx.write_gml(_network(table), path),
    "nodes.json": lambda table, path: path.write_text(json.dumps(nx.node_link_data(_network(table)))),
    "sparql.tsv": _write_results,
    "srj": _write_results,
    "srx": _write_results,
    "obo": _write_obo,
    "obo.json": _write_obo_graphs,
    "owl.ttl": _write_owl,
}


def write(count, path):
    """Write that many random facts, in the format that the suffix names."""
    head, relation, tail = np.random.default_rng(0).integers([count // 10, 50, count // 10], size=(count, 3)).T
    table = pl.DataFrame({"head": head, "relation": relation, "tail": tail}).cast(pl.String)
    table = table.select(head="e" + pl.col("head"), relation="r" + pl.col("relation"), tail="e" + pl.col("tail"))
    WRITERS[path.name.partition(".")[2]](table, path)
    print("{}")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--facts", type=int, default=100_000)
parser.add_argument("--only", nargs="+", choices=WRITERS, default=WRITERS, help="The formats to measure.")
parser.add_argument("--write", type=Path, help="Only write this file. A child does it, to keep this process small.")
arguments = parser.parse_args()
if arguments.write:
    sys.exit(write(arguments.facts, arguments.write))

print_row("Format", "CPU seconds", "At ten times", "Peak GB", "At ten times", header=True)
for suffix in arguments.only:
    results = []
    for count in (arguments.facts, 10 * arguments.facts):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"facts.{suffix}")
            run(sys.executable, __file__, "--facts", count, "--write", path)
            results.append(run(sys.executable, "-c", TIMED, path))
            assert results[-1]["facts"] > 0.99 * count
    small, large = results
    ratios = (f"×{large[key] / small[key]:.1f}" for key in ("seconds", "peak_gb"))
    print_row(suffix, small["seconds"], next(ratios), small["peak_gb"], next(ratios))

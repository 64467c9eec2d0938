"""Read an ontology in OBO, with obonet, or in OBO Graphs JSON. Both give ids like HP:0000118."""

import json
import re
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from typing import NamedTuple

import polars as pl
from pyoxigraph import Literal

from subspan.runtime.errors import InputError
from subspan.tables.text import text_blocks

_PURL = "http://purl.obolibrary.org/obo/"
_IRI = re.compile(rf"{re.escape(_PURL)}([A-Za-z]\w*)_([A-Za-z\d]+)")
_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*)')
_WORDS = ("name", "def", "synonym")
_ABOUT_RELATIONS = ("subPropertyOf", "inverseOf")
# These qualifiers mean none, at most, only, and under a condition. obonet drops all qualifiers.
_IS_NO_FACT = re.compile(
    r"(is_a|relationship):[^!{]*\{(?![^}]*minCardinality *= *.?[1-9])[^}]*\b"
    r"((minC|c)ardinality *= *.?0|maxCardinality|all_only *= *.?true|gci_relation)"
)
Row = tuple[str, str, str]


class OboFormat(Enum):
    """Each value is what messages call the format."""

    OBO = "OBO"
    JSON = "OBO Graphs JSON"


class Terms(NamedTuple):
    """What an ontology says of the terms that are not obsolete."""

    statements: pl.DataFrame
    """A block as `read_rdf` yields them. Names, definitions and synonyms are literals."""
    alternatives: list[tuple[str, str]]
    """Each alternative id, and its term."""


def read_obo(path: Path, form: OboFormat, chunks: Iterator[str]) -> Terms:
    """Read a whole ontology."""
    try:
        rows = _from_obo(path, chunks) if form is OboFormat.OBO else _from_json("".join(chunks))
        table = pl.DataFrame(
            [
                (head, tag, str(Literal(tail)) if tag in _WORDS else tail)
                for head, tag, tail in rows
            ],
            dict.fromkeys(("head", "relation", "tail"), pl.String),
            orient="row",
        )
    except InputError:
        raise
    except (ValueError, TypeError, AttributeError, KeyError, RecursionError) as error:
        cause = f"an entry has no {error}" if isinstance(error, KeyError) else str(error)
        cause = " ".join(cause.split())[:300]
        raise InputError(f"{path}: not valid {form.value} ({cause}). Correct it there.") from None
    relation = pl.col("relation")
    statements = table.filter(relation != "alt_id").with_columns(
        is_literal=relation.is_in(_WORDS), is_false=False, problem=pl.lit(None, pl.String)
    )
    alternatives = table.filter(relation == "alt_id").select("tail", "head").rows()
    return Terms(statements.with_row_index("line", 1), alternatives)


def as_iri(name: str) -> str:
    """Return the IRI that an id has in RDF."""
    return re.sub(r"^(\w+):(\w+)$", rf"{_PURL}\1_\2", name)


def _as_id(iri: str) -> str:
    match = _IRI.fullmatch(iri)
    return f"{match[1]}:{match[2]}" if match else iri


def _from_obo(path: Path, chunks: Iterator[str]) -> Iterator[Row]:
    from obonet.read import get_sections

    typedefs, terms, instances, _ = get_sections(_stanza_lines(path, chunks))
    for stanza in (*terms, *instances, *typedefs):
        if stanza.get("is_obsolete") == "true":
            continue
        for tag in _WORDS:
            values = stanza.get(tag, [])
            for value in [values] if isinstance(values, str) else values:
                quoted = tag != "name" and _QUOTED.match(value)
                yield stanza["id"], tag, _unescaped(quoted[1] if quoted else value)
    for stanza in (*terms, *instances):
        if stanza.get("is_obsolete") == "true":
            continue
        links = [f"{tag} {value}" for tag in ("is_a", "alt_id") for value in stanza.get(tag, [])]
        if "instance_of" in stanza:
            links.append(f"instance_of {stanza['instance_of']}")
        for link in (*links, *stanza.get("relationship", [])):
            words = re.sub(r"(?<!\\)[!{].*", "", link).split()
            if len(words) < 2:
                raise ValueError(f"{link.strip()!r} of {stanza['id']} has no target")
            yield stanza["id"], words[0], _unescaped(words[1])


def _stanza_lines(path: Path, chunks: Iterator[str]) -> Iterator[str]:
    """Yield a header, and a blank line before each stanza and nowhere else, as obonet needs."""
    yield "format-version: 1.2"
    for _, block in text_blocks(path, chunks):
        for line in filter(None, map(str.strip, block.split("\n"))):
            if line.startswith("["):
                yield ""
            if not _IS_NO_FACT.match(line):
                yield line


def _unescaped(text: str) -> str:
    return re.sub(r"\\(.)", lambda match: " " if match[1] in "nWt" else match[1], text)


def _from_json(text: str) -> Iterator[Row]:
    for graph in json.loads(text)["graphs"]:
        for edge in graph.get("edges", []):
            if edge["pred"] not in _ABOUT_RELATIONS:
                yield _as_id(edge["sub"]), _as_id(edge["pred"]), _as_id(edge["obj"])
        for node in graph.get("nodes", []):
            term = _as_id(node["id"])
            meta = node.get("meta") or {}
            if meta.get("deprecated"):
                continue
            words = [("name", node.get("lbl")), ("def", (meta.get("definition") or {}).get("val"))]
            words += [("synonym", synonym.get("val")) for synonym in meta.get("synonyms", [])]
            yield from ((term, tag, value) for tag, value in words if value)
            for value in meta.get("basicPropertyValues", []):
                if value.get("pred", "").endswith("#hasAlternativeId"):
                    yield term, "alt_id", value["val"]

"""Write a list of facts as RDF."""

import json
import logging
import re
from functools import partial
from typing import Any
from urllib.parse import quote

import polars as pl
from pyoxigraph import Literal, NamedNode, RdfFormat, parse

from subspan.kg.graph.same import OWL_SAME_AS, SAME_AS
from subspan.kg.io.decisions import REJECT
from subspan.kg.io.denials import negative_assertion
from subspan.kg.io.listings import MARK, NAMESPACE, STANDS_FOR, is_decisions_header
from subspan.kg.io.rdf import Namer
from subspan.kg.io.roles import PARTS

log = logging.getLogger(__name__)
_XSD = "http://www.w3.org/2001/XMLSchema#"
_DATATYPES = {
    r"-?\d+": "integer",
    r"-?\d+\.\d+": "decimal",
    r"-?\d+-\d\d-\d\d": "date",
    ".*T.*": "dateTime",
    ".*": "double",
}
_quoted = partial(json.dumps, ensure_ascii=False)  # so that nothing in a name can end a comment


def as_rdf(table: pl.DataFrame, is_number: pl.Series) -> str:
    """Return facts in N-Triples, which are Turtle too. A probability is a comment.

    A fact whose `decision` is to reject it becomes OWL's assertion that it is false. The tail of a
    row that `is_number` becomes a literal.
    """
    terms = _terms(table, is_number)
    lines = [MARK]
    for name, term in terms.items():
        if term.startswith('"') or _name_of(term) != name:
            lines.append(f"# {_quoted(_name_of(term))}{STANDS_FOR}{_quoted(name)}\n")
    is_decisions = is_decisions_header(table.columns)
    for number, row in enumerate(table.iter_rows(named=True)):
        head, relation = terms[row["head"]], terms[row["relation"]]
        tail = _literal(row["tail"]) if is_number[number] else terms[row["tail"]]
        note = f" # probability {row['probability']:.3g}" if "probability" in row else ""
        note = _decision_note(row) if is_decisions else note
        triples = [f"{head} {relation} {tail}"]
        if is_decisions and row["decision"] == REJECT:
            triples = negative_assertion(f"_:rejected{number}", head, relation, tail)
        lines += (f"{triple} .{note}\n" for triple in triples)
    return "".join(lines)


def _decision_note(row: dict[str, Any]) -> str:
    by = f" by {_quoted(row['reviewer'])}" if row.get("reviewer") else ""
    return f" # {row['decision']}ed{by}"


def _literal(number: str) -> str:
    datatype = next(kind for pattern, kind in _DATATYPES.items() if re.fullmatch(pattern, number))
    return str(Literal(number, datatype=NamedNode(_XSD + datatype)))


def _terms(table: pl.DataFrame, is_number: pl.Series) -> dict[str, str]:
    """Give each name a term of its own, which is valid in every place where the name stands."""
    heads, relations, _ = (set(table[part]) for part in PARTS)
    names = {*heads, *relations, *table["tail"].filter(~is_number)}
    taken = set(names)
    terms = {}
    for name in sorted(names):
        term = f"<{OWL_SAME_AS}>" if name == SAME_AS and name in relations else _term(name)
        is_iri = term.startswith("<") and not term.startswith("<<")
        fits = is_iri or not (name in relations or (name in heads and term[0] != "_"))
        is_shared = _name_of(term) != name and _name_of(term) in taken
        terms[name] = term if fits and not is_shared else _own_term(name)
        taken.add(_name_of(terms[name]))
    if changed := [n for n, term in terms.items() if term not in (n, f"<{n}>") and n != SAME_AS]:
        message = "%s name(s) are no valid IRIs, and are changed: %s becomes %s."
        log.warning(message, f"{len(changed):,}", changed[0], terms[changed[0]])
    return terms


def _term(name: str) -> str:
    """Return a name as RDF writes it. Only what parses as one term is passed on as it is."""
    if name.removeprefix("<").startswith(NAMESPACE):
        return _own_term(name)
    if name.startswith("<<( "):  # a statement about a statement
        parts = name[4:-4].split(" ")
        spellings = [f"<<( {' '.join(map(_term, parts))} )>>"] * (len(parts) == 3)
    else:
        escaped = quote(name, safe=":/?@!$&'()*+,;=~").replace("%23", "#", 1)
        escaped = re.sub("%25(?=[0-9A-Fa-f]{2})", "%", escaped)
        spellings = [name, f"<{name}>", f"<{escaped}>"]
    return next((text for text in spellings if _parsed(text) is not None), _own_term(name))


def _own_term(name: str) -> str:
    return f"<{NAMESPACE}{quote(name, safe='')}>"


def _name_of(term: str) -> str:
    """Return the name that reading gives a term."""
    return Namer(None)(_parsed(term))


def _parsed(text: str) -> Any:
    """Return the one term that a text is, or None."""
    try:
        quads = list(parse(f"<a:> <a:> {text} .", RdfFormat.N_TRIPLES))
    except SyntaxError:
        return None
    # Whatever follows the term, such as a comment, is missing from the parsed one.
    is_whole = len(quads) == 1 and (text.startswith("<<( ") or str(quads[0].object) == text)
    return quads[0].object if is_whole else None

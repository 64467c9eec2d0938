"""Save a table of answers, as a table or as RDF."""

import json
import logging
import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import polars as pl

from subspan.kg.graph.same import OWL_SAME_AS, SAME_AS
from subspan.kg.io.decisions import REJECT
from subspan.kg.io.denials import negative_assertion
from subspan.kg.io.listings import MARK, NAMESPACE, holds_answers
from subspan.runs import outputs
from subspan.runtime import files
from subspan.tables import save

log = logging.getLogger(__name__)
RDF_FORMATS = ("nt", "ttl")
_DECISION_COLUMNS = ["decision", "time", "reviewer"]


def prepare(
    path: Path,
    inputs: Iterable[Path | None],
    force: bool,
    more_formats: Iterable[str] = RDF_FORMATS,
    scored: Path | None = None,
) -> None:
    """Refuse an output that could not be written, before the work that it is to hold."""
    save.format_of(path, (*save.FORMATS, *more_formats))
    outputs.make_way(path, partial(holds_answers, scored=scored), inputs, force)


def save_answers(table: pl.DataFrame, path: Path) -> int:
    """Write answers in the format that the suffix names, and return how many that is."""
    if save.format_of(path, (*save.FORMATS, *RDF_FORMATS)) not in RDF_FORMATS:
        save.save_table(table, path)
        return table.height
    if "verdict" in table.columns:
        log.info("RDF states whatever it holds, so it gets only the facts whose verdict is yes.")
        table = table.filter("verdict")
    if "known_false" in table.columns:
        table = table.filter(~pl.col("known_false"))
    lines = statements(table)
    with files.replacing(path) as temporary:
        temporary.write_text("".join([MARK, *lines]), encoding="utf-8")
    return len(lines)


def statements(table: pl.DataFrame) -> list[str]:
    """Return each fact in N-Triples, which are Turtle too. A probability is a comment.

    A fact whose `decision` is to reject it becomes OWL's assertion that it is false.
    """
    table = table.with_columns(pl.col("relation").replace(SAME_AS, OWL_SAME_AS))
    names = pl.concat(table["head", "relation", "tail"].get_columns()).unique().sort()
    terms = {name: _term(name) for name in names}
    if changed := [name for name, term in terms.items() if term not in (name, f"<{name}>")]:
        message = "%s name(s) are no valid IRIs, and are changed: %s becomes %s."
        log.warning(message, f"{len(changed):,}", changed[0], terms[changed[0]])
    is_decisions = table.columns[-3:] == _DECISION_COLUMNS and "probability" not in table
    lines: list[str] = []
    for row in table.iter_rows(named=True):
        head, relation, tail = (terms[row[part]] for part in ("head", "relation", "tail"))
        note = f" # probability {row['probability']:.3g}" if "probability" in row else ""
        note = _decision_note(row) if is_decisions else note
        triples = [f"{head} {relation} {tail}"]
        if is_decisions and row["decision"] == REJECT:
            triples = negative_assertion(f"_:rejected{len(lines)}", head, relation, tail)
        if _is_resource(head) and _is_resource(relation) and relation[0] == "<":
            lines.append("".join(f"{triple} .{note}\n" for triple in triples))
    if left_out := table.height - len(lines):
        log.warning("%s fact(s) are about a literal, which RDF cannot say.", f"{left_out:,}")
    return lines


def _decision_note(row: dict[str, Any]) -> str:
    # The name is quoted, so that nothing in it can end the comment.
    by = f" by {json.dumps(row['reviewer'], ensure_ascii=False)}" if row["reviewer"] else ""
    return f" # {row['decision']}ed{by}"


def _is_resource(term: str) -> bool:
    return not term.startswith(('"', "<<"))


def _term(name: str) -> str:
    """Return a name as RDF writes it. Only what parses as one term is passed on as it is."""
    if name.startswith("<<( "):  # a statement about a statement
        parts = name[4:-4].split(" ")
        spellings = [f"<<( {' '.join(map(_term, parts))} )>>"] * (len(parts) == 3)
    else:
        escaped = quote(name, safe=":/?@!$&'()*+,;=~").replace("%23", "#", 1)
        escaped = re.sub("%25(?=[0-9A-Fa-f]{2})", "%", escaped)
        spellings = [name, f"<{name}>", f"<{escaped}>"]
    return next(filter(_is_one_term, spellings), f"<{NAMESPACE}{quote(name, safe='')}>")


def _is_one_term(text: str) -> bool:
    from pyoxigraph import RdfFormat, parse

    try:
        quads = list(parse(f"<a:> <a:> {text} .", RdfFormat.N_TRIPLES))
    except SyntaxError:
        return False
    # Whatever follows the term, such as a comment, is missing from the parsed one.
    return len(quads) == 1 and (text.startswith("<<( ") or str(quads[0].object) == text)

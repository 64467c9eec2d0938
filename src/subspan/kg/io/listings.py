"""Recognise the files of answers that subspan itself has written."""

import re
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from subspan.runs import outputs
from subspan.tables.parquet import is_parquet

MARK = "# Facts that subspan listed\n"
"""The first line of answers in RDF."""
SCRIPT_MARK = "-- Corrections that subspan proposes"
"""The first line of a SQL script."""
CYPHER_MARK = "// Facts that subspan listed\n"
"""The first line of a Cypher script."""
STANDS_FOR = " stands for "
"""In RDF, a comment gives each name that its term would not show: `# "TERM" stands for "NAME"`."""
NAMESPACE = "urn:subspan:"
"""In RDF output, the prefix of names that are not IRIs."""
_LABELS = "(,head_label,relation_label,tail_label)?"
_FACTS = f"head,relation,tail{_LABELS}"
_SCORED = f"{_FACTS},score,probability,verdict,known(,known_false)?"
_DECISIONS = f"{_FACTS},decision,time"
_DECIDED = rb' \. # (accepted|rejected)( by ".*")?$'
_NOTE = re.compile(rb"^# | \. # probability |" + _DECIDED)
_HEADERS = (
    f"{_FACTS},probability,reason(,implied)?",
    f"query,rank,{_FACTS},score,probability,known(,reason)?",
    _SCORED,
    f"{_FACTS},score,probability,known,checked(,replacement_(head|tail|probability)(_label)?)+"
    "(,reason)?",
    f"{_DECISIONS}(,reviewer)?",
    "relation,rule,confidence,support",
)


def is_own_header(names: Sequence[str]) -> bool:
    """Say whether a table is a list of subspan's. The user may have added columns at its end."""
    header = ",".join(names)
    return any(re.match(f"{pattern}(,|$)", header) for pattern in _HEADERS)


def is_decisions_header(names: Sequence[str]) -> bool:
    """Like `is_own_header`, for a list of decisions."""
    return re.match(f"{_DECISIONS}(,|$)", ",".join(names)) is not None


def holds_decisions(source: object) -> bool:
    """Say whether a DataFrame or an uncompressed file is a list of decisions."""
    if not isinstance(source, Path):
        return isinstance(source, pl.DataFrame) and is_decisions_header(source.columns)
    if not source.is_file():
        return False
    opening = outputs.opening_of(source)
    if not opening.startswith(MARK.encode()):
        # Opening a table can be slow, and most files show at once that they are no such list.
        is_likely = b"decision" in opening or is_parquet(source)
        return is_likely and is_decisions_header(outputs.columns_of(source))
    with source.open("rb") as lines:
        first = next((line for line in lines if not line.startswith(b"#")), b"")
    return re.search(_DECIDED, first) is not None


def is_script(path: Path) -> bool:
    """Say whether a file is a SQL script that subspan wrote."""
    return outputs.opening_of(path).startswith(SCRIPT_MARK.encode())


def holds_answers(path: Path, scored: Path | None = None) -> bool:
    """Say whether subspan wrote a file, and the user has added no column or statement to it.

    The file may also have the columns of the input `scored`, because scoring copies them.
    """
    opening = outputs.opening_of(path)
    if opening.startswith(CYPHER_MARK.encode()):
        return True
    if opening.startswith(MARK.encode()):
        with path.open("rb") as lines:
            next(lines)
            return all(_NOTE.search(line) for line in lines)
    header = ",".join(outputs.columns_of(path))
    carried = outputs.columns_of(scored) if scored and scored.is_file() else []
    extra = "|".join([r"column_\d+", *map(re.escape, carried)])
    patterns = *_HEADERS, f"{_SCORED}(,(input_)*({extra}))*"
    return any(re.fullmatch(pattern, header) for pattern in patterns)

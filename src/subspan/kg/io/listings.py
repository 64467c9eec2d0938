"""Recognise the files of answers that subspan itself has written."""

import re
from pathlib import Path

from subspan.runs import outputs

MARK = "# Facts that subspan listed\n"
"""The first line of answers in RDF."""
SCRIPT_MARK = "-- Corrections that subspan proposes"
"""The first line of a SQL script."""
NAMESPACE = "urn:subspan:"
"""In RDF output, the prefix of names that are not IRIs."""
_LABELS = "(,head_label,relation_label,tail_label)?"
_FACTS = f"head,relation,tail{_LABELS}"
_SCORED = f"{_FACTS},score,probability,verdict,known(,known_false)?"
_NOTE = re.compile(rb' \. # (probability |(accepted|rejected)( by ".*")?$)')
_HEADERS = (
    f"{_FACTS},probability,reason(,implied)?",
    f"query,rank,{_FACTS},score,probability,known(,reason)?",
    _SCORED,
    f"{_FACTS},score,probability,known,checked(,replacement_(head|tail|probability)(_label)?)+"
    "(,reason)?",
    f"{_FACTS},decision,time(,reviewer)?",
    "relation,rule,confidence,support",
)


def is_script(path: Path) -> bool:
    """Say whether a file is a SQL script that subspan wrote."""
    return outputs.opening_of(path).startswith(SCRIPT_MARK.encode())


def holds_answers(path: Path, scored: Path | None = None) -> bool:
    """Say whether subspan wrote a file, and the user has added no column or statement to it.

    The file may also have the columns of the input `scored`, because scoring copies them.
    """
    if outputs.opening_of(path).startswith(MARK.encode()):
        with path.open("rb") as lines:
            next(lines)
            return all(_NOTE.search(line) for line in lines)
    header = ",".join(outputs.columns_of(path))
    carried = outputs.columns_of(scored) if scored and scored.is_file() else []
    extra = "|".join([r"column_\d+", *map(re.escape, carried)])
    patterns = *_HEADERS, f"{_SCORED}(,(input_)*({extra}))*"
    return any(re.fullmatch(pattern, header) for pattern in patterns)

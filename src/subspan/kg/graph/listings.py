"""How to recognise a file in which subspan has listed answers."""

import re
from pathlib import Path

from subspan.runs import outputs

MARK = "# Facts that subspan listed\n"
"""The first line of answers in RDF."""
NAMESPACE = "urn:subspan:"
"""In RDF, it goes before names that are no IRIs."""
_LABELS = "(,head_label,relation_label,tail_label)?"
_FACTS = f"head,relation,tail{_LABELS}"
_HEADERS = (
    f"{_FACTS},probability,reason",
    f"query,rank,{_FACTS},score,probability,known(,reason)?",
    f"{_FACTS},score,probability,verdict,known(,known_false)?",
    f"{_FACTS},score,probability,known,checked(,replacement_(head|tail|probability)(_label)?)+",
    "relation,rule,confidence,support",
)


def holds_answers(path: Path) -> bool:
    """Say whether a file is as a command wrote it, with no column or statement of the user's."""
    if outputs.opening_of(path).startswith(MARK.encode()):
        with path.open("rb") as lines:
            next(lines)
            return all(b" . # probability " in line for line in lines)
    header = ",".join(outputs.columns_of(path))
    return any(re.fullmatch(pattern, header) for pattern in _HEADERS)

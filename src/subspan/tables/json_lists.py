"""One JSON list, cut into its rows as it is read, so that its size and its lines do not matter."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator

from subspan.runtime.errors import InputError
from subspan.tables.text import MAX_LINE

_BETWEEN = re.compile(r"[\s,]*")
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)


def opens_as_list(text: str) -> bool:
    """Say whether a text opens with a JSON list of rows, or with an empty list."""
    return re.match(r'\s*\[\s*(\{\s*["}]|\[\s*["\d-]|\]\s*\Z)', text) is not None


def listed_blocks(name: str, chunks: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Yield a list's rows as blocks of JSON Lines, each with the number of its first row."""
    number = 1
    text = ""
    is_open = False
    for chunk in itertools.chain(chunks, [None]):
        text += chunk or ""
        rows: list[str] = []
        start = 0
        while (start := _skip(text, start)) < len(text):
            if text[start] == ("]" if is_open else "["):  # files that were joined have several
                is_open = not is_open
                start += 1
                continue
            try:
                _, end = _DECODER.raw_decode(text, start)
            except (ValueError, RecursionError) as error:
                if chunk is not None and len(text) - start <= MAX_LINE:
                    break  # the rest of the row may be in the next chunk
                cause = getattr(error, "msg", "it is nested past the limit of depth")
                raise InputError(
                    f"{name}, row {number + len(rows)} of the list: not valid JSON ({cause}), or "
                    f"past the limit of {MAX_LINE:,} characters. Correct it there."
                ) from None
            rows.append(text[start:end].replace("\n", " ") + "\n")
            start = end
        text = text[start:]
        yield number, "".join(rows)
        number += len(rows)
    if is_open:
        raise InputError(f"{name} is cut short: its JSON list is not closed. Write it again.")


def _skip(text: str, start: int) -> int:
    between = _BETWEEN.match(text, start)
    return between.end() if between else start

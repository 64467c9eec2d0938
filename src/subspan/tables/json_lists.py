"""One JSON list, cut into its rows as it is read, so that its size and its lines do not matter.

The list may be the whole text, or the one list of rows inside an object.
"""

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from subspan.runtime.errors import InputError
from subspan.tables.text import MAX_LINE

_BETWEEN = re.compile(r"[\s,]*")
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)
_ROWS = re.compile(r'\[\s*(\{\s*["}]|\[\s*["\d-])')
_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[\]]')
_OBJECT = re.compile(r'\s*\{\s*("|\Z)')
_ONLY_EMPTY_LIST = re.compile(r'\s*\{\s*("[^"]*")\s*:\s*(?=\[\s*\]\s*\})')
_COLUMN_NAMES = re.compile(r'"(columns|fields|headers?|keys)"\s*:\s*\[\s*"')


class InnerList(NamedTuple):
    """A list of rows inside a JSON object."""

    key: str
    start: int


def opens_as_list(text: str) -> bool:
    """Say whether a text opens with a JSON list of rows, or with an empty list."""
    return re.match(rf"\s*({_ROWS.pattern}|\[\s*\]\s*\Z)", text) is not None


def may_hide_list(opening: str) -> bool:
    """Say whether `inner_list` needs more of a text than this opening."""
    return bool(_OBJECT.match(opening)) and len(opening) <= MAX_LINE and not _is_lines(opening)


def inner_list(opening: str) -> InnerList | None:
    """Find the list of rows in the object that opens a text.

    JSON Lines have none, because each object is a row. Objects with no other key are the exception.
    """
    if not _OBJECT.match(opening):
        return None
    if empty := _ONLY_EMPTY_LIST.match(opening):
        return InnerList(empty[1].strip('"'), empty.end())
    if not _is_lines(opening):
        return _next_list(opening, 0)
    if len(first_line_object(opening)) != 1:
        return None
    return _next_list(opening[: opening.index("\n", opening.index("{"))], 0)


def first_line_object(opening: str) -> dict[str, Any]:
    """Return the object on a text's first line. It is empty if that line is no whole object."""
    try:
        return dict(json.loads(opening.lstrip().partition("\n")[0]))
    except (ValueError, TypeError, RecursionError):
        return {}


def _is_lines(opening: str) -> bool:
    """Say whether a second object opens on the second line."""
    return re.match(r"\s*+[^\n]*+(?<![\[,])\n\s*+\{", opening) is not None


def _next_list(text: str, start: int) -> InnerList | None:
    key = ""
    depth = 0
    for token in _TOKEN.finditer(text, start):
        if token[0] == "[":
            if not depth and _ROWS.match(text, token.start()):
                return InnerList(key, token.start())
            depth += 1
        elif token[0] == "]":
            depth -= 1
        else:
            key = token[0].strip('"')
    return None


def listed_blocks(
    name: str, chunks: Iterable[str], inner: InnerList | None = None
) -> Iterator[tuple[int, str]]:
    """Yield a list's rows as blocks of JSON Lines, each with the number of its first row.

    With `inner`, the first chunk must reach to that list.
    """
    number = 1
    text = ""
    is_open = False
    start = inner.start if inner else 0
    is_first = True
    for chunk in itertools.chain(chunks, [None]):
        text += chunk or ""
        if inner and is_first:
            _refuse_named_columns(name, text, inner)
        rows: list[str] = []
        while (start := _skip(text, start)) < len(text):
            if inner and not is_open and not is_first:
                if (following := _joined_list(name, text, start, inner.key)) is None:
                    break
                start = following
            is_first = False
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
        start = 0
        yield number, "".join(rows)
        number += len(rows)
    if is_open or (inner and not text.rstrip().endswith("}")):
        raise InputError(f"{name} is cut short: its JSON list is not closed. Write it again.")
    if inner and re.search(r"\}\s*\{(?!\s*\"[^\"]*\"\s*:\s*\[\s*\])", text):
        raise InputError(
            f"{name} has more objects after the one that holds the list {inner.key!r}. "
            "Write one object on each line, or one list of them."
        )


def _refuse_named_columns(name: str, opening: str, inner: InnerList) -> None:
    """Refuse rows that are lists if their columns are named elsewhere, in any order."""
    are_lists = re.compile(r"\[\s*\[").match(opening, inner.start)
    if are_lists and (names := _COLUMN_NAMES.search(opening)):
        raise InputError(
            f"{name} has its rows in {inner.key!r}, and their column names in {names[1]!r}. "
            'Write each row as an object, as pandas does with orient="records".'
        )


def _joined_list(name: str, text: str, start: int, key: str) -> int | None:
    """Return where the next file's list starts, if files were joined. Refuse any other list."""
    following = _next_list(text, start)
    if following is None:
        if len(text) - start > MAX_LINE:
            raise InputError(
                f"{name} goes on after the list {key!r}, past the limit of {MAX_LINE:,} "
                "characters. Save that list alone."
            )
        return None
    seam = rf'(\s*\}}\s*\{{\s*"{re.escape(key)}"\s*:\s*(\[\s*\])?)+'
    if not re.fullmatch(seam, text[start : following.start]):
        raise InputError(
            f"{name} has several lists of rows, such as {key!r} and {following.key!r}. "
            "Save the one that you mean as a file, for example with jq."
        )
    return following.start


def _skip(text: str, start: int) -> int:
    between = _BETWEEN.match(text, start)
    return between.end() if between else start

"""JSON Lines."""

import json
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import polars as pl

from subspan.runtime.errors import InputError
from subspan.tables.dialect import numbered_lines
from subspan.tables.table import Table

log = logging.getLogger(__name__)
Key = tuple[str | int, ...]
"""The way from a row to one of its values."""
MAX_LATE_KEYS = 200  # more would be data, as in an object that is keyed by ids
_DEEPEST = 8
_JOINED = ("*|*",)  # the last step of a key whose list is wanted as text
_OPENING = re.compile(
    r'\s*(\[\s*)?(\{\s*"[^\n]*?"\s*:|\[\s*("[^\n]*?"|-?[\d.]+)\s*,)|\s*\[\s*\]\s*\Z'
)
_CELLS = pl.col(r"^\d+$")
_PROBLEM = pl.when(pl.all_horizontal(_CELLS.is_null())).then(
    pl.lit("not valid JSON, or without any known key")
)


def opens_as_json(text: str, is_stream: bool = False) -> bool:
    """Say whether a text opens with a JSON object, or with a list of names or of rows.

    A stream may open with half a line, as a log does that is joined in its middle.
    """
    if is_stream and opens_as_json(text.partition("\n")[2]):
        return True
    return _OPENING.match(text[: 2**16]) is not None


class JsonTable(Table):
    """Rows are lists or objects. A key of a nested object is a column too, such as `user.name`.

    `surveyed` are blocks in which to look for keys: all of a file's, since one may first appear
    late, and the opening of a pipe. A missing or nested cell is null.
    """

    def __init__(
        self,
        name: str,
        opening: str,
        surveyed: Iterable[tuple[int, str]],
        blocks: Iterator[tuple[int, str]],
        is_stream: bool,
        is_live: bool,
    ) -> None:
        self.name = name
        self._is_stream = is_stream
        self.is_live = is_live
        self._blocks = blocks
        first = self._first_row(opening)
        self._is_nested: dict[Key, bool] = dict(_keys_of(first))
        self._most = len(self._is_nested) + MAX_LATE_KEYS
        if isinstance(first, dict):
            for block in surveyed:
                self._add_keys(numbered_lines(*block))
            self.header = [_name_of(key) for key in self._is_nested]
        self._keys = list(self._is_nested)
        self.width = len(self._keys)
        self.nested = {place for place, key in enumerate(self._keys) if self._is_nested[key]}

    def _first_row(self, opening: str) -> Any:
        if not opening.strip():
            return [""] * 3
        skipped = len(opening) - len(opening.lstrip())
        if self._is_stream and not opens_as_json(opening):  # it may be malformed like any other
            skipped = opening.index("\n") + 1
        try:
            return _load(opening[skipped:].partition("\n")[0])
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "it is nested past the limit of depth")
            line = 1 + opening.count("\n", 0, skipped)
            raise InputError(
                f"{self.name}, line {line}: not valid JSON ({cause}). "
                "Write one object on each line, or one list of them."
            ) from None

    def _add_keys(self, lines: pl.DataFrame) -> list[tuple[int, Key]]:
        """Take in the keys of some lines, and return the new ones, each with its first line."""
        # One line stands for all that have the same keys.
        shape = pl.col("text").str.extract_all(r'"[^"]*"\s*:(\s*[\[{n])?').list.join("")
        added = []
        for line, text in lines.filter(shape.is_first_distinct()).iter_rows():
            if len(self._is_nested) > self._most:
                break
            row = _try_load(text)
            for key, is_nested in _keys_of(row) if isinstance(row, dict) else ():
                if key not in self._is_nested and len(self._is_nested) <= self._most:
                    added.append((line, key))
                    self._is_nested[key] = is_nested
            if len(self._is_nested) > self._most:
                message = "%s, line %d: past the limit of %d keys that the first row lacks. %s"
                log.warning(message, self.name, line, MAX_LATE_KEYS, "Later ones are not read.")
        return added

    def _read(self, places: Sequence[int], size: int) -> Iterator[pl.DataFrame]:
        keys = [self._keys[place] + _JOINED * (place in self.joined) for place in places]
        for block in self._blocks:
            lines = numbered_lines(*block)
            for line, key in self._add_keys(lines) if self.is_live and self.header else ():
                message = "%s, line %d: the key %r is not read, since the first rows lack it."
                log.warning(message, self.name, line, _name_of(key))
            yield _from_lines(lines, keys).with_columns(problem=_PROBLEM)

    def keyed_blocks(self) -> Iterator[tuple[list[str], pl.DataFrame]]:
        """Yield the names of all keys of plain values so far, and a block with their columns."""
        for block in self._blocks:
            lines = numbered_lines(*block)
            if self.is_live:
                self._add_keys(lines)
            keys = [key for key, is_nested in self._is_nested.items() if not is_nested]
            cells = _from_lines(lines, keys).with_columns(problem=_PROBLEM)
            yield list(map(_name_of, keys)), cells


def _keys_of(row: Any, above: Key = ()) -> Iterator[tuple[Key, bool]]:
    """Yield each key of a row, and whether its value is nested."""
    for name, value in row.items() if isinstance(row, dict) else enumerate(row):
        yield (*above, name), isinstance(value, dict | list)
        if isinstance(row, dict) and isinstance(value, dict) and len(above) < _DEEPEST:
            yield from _keys_of(value, (*above, name))


def _name_of(key: Key) -> str:
    return ".".join(map(str, key)).encode(errors="replace").decode()


def _from_lines(lines: pl.DataFrame, keys: Sequence[Key]) -> pl.DataFrame:
    """Let Polars pick the cells, and parse again whatever it may have read inexactly."""
    text = pl.col("text")
    lines = lines.filter(text.str.strip_chars(" \t\x1a") != "")
    if not all(re.fullmatch(r"[\w .:@-]+", str(step)) for key in keys for step in key):
        return _from_rows(lines, keys)  # JSONPath would need these escaped
    paths = ("$" + "".join(f"[{step!r}]" for step in key) for key in keys)
    cells = {str(i): text.str.json_path_match(path) for i, path in enumerate(paths)}
    block = lines.with_columns(**cells)
    # Polars rounds numbers that are no 64-bit integers.
    is_inexact = _CELLS.str.contains(r"^[\[{]|^-?\d+[.e][-+e\d]*$").fill_null(False)
    is_doubtful = pl.any_horizontal(is_inexact) | pl.all_horizontal(_CELLS.is_null())
    exact = _from_rows(block.filter(is_doubtful), keys)
    return pl.concat([block.filter(~is_doubtful).drop("text"), exact]).sort("line")


def _from_rows(lines: pl.DataFrame, keys: Sequence[Key]) -> pl.DataFrame:
    schema = {"line": pl.Int64, **{str(i): pl.String for i in range(len(keys))}}
    rows = zip(lines["line"], map(_try_load, lines["text"]), strict=True)
    cells = [(line, *(_cell(row, key) for key in keys)) for line, row in rows]
    return pl.DataFrame(cells, schema, orient="row")


def _load(text: str) -> Any:
    return json.loads(text, parse_int=str, parse_float=str, parse_constant=lambda _: None)


def _try_load(text: str) -> Any:
    try:
        return _load(text)
    except (ValueError, RecursionError):
        return None


def _cell(value: Any, key: Key) -> str | None:
    if key[-1:] == _JOINED:
        count = len(items) if isinstance(items := _value(value, key[:-1]), list) else 0
        cells = (_cell(items, (place,)) for place in range(count))
        return "|".join(filter(None, cells)) or _cell(items, ())
    value = _value(value, key)
    if isinstance(value, str):
        return value.encode(errors="replace").decode()  # JSON allows half a surrogate pair
    return json.dumps(value) if isinstance(value, bool) else None


def _value(value: Any, key: Key) -> Any:
    for step in key:
        if isinstance(value, list):
            value = dict(enumerate(value))
        value = value.get(step) if isinstance(value, dict) else None
    return value

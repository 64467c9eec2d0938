"""JSON Lines, or one JSON list of rows."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import polars as pl

from subspan.runtime.errors import InputError
from subspan.tables.dialect import numbered_lines
from subspan.tables.table import Table

_OPENING = re.compile(
    r'\s*(\[\s*)?(\{\s*"[^\n]*?"\s*:|\[\s*("[^\n]*?"|-?[\d.]+)\s*,)|\s*\[\s*\]\s*\Z'
)
_CELLS = pl.col(r"^\d+$")


def opens_as_json(text: str, is_stream: bool = False) -> bool:
    """Say whether a text opens with a JSON object, or with a list of names or of rows.

    A stream may open with half a line, as a log does that is joined in its middle.
    """
    if is_stream and opens_as_json(text.partition("\n")[2]):
        return True
    return _OPENING.match(text[: 2**16]) is not None


class JsonTable(Table):
    """Rows are lists, or objects with the first one's keys. Missing or nested cells are null."""

    def __init__(
        self, name: str, opening: str, blocks: Iterator[tuple[int, str]], is_stream: bool
    ) -> None:
        self.name = name
        self._is_stream = is_stream
        self._blocks = blocks
        self._listed = None
        if re.match(r"\s*\[\s*[\[{\]]", opening):
            self._listed = self._parse("".join(text for _, text in self._blocks), 1)
            first = self._listed[0] if self._listed else [""] * 3
        else:
            skipped = len(opening) - len(opening.lstrip())
            if not opens_as_json(opening):  # a stream's first line may be malformed like any other
                skipped = opening.index("\n") + 1
            line = 1 + opening.count("\n", 0, skipped)
            first = self._parse(opening[skipped:].partition("\n")[0], line)
        self.header = list(first) if isinstance(first, dict) else None
        self.width = len(first)

    def _read(self, places: Sequence[int], size: int) -> Iterator[pl.DataFrame]:
        keys = [self.header[place] if self.header else place for place in places]
        problem = pl.when(self._is_stream, pl.all_horizontal(_CELLS.is_null())).then(
            pl.lit("not valid JSON, or without any key of the first row")
        )
        if self._listed is not None:
            yield _from_rows(enumerate(self._listed, 1), keys).with_columns(problem=problem)
        for block in self._blocks:  # one list has left none
            yield _from_lines(numbered_lines(*block), keys).with_columns(problem=problem)

    def _parse(self, text: str, line: int) -> Any:
        try:
            return _load(text)
        except (ValueError, RecursionError) as error:
            line += getattr(error, "lineno", 1) - 1
            raise InputError(
                f"{self.name}, line {line}: not valid JSON ({getattr(error, 'msg', error)}). "
                "Write one object on each line, or one list of them."
            ) from None


def _from_lines(lines: pl.DataFrame, keys: Sequence[str | int]) -> pl.DataFrame:
    """Let Polars pick the cells, and parse again whatever it may have read inexactly."""
    text = pl.col("text")
    cells = {
        str(i): text.str.json_path_match(f"$[{key!r}]")
        if re.fullmatch(r"[\w -]+", str(key))
        else pl.lit(None, pl.String)
        for i, key in enumerate(keys)
    }
    block = lines.filter(text.str.strip_chars(" \t\x1a") != "").with_columns(**cells)
    # Polars rounds numbers that are no 64-bit integers.
    is_doubtful = pl.any_horizontal(
        _CELLS.str.contains(r"^[\[{]|^-?\d+[.e][-+e\d]*$").fill_null(True)
    )
    doubtful = block.filter(is_doubtful)
    exact = _from_rows(zip(doubtful["line"], map(_try_load, doubtful["text"]), strict=True), keys)
    return pl.concat([block.filter(~is_doubtful).drop("text"), exact]).sort("line")


def _from_rows(rows: Iterable[tuple[int, Any]], keys: Sequence[str | int]) -> pl.DataFrame:
    schema = {"line": pl.Int64, **{str(i): pl.String for i in range(len(keys))}}
    return pl.DataFrame([(line, *_cells(row, keys)) for line, row in rows], schema, orient="row")


def _load(text: str) -> Any:
    return json.loads(text, parse_int=str, parse_float=str, parse_constant=lambda _: None)


def _try_load(text: str) -> Any:
    try:
        return _load(text)
    except (ValueError, RecursionError):
        return None


def _cells(row: Any, keys: Sequence[str | int]) -> Iterator[str | None]:
    if not isinstance(row, dict):
        row = dict(enumerate(row)) if isinstance(row, list) else {}
    for value in map(row.get, keys):
        if isinstance(value, str):
            yield value.encode(errors="replace").decode()  # JSON allows half a surrogate pair
        else:
            yield json.dumps(value) if isinstance(value, bool) else None

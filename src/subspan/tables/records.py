"""Tables whose cells have names or types: Parquet and JSON. Cells come out as text, as from a delimited file."""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from subspan.runtime.errors import InputError
from subspan.tables.text import open_text, text_blocks

_ROWS_PER_BLOCK = 2**19


def is_parquet(path: Path) -> bool:
    """Say whether a file opens with Parquet's mark, or is named as if it did."""
    try:
        with path.open("rb") as file:
            return (
                re.match(rb"PAR1[\x00-\x08\x10-\x1f]", file.read(5)) is not None
                or path.suffix.lower() == ".parquet"
            )
    except OSError:
        return False


def is_json(path: Path) -> bool:
    """Say whether a file opens with a JSON object, or with a list of names or of rows."""
    with open_text(path) as file:
        return opens_as_json(file.read(2**16))


def opens_as_json(text: str) -> bool:
    """Say the same of a text."""
    return bool(
        re.match(
            r'\s*(\[\s*)?(\{\s*"[^\n]*?"\s*:|\[\s*("[^\n]*?"|-?[\d.]+)\s*,)|\s*\[\s*\]\s*\Z',
            text[: 2**16],
        )
    )


class ParquetTable:
    """A Parquet file, read in blocks."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._reading():
            self._scan = pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False)
            schema = self._scan.collect_schema()
        self.header = schema.names()
        self.kinds = schema.dtypes()
        self.width = len(self.header)

    def select(self, places: Sequence[int], rows: int = _ROWS_PER_BLOCK) -> Iterator[pl.DataFrame]:
        """Yield blocks of `line`, which counts rows from 1, and the columns at `places`."""
        with self._reading():
            line = 1
            chosen = self._scan.select(
                pl.nth(place).alias(str(i)) for i, place in enumerate(places)
            )
            for block in chosen.collect_batches(chunk_size=rows):
                yield pl.DataFrame([as_text(column) for column in block]).with_row_index(
                    "line", line
                )
                line += block.height

    def whole(self) -> pl.DataFrame:
        """Return all rows, with their own types."""
        with self._reading():
            return self._scan.collect()

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise InputError(
                f"Cannot read {self.path} as Parquet: {error}. Copy or write it again."
            ) from None


class JsonTable:
    """JSON Lines, or one JSON list. Each row is an object, with the keys of the first, or a list."""

    def __init__(self, path: Path, blocks: Iterator[tuple[int, str]] | None = None) -> None:
        self.path = path
        blocks = blocks or text_blocks(path)
        start, opening = next((block for block in blocks if block[1].strip()), (1, ""))
        self._blocks = itertools.chain([(start, opening)], blocks)
        self._is_one_list = bool(re.match(r"\s*\[\s*[\[{\]]", opening))
        self._rows = (
            self._parse("".join(text for _, text in self._blocks), start)
            if self._is_one_list
            else []
        )
        first = next(iter(self._rows), [""] * 3)
        if not self._is_one_list:
            blank = len(opening) - len(opening.lstrip())
            if not opens_as_json(opening):  # a stream's first line may be malformed like any other
                blank = opening.index("\n") + 1
            first = self._parse(
                opening[blank:].partition("\n")[0], start + opening.count("\n", 0, blank)
            )
        self.header = list(first) if isinstance(first, dict) else None
        self.width = len(first)

    def select(self, places: Sequence[int]) -> Iterator[pl.DataFrame]:
        """Yield blocks of `line` and the columns at `places`. A cell that is missing or nested is null."""
        keys: list[Any] = [self.header[place] if self.header else place for place in places]
        schema = {"line": pl.Int64, **{str(i): pl.String for i in range(len(keys))}}
        if self._is_one_list:
            rows = [(line, *_cells(row, keys)) for line, row in enumerate(self._rows, 1)]
            yield pl.DataFrame(rows, schema, orient="row")
            return
        for lines in self._lines():
            quick = [
                re.fullmatch(r"[\w -]+", str(key))
                and pl.col("text").str.json_path_match(f"$[{key!r}]")
                for key in keys
            ]
            block = lines.with_columns(
                **{str(i): pl.lit(None, pl.String) if c is None else c for i, c in enumerate(quick)}
            )
            # Polars rounds numbers that are no 64-bit integers, so whatever may be one is read again, exactly.
            is_doubtful = pl.any_horizontal(
                pl.col(list(schema)[1:]).str.contains(r"^[\[{]|^-?\d+[.e][-+e\d]*$").fill_null(True)
            )
            again = [
                (line, *_cells(_try_json(text), keys))
                for line, text in block.filter(is_doubtful)[:, :2].iter_rows()
            ]
            yield pl.concat(
                [block.filter(~is_doubtful).drop("text"), pl.DataFrame(again, schema, orient="row")]
            ).sort("line")

    def _lines(self) -> Iterator[pl.DataFrame]:
        for first, text in self._blocks:
            lines = pl.read_lines(
                text.encode() or b"\n", name="text", row_index_name="line", row_index_offset=first
            )
            yield lines.cast({"line": pl.Int64}).filter(
                pl.col("text").str.strip_chars(" \t\x1a") != ""
            )

    def _parse(self, text: str, line: int) -> Any:
        try:
            return _load(text)
        except (ValueError, RecursionError) as error:
            line += getattr(error, "lineno", 1) - 1
            cure = "Write one object on each line, or one list of them."
            raise InputError(
                f"{self.path}, line {line}: not valid JSON ({getattr(error, 'msg', error)}). {cure}"
            ) from None


def is_plain(kind: pl.DataType) -> bool:
    """Say whether values of a type can be written as text."""
    return not (kind.is_nested() or kind in (pl.Object, pl.Duration))


def as_text(column: pl.Series) -> pl.Series:
    """Return a column of any plain type as text. NaN is missing."""
    if not is_plain(column.dtype):
        raise InputError(
            f"A column holds {column.dtype} values, which are not names. Choose others with --columns."
        )
    if column.dtype.is_float():
        # pandas turns whole numbers into floats once a cell is missing, and 7 must not become 7.0.
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return column.cast(pl.String)


def _load(text: str) -> Any:
    return json.loads(text, parse_int=str, parse_float=str, parse_constant=lambda _: None)


def _try_json(text: str) -> Any:
    try:
        return _load(text)
    except (ValueError, RecursionError):
        return None


def _cells(row: Any, keys: Sequence[Any]) -> list[str | None]:
    cells = row if isinstance(row, dict) else dict(enumerate(row)) if isinstance(row, list) else {}
    values = (
        json.dumps(value) if isinstance(value, bool) else value for value in map(cells.get, keys)
    )
    return [
        value.encode(errors="replace").decode() if isinstance(value, str) else None
        for value in values
    ]

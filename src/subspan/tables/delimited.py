"""The one reader of delimited text. It finds the header among titles and comments, and keeps every cell as text."""

import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import polars as pl

from subspan.runtime.errors import InputError
from subspan.tables.dialect import BadQuote, Dialect
from subspan.tables.rows import forgiven_rows, strict_rows
from subspan.tables.text import text_blocks

_SAMPLE = 200  # lines that decide the separator and the header
_MOST_TITLES = 20
_CELLS = pl.col("cells").list
_IS_COMMENT = _CELLS.first().str.starts_with("# ") | ((_CELLS.first() == "#") & (_CELLS.len() == 1))


class TextTable:
    """A delimited text file, read in blocks so that its size does not matter.

    `is_header` recognises the row of column names; whatever stands above that row is a title, and so are the
    opening rows of one cell in a file without a header.
    A file must have at least `columns` cells in a typical row for a separator to be believed.

    Given the `arriving` blocks of a stream, no row is refused, and an empty cell is a missing value and not padding.
    """

    def __init__(
        self,
        path: Path,
        is_header: Callable[[list[str]], bool],
        columns: int,
        separator: str | None = None,
        has_header: bool | None = None,
        arriving: Iterator[tuple[int, str]] | None = None,
    ) -> None:
        self.path = path
        self._is_stream = arriving is not None
        blocks = arriving or text_blocks(path)
        first = next(blocks, (1, ""))
        self._blocks = itertools.chain([first], blocks)
        lines = first[1].split("\n", _SAMPLE)[:_SAMPLE]
        self._dialect = Dialect.of(lines, columns, separator)
        self.separator = self._dialect.separator
        self.header: list[str] | None = None
        self.first_line = 2 if re.fullmatch("sep=.", lines[0]) else 1  # Excel's hint
        """Where the rows begin."""
        rows = self._from_first_line(self._dialect.split(1, "\n".join(lines) + "\n", strict=False))
        sample = rows.filter(~_IS_COMMENT).with_columns(
            [] if self._is_stream else _CELLS.len().alias("count")
        )
        self.width: int = max(sample["count"].mode().to_list(), default=0)
        self._find_start(sample.head(_MOST_TITLES), is_header, columns, has_header)
        self.titles = rows.filter(pl.col("line") < self.first_line).height - bool(self.header)
        """How many titles, comments and repeated headers have been passed over."""
        if (
            self.header
            and len(self.header) == self.width - 1
            and _are_numbered(self._from_first_line(sample))
        ):
            self.header.insert(
                0, ""
            )  # R's write.table gives the column of row numbers no cell in the header

    def _find_start(
        self,
        sample: pl.DataFrame,
        is_header: Callable[[list[str]], bool],
        columns: int,
        has_header: bool | None,
    ) -> None:
        start = None  # of the first row that is no title
        for line, cells, count in sample.iter_rows():
            filled = sum(map(bool, cells)) + (
                self._is_stream and not cells[0]
            )  # pandas leaves the first name out
            is_full = filled >= self.width or (
                self._is_stream and filled > 1 and count == self.width
            )
            is_wide = filled >= max(columns, min(self.width, 2))
            if (
                has_header is not False
                and is_wide
                and (is_header(cells) or (has_header and is_full))
            ):
                self.header = cells
                start = line + 1
                break
            if start is None and (filled > 1 or is_full):
                start = line
            if is_full:  # a full row that is no header is data, so none can follow
                break
        self.first_line = start or self.first_line

    def blocks(self) -> Iterator[pl.DataFrame]:
        """Yield the rows below the header, as `dialect.ROWS`."""
        # Below the titles a whole row of a file is kept, since a name may begin like a comment.
        is_title = _IS_COMMENT if self._is_stream else _IS_COMMENT & (_CELLS.len() != self.width)
        if self.header:  # files that were joined repeat it
            is_title |= pl.col("cells") == pl.lit(self.header, pl.List(pl.String))
        if self._is_stream:
            blocks = forgiven_rows(
                self._blocks, self._dialect, len(self.header) if self.header else self.width
            )
        else:
            blocks = strict_rows(self._blocks, self._dialect)
        try:
            for rows in map(self._from_first_line, blocks):
                kept = rows.filter(~is_title)
                self.titles += rows.height - kept.height
                yield kept
        except BadQuote as error:
            line, problem = error.args
            raise self.refuse(
                line, f"{problem}. Close the quote, and double any quote inside it."
            ) from None

    def refuse(self, line: int, problem: str) -> InputError:
        """Return the error for a fault on one line."""
        return InputError(f"{self.path}, line {line}: {problem}")

    def _from_first_line(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.filter(pl.col("line") >= self.first_line)


def _are_numbered(rows: pl.DataFrame) -> bool:
    """Say whether the rows open with 1, 2, 3 and so on."""
    return rows["cells"].list.first().to_list() == [
        str(number + 1) for number in range(rows.height)
    ]

"""CSV, TSV and the like: the header among titles and comments, and the rows below it."""

import itertools
import re
import statistics
from collections.abc import Callable, Iterator, Sequence

import polars as pl

from subspan.runtime.errors import InputError
from subspan.tables.dialect import BadQuote, Dialect
from subspan.tables.escapes import unguarded
from subspan.tables.live import PAST_LIMIT, TOO_LONG
from subspan.tables.marked_up import find_markup
from subspan.tables.numbers import FIGURES
from subspan.tables.rows import forgiven_rows, strict_rows
from subspan.tables.table import Table

_SAMPLE = 200  # lines that decide the separator and the header
_MOST_TITLES = 20
_PREAMBLE = re.compile(r"(?:[ \t]*(?:(?:[#!%]|//).*)?\n){0,10000}")
_FIELDS = re.compile(r"(?im)^#fields:?([\t ])(.+)")  # the header, in the logs of Zeek and IIS
# What pandas, R, Polars, DuckDB, Spark and Excel call a column that has no name.
_DEFAULT_NAME = re.compile(r"(?i)(|v|x|x\.|_c|col(?:umn)?[_ ]?|field_?)([01])")
_INDEX_NAMES = ("", "Unnamed: 0", "index")
_ENCLOSED = r'(?s)^"(.*)"$'
_CELLS = pl.col("cells").list
_COUNT = pl.col("count")
_IS_RULE = _CELLS.join("").str.contains("^[-=+]{3,}$")  # SQL clients print one under the header
_IS_COMMENT = _CELLS.first().str.starts_with("# ") | ((_CELLS.first() == "#") & (_CELLS.len() == 1))


class DelimitedTable(Table):
    """Delimited text. `open_table` explains the arguments.

    Whatever stands above the header is a title, and so are the opening rows of one cell in a file
    without a header. Empty cells at the end of a row are padding in a file, and missing values in
    a stream.
    """

    def __init__(
        self,
        name: str,
        opening: str,
        blocks: Iterator[tuple[int, str]],
        is_header: Callable[[list[str]], bool],
        min_width: int,
        separator: str | None,
        has_header: bool | None,
        is_stream: bool,
        is_own: Callable[[list[str]], bool] | None = None,
    ) -> None:
        self.name = name
        self._is_stream = is_stream
        first = opening[: 2**16].partition("\n")[0].replace('"', "")
        self._is_own = is_own is not None and is_own(re.split("[,;\t]", first))
        if self._is_own:
            separator = separator or re.findall("[,;\t]", first)[0]
        self.markup = None if is_stream or self._is_own else find_markup(name, opening)
        """Set if the rows are rewritten from Markdown or from tuples."""
        if markup := self.markup:
            opening = markup.rewritten(1, opening)
            blocks = ((line, markup.rewritten(line, text)) for line, text in blocks)
            has_header = markup.has_header if has_header is None else has_header
        if fields := _FIELDS.search(_preamble_of(opening)):
            separator = separator or fields[1]
        skipped, lines = _after_preamble(opening, min_width, separator)
        self._blocks = _without_lines(blocks, skipped)
        self.dialect = Dialect.of(lines, min_width, separator)._replace(keeps_blanks=self._is_own)
        self.separator = self.dialect.separator
        self.first_line = skipped + 1 + bool(re.fullmatch("sep=.", lines[0]))  # Excel's hint
        """Where the rows begin."""
        split = self.dialect.split(skipped + 1, "\n".join(lines) + "\n", strict=False)
        rows = self._from_first_line(split).with_columns(
            count=_COUNT if is_stream else _CELLS.len()
        )
        sample = rows.filter(~_IS_COMMENT)
        self._usual_width: int = max(sample["count"].mode().to_list(), default=0)
        is_commented_header = pl.lit(False)
        if not is_stream and sample.height:  # in a stream any words would pass for a header
            is_last = pl.col("line") == sample["line"][0] - 1
            is_commented_header = is_last & (self._usual_width == _COUNT)
        for line, cells, _ in rows.filter(is_commented_header).iter_rows():
            if has_header is not False and is_header(cells):
                self.header = [cells[0].lstrip("# "), *cells[1:]]
                self.first_line = line + 1
        self._has_fields = bool(fields) and has_header is not False
        if fields and self._has_fields:
            self.header = fields[2].strip().split(fields[1])
        if not self.header:
            self._find_start(sample.head(_MOST_TITLES), is_header, min_width, has_header)
        self._repeated = self.header
        if not (self.header or is_stream) and has_header is None:
            self._skip_default_names(self._from_first_line(sample))
        self._has_rules = not (is_stream or self._is_own) and not rows.filter(_IS_RULE).is_empty()
        self._quoted_twice: list[int] = []
        if not (is_stream or self._is_own) and any('"""' in line for line in lines):
            self._quoted_twice = _enclosed_columns(self._from_first_line(sample))
        above = rows.filter(pl.col("line") < self.first_line).height
        self.titles = skipped + above - bool(self.header)
        self.width = self._usual_width
        if self.header:
            # R's write.table gives the column of row numbers no cell in the header.
            if len(self.header) == self.width - 1 and _are_numbered(self._from_first_line(sample)):
                self.header.insert(0, "")
            # Windows' Event Viewer gives its last column, the message, no name.
            elif len(self.header) == self.width - 1 and _end_in_long_cells(sample):
                self.header.append(str(self.width))
            self.width = len(self.header)

    def _find_start(
        self,
        sample: pl.DataFrame,
        is_header: Callable[[list[str]], bool],
        min_width: int,
        has_header: bool | None,
    ) -> None:
        width = self._usual_width
        start = None  # of the first row that is no title
        for line, cells, count in sample.iter_rows():
            filled = len(cells) - cells.count("")
            if self._is_stream and not cells[0]:  # pandas leaves the first name out
                filled += 1
            is_full = filled >= width or (self._is_stream and filled > 1 and count == width)
            may_be_header = has_header is not False and filled >= min(width, max(min_width, 2))
            if may_be_header and (is_header(cells) or (has_header and is_full)):
                self.header = cells
                start = line + 1
                break
            if start is None and (filled > 1 or is_full):
                start = line
            if is_full:  # a full row that is no header is data, so none can follow
                break
        self.first_line = start or self.first_line

    def _skip_default_names(self, sample: pl.DataFrame) -> None:
        """Pass over a first row such as `0,1,2` or `V1,V2,V3`, unless other rows look like it."""
        if sample.height < 2:
            return
        line, cells, _ = sample.row(0)
        names = cells[1:] if cells[0] in _INDEX_NAMES else cells
        first = _DEFAULT_NAME.fullmatch(names[0]) if len(names) > 1 else None
        if not first or names != [f"{first[1]}{int(first[2]) + i}" for i in range(len(names))]:
            return
        has_index = len(names) < self._usual_width
        is_alike = pl.element().str.strip_prefix(first[1]).str.contains(FIGURES)
        is_alike &= pl.element().str.starts_with(first[1])
        others = sample.filter(pl.col("cells") != pl.lit(cells, pl.List(pl.String)))
        if cells[0] and others.select(_CELLS.eval(is_alike).list.all().any()).item():
            return
        if has_index and names is cells and not _are_numbered(sample[1:]):
            return
        self._repeated = cells
        self.first_line = line + 1
        if has_index:
            self.header = ["", *names]

    def _read(self, places: Sequence[int], size: int) -> Iterator[pl.DataFrame]:
        width = max(self.width, max(places, default=-1) + 1)
        if self._is_stream:
            blocks = forgiven_rows(self._blocks, self.dialect, width)
            is_title = _IS_COMMENT
            problem: pl.Expr = (
                pl.when(_COUNT == 0)
                .then(pl.lit("a quote that is not closed"))
                .when(_CELLS.first() == TOO_LONG)
                .then(pl.lit(PAST_LIMIT))
                .when((width > _COUNT) | (_CELLS.len() > width))
                .then(pl.format(f"{{}} cell(s) where other rows have {width}", _COUNT))
            )
        else:
            blocks = strict_rows(self._blocks, self.dialect)
            # A whole row is kept, since a name may begin like a comment.
            is_whole = _CELLS.len() > 2 if self._is_own else _CELLS.len() == self._usual_width
            is_title = _IS_COMMENT & ~is_whole
            is_title |= (_CELLS.first() == "```") & (_CELLS.len() == 1)  # a code fence ends
            too_many = pl.when(_CELLS.len() > width).then(_CELLS.len())
            problem = pl.format(f"{{}} cells where other rows have {width}", too_many)
        if self._has_fields:  # such a log has more of its comments after each restart
            is_title |= _CELLS.first().str.starts_with("#")
        if self._has_rules:
            is_title |= _IS_RULE
        if self._repeated:  # files that were joined repeat the header
            is_title |= pl.col("cells") == pl.lit(self._repeated, pl.List(pl.String))
        columns = {str(i): self._column(place) for i, place in enumerate(places)}
        try:
            for rows in map(self._from_first_line, blocks):
                kept = rows.filter(~is_title)
                self.titles += rows.height - kept.height
                yield kept.select("line", problem=problem, **columns)
        except BadQuote as error:
            line, fault = error.args
            raise InputError(
                f"{self.name}, line {line}: {fault}. "
                "Close the quote, and double any quote inside it."
            ) from None

    def _column(self, place: int) -> pl.Expr:
        cells = _CELLS.get(place, null_on_oob=True)
        if self._is_own and self.separator != "\t":
            return unguarded(cells)
        if place not in self._quoted_twice:
            return cells
        inside = cells.str.extract(_ENCLOSED).str.replace_many({r"\"": '"', "\\\\": "\\"})
        return pl.coalesce(inside, cells)

    def _from_first_line(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.filter(pl.col("line") >= self.first_line)


def _preamble_of(opening: str) -> str:
    preamble = _PREAMBLE.match(opening)
    return preamble[0] if preamble else ""


def _end_in_long_cells(rows: pl.DataFrame) -> bool:
    return bool(rows["cells"].list.last().str.contains("\n").any())


def _after_preamble(opening: str, min_width: int, separator: str | None) -> tuple[int, list[str]]:
    """Return how many comment lines open a file, and the lines that follow them.

    A name may begin like a comment, so the last of them stay if they have as many cells as a row.
    """
    end = len(_preamble_of(opening))
    marked = opening[:end].split("\n")[:-1]
    rest = opening[end:].split("\n", _SAMPLE)[:_SAMPLE]
    skipped = 0
    if any(marked) and any(rest):
        between = Dialect.of(rest, min_width, separator).separator
        usual = statistics.mode(line.count(between) for line in rest if line)
        odd = [
            number
            for number, line in enumerate(marked, 1)
            if line and (line.count(between) != usual or between not in line.rstrip(between))
        ]
        # A few odd lines among many whole rows are bad rows, and end no preamble.
        if len(marked) <= _MOST_TITLES or 2 * len(odd) >= sum(map(bool, marked)):
            skipped = max(odd, default=0)
    return skipped, [*marked[skipped:], *rest][:_SAMPLE]


def _without_lines(blocks: Iterator[tuple[int, str]], count: int) -> Iterator[tuple[int, str]]:
    """Drop the first lines of the first block unread, since they may hold a lone quote."""
    line, text = next(blocks)
    return itertools.chain([(line + count, text.split("\n", count)[-1])], blocks)


def _enclosed_columns(rows: pl.DataFrame) -> list[int]:
    """Return the columns whose text is still in quotes, as Neo4j Browser exports strings."""
    rows = rows[1:] if rows.height > 1 else rows  # the first may be an unknown header
    cell = pl.col("cells")
    cells = rows.select(cell, place=pl.int_ranges(_CELLS.len())).explode("cells", "place")
    texts = cells.filter(~cell.str.contains(rf"{FIGURES}|^(|null|true|false|[\[{{].*)$"))
    columns = texts.group_by("place").agg(is_enclosed=cell.str.contains(_ENCLOSED).all())
    places = columns.filter("is_enclosed")["place"].to_list()
    # One such column among plain ones holds titles or RDF literals.
    return places if len(places) > 1 or columns.height == 1 else []


def _are_numbered(rows: pl.DataFrame) -> bool:
    """Say whether the rows open with 1, 2, 3 and so on."""
    return rows["cells"].list.first().to_list() == [str(i + 1) for i in range(rows.height)]

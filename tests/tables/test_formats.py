"""Every format gives the same table."""

import pandas as pd
import polars as pl
import pytest

from subspan import InputError
from subspan.tables.formats import open_table
from subspan.tasks.numbers import read_numbers

FRAME = pl.DataFrame({"x": [1.5, 7.0], "name": ["a", "007"], "y": [2, 3]})
WRITERS = {
    "csv": FRAME.with_columns(x=pl.Series(["1.5", "7"])).write_csv,
    "parquet": FRAME.write_parquet,
    "json lines": FRAME.with_columns(x=pl.Series(["1.5", "7"])).write_ndjson,
    "json after a blank line": lambda path: path.write_text("\n" + FRAME.write_json().replace("7.0", "7")),
}


def check(table):
    rows = pl.concat(table.blocks([2, 0, 1]))
    assert (table.header, table.width) == (FRAME.columns, 3)
    assert rows.drop("line").rows() == [(None, "2", "1.5", "a"), (None, "3", "7", "007")]


@pytest.mark.parametrize("is_stream", [False, True])
@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_a_file(write, is_stream, tmp_path):
    write(tmp_path / "in")
    check(open_table(tmp_path / "in", lambda cells: "x" in cells, is_stream=is_stream))
    assert [part.tolist() for part in read_numbers(tmp_path / "in", "y", ["x"])] == [[[1.5], [7]], [[2], [3]]]


@pytest.mark.parametrize("frame", [FRAME, FRAME.lazy(), pd.DataFrame(FRAME.to_dict(as_series=False))])
def test_a_frame(frame):
    check(open_table(frame, bool))


def test_regression_keeps_parquets_types_and_names_a_nested_cell(tmp_path):
    FRAME.with_columns(is_big=pl.col("y") > 2, tags=pl.lit([1])).write_parquet(tmp_path / "in")
    assert read_numbers(tmp_path / "in", "is_big", ["x"])[1].tolist() == [[0], [1]]
    with pytest.raises(InputError, match=r"line 1: \[1\] in column 'tags'"):
        read_numbers(tmp_path / "in", "y", ["tags"])

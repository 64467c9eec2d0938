"""`subspan.train`: the user's own task, and the regression."""

import numpy as np
import polars as pl
import pytest
from runs import EXAMPLES, records

import subspan
from subspan.tasks.numbers import read_numbers


@pytest.mark.slow
def test_the_regression_example_learns_its_teacher(tmp_path):
    result = subspan.train(EXAMPLES / "regression.toml", tmp_path)
    assert result.test["loss"] < records(tmp_path, "epoch")[0]["valid"]["loss"] / 30
    assert records(tmp_path, "epoch")[-1]["step"] == 30 * 50


def test_a_task_of_ones_own_is_found_beside_its_configuration(tmp_path):
    result = subspan.train(EXAMPLES / "own-task.toml", tmp_path)
    assert (result.status, result.reason) == ("stopped_early", "patience")
    assert result.test["accuracy"] > 0.95


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task.widht": 3}, "Did you mean 'width'"),
        ({"task.name": "own_task:spiral"}, "spiral"),
        ({"task.name": "regresion"}, "Did you mean 'regression'"),
    ],
)
def test_a_wrong_task_is_explained(settings, message, tmp_path):
    with pytest.raises(subspan.InputError, match=message):
        subspan.train(EXAMPLES / "own-task.toml", tmp_path, settings=settings)


@pytest.mark.parametrize("name", ["table.csv", "table.parquet"])
def test_a_table_is_fitted_in_its_own_units(name, tmp_path):
    area, rooms = np.random.default_rng(0).uniform([20, 1], [200, 6], (600, 2)).T
    table = pl.DataFrame({"Price": 3000 * area + 9000 * rooms, "area": area, "rooms": rooms})
    (table.write_csv if name.endswith("csv") else table.write_parquet)(tmp_path / name)
    result = subspan.train(
        {"task": {"name": "regression", "data": tmp_path / name, "target": "price"}}, tmp_path / "run"
    )
    assert result.test["mae"] < 0.1 * table["Price"].std()


@pytest.mark.parametrize(
    "text",
    [
        "1.5,2\n-3,1000.25\n",
        "\ufeffx,y\r\n1.5,2\r\n\r\n-3,1000.25\r\n",
        "Report\nx;y\n1,5;2\n-3;1.000,25\n",
        ',x,y\n0,1.5,2\n1,-3,"1,000.25"\n',
        "x;y\n1,5;2\n-3;0\xa0001\xa0000,25\n",
        '"x"\t"y"\n1.5\t2\n-3\t1\'000.25\n',
        '"x"\t"y"\n"1"\t1.5\t2\n"2"\t-3\t1000.25\n',
        "x\ty\n 1.5 \t2\n−3\t1.00025e3\n",
    ],
)
def test_numbers_as_people_save_them(text, tmp_path):
    (tmp_path / "table.csv").write_text(text)
    x, y = read_numbers(tmp_path / "table.csv", "y" if "y" in text else None, None)
    assert (x.tolist(), y.tolist()) == ([[1.5], [-3]], [[2], [1000.25]])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("1,234 2,500", "may have a decimal mark"),
        ("1,5 2.5", "may have"),
        ("5% 0.05", "not written"),
        ("10.0.0.1 192.168.100.200", "not written"),
    ],
)
def test_a_column_of_doubtful_numbers_is_refused(cells, message, tmp_path):
    (tmp_path / "table.tsv").write_text("x\ty\n" + "".join(f"{cell}\t0\n" for cell in cells.split()))
    with pytest.raises(subspan.InputError, match=f"line 2: .*{message}"):
        read_numbers(tmp_path / "table.tsv", None, None)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("1.234.567 1.234", [1234567, 1234]),
        ("1,234,567 1,234", [1234567, 1234]),
        ("1,250 2,500", [1.25, 2.5]),
        ("1.250 2.5", [1.25, 2.5]),
        ("1.250 2,5", [1250, 2.5]),
        ("1'000 2", [1000, 2]),
        ("5% 7,5%", [5, 7.5]),
    ],
)
def test_one_cell_settles_how_its_column_is_written(cells, expected, tmp_path):
    (tmp_path / "table.csv").write_text("".join(f"{cell};{cell}\n" for cell in cells.split()))
    assert read_numbers(tmp_path / "table.csv", None, None)[1].flatten().tolist() == expected


def test_other_columns_settle_a_doubtful_one(tmp_path):
    for text in ("173,6;1.872\n2;333\n", "173.6;1,872\n2;333\n", "173.6\t1,872\n2\t333\n"):
        (tmp_path / "table.csv").write_text(text)
        assert read_numbers(tmp_path / "table.csv", None, None)[1].flatten().tolist() == [1872, 333]
    (tmp_path / "table.csv").write_text("173;1.872\n2;333\n")
    with pytest.raises(subspan.InputError, match="may have a decimal mark"):
        read_numbers(tmp_path / "table.csv", None, None)


@pytest.mark.parametrize("cell", ["", "n/a", "nan", "1e99", "1 5"])
def test_a_cell_that_is_no_number_is_named(cell, tmp_path):
    (tmp_path / "table.csv").write_text(f"x,y\n1,2\n{cell},3\n")
    with pytest.raises(subspan.InputError, match=r"table.csv, line 3: .* in column 'x' is not a finite number"):
        read_numbers(tmp_path / "table.csv", None, None)

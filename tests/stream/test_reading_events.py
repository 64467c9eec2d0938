"""Events as people save them, and as they go wrong."""

import csv
import gzip
import io
import json
import threading

import numpy as np
import polars as pl
import pytest
from named_pipes import make_pipe

import subspan
from subspan import InputError
from subspan.stream import cells
from subspan.tables import live

RANDOM = np.random.default_rng(0)
TABLE = pl.DataFrame(
    {"size": RANDOM.normal(size=90).round(2), "café": RANDOM.choice(["é", "b c", "d,e"], 90), "n": range(90)}
)
CSV = TABLE.write_csv()


def rows(content, tmp_path, **options):
    (tmp_path / "in").write_bytes(content.encode() if isinstance(content, str) else content)
    subspan.stream(tmp_path / "in", tmp_path / "out.csv", **options)
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def parquet():
    TABLE.write_parquet(file := io.BytesIO())
    return file.getvalue()


FORMS = {
    "tsv": TABLE.write_csv(separator="\t"),
    "decimal commas": TABLE.write_csv(separator=";", decimal_comma=True),
    "quoted": TABLE.write_csv(quote_style="always"),
    "titles, blanks and CRLF": ("Events of March\n\n" + CSV.replace("\n", "\n\n", 5) + ",,\n").replace("\n", "\r\n"),
    "no last line feed": CSV.rstrip(),
    "utf-16": CSV.encode("utf-16"),
    "bom": CSV.encode("utf-8-sig"),
    "windows": CSV.encode("cp1252"),
    "joined gzips": gzip.compress(CSV[:100].encode()) + gzip.compress(CSV[100:].encode()),
    "json lines": TABLE.write_ndjson(),
    "json": TABLE.write_json(),
    "parquet": parquet(),
}


@pytest.mark.slow
@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("chunk", [2**20, 61])
def test_every_form_gives_the_same_scores(content, chunk, tmp_path, monkeypatch):
    expected = [(row["score"], row["contributors"]) for row in rows(CSV, tmp_path)]
    monkeypatch.setattr(live, "_CHUNK", chunk)
    assert [(row["score"], row["contributors"]) for row in rows(content, tmp_path)] == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    "bad", ["1,2", "1,a,2,3", "words", '1,"open,2', "many,a,2", "x" * 2**21, "\0\0\0"], ids=lambda text: repr(text[:9])
)
@pytest.mark.parametrize("line", [5, 60, 92])
def test_a_malformed_row_is_reported_and_changes_no_other_score(bad, line, tmp_path, caplog):
    lines = CSV.replace('"d,e"', "d").splitlines()
    expected = [row["score"] for row in rows("\n".join(lines), tmp_path)]
    found = rows("\n".join([*lines[: line - 1], bad, *lines[line - 1 :]]), tmp_path)
    odd = found.pop(line - 2)
    assert (odd["line"], odd["score"], bool(odd["problem"])) == (str(line), "", True)
    assert f"line {line}: " in caplog.text
    assert [row["score"] for row in found] == expected


def test_a_line_that_is_not_json_is_malformed(tmp_path):
    found = rows(TABLE.write_ndjson().replace('"n":50}', '"n":'), tmp_path)
    assert [row["line"] for row in found if not row["score"]] == ["51"]


@pytest.mark.parametrize("error", ["squared", "diagonal", "full"])
def test_awkward_values_give_finite_scores_and_blind_no_column(error, tmp_path):
    values = [[f"{x:.3f}", "7", "", f"{y:.3f}"] for x, y in RANDOM.normal(size=(900, 2))]
    values[3][0], values[200][0], values[201][0], values[202][0], values[203][0] = "1e308", "-inf", "", "NA", "1e999"
    values[850][1], values[860][3], values[100][3] = "8", "1000", "1e300"
    found = rows(
        "\n".join(map(",".join, ["abcd", *values])),
        tmp_path,
        settings={"task.detectors": ["network"], "task.error": error},
    )
    scores = np.array([float(row["score"]) for row in found])
    assert np.isfinite(scores).all()
    assert sorted(300 + np.argsort(scores[300:])[-2:]) == [850, 860]


def test_users_text_stays_text(tmp_path):
    notes = ["=cmd()", "-5", "007", 'say "a,\nb"', "@x", "NA"]
    table = pl.DataFrame({"x": range(6), "=name": notes, "score": notes})
    found = rows(table.write_csv(), tmp_path, keep=["=name", "score"])
    assert [row["'=name"] for row in found] == ["'=cmd()", "-5", "007", 'say "a,\nb"', "'@x", "NA"]
    assert [(row["line"], row["score"]) for row in found] == [(str(line), "0.0") for line in (2, 3, 4, 5, 8, 9)]
    subspan.stream(table, tmp_path / "out.jsonl", keep=["=name", "score"])
    assert pl.read_ndjson(tmp_path / "out.jsonl")["input_score"].to_list() == notes


@pytest.mark.parametrize(("marks", "separator"), [(".,", ";"), (",.", ";"), (".,", "\t")])
def test_one_column_shows_how_another_groups_its_thousands(marks, separator, tmp_path):
    events = [(size, share) for size, share in zip(range(990, 1090), RANDOM.random(100), strict=True)]
    plain = "".join(f"{size};{share:.2f}\n" for size, share in events)
    grouped = "".join(f"{size:,};{share:.2f}\n" for size, share in events)
    found = rows(grouped.translate(str.maketrans(",.;", marks + separator)), tmp_path)
    assert [row["score"] for row in found] == [row["score"] for row in rows(plain, tmp_path)]


def test_numbers_and_times_as_people_write_them():
    def read(function, *texts, **options):
        return pl.DataFrame({"a": texts}).select(function(pl.col("a"), **options)).to_series().to_list()

    written = "1,5", "1,234", "1,234.5", "1.234,5", "1 234", "−2", "1.234.567", "5%", "x"
    assert read(cells.numbers, *written, separator=",") == [1.5, 1234, 1234.5, 1234.5, 1234, -2, 1234567, 5, None]
    assert read(cells.numbers, "1,234", separator=";") == [1.234]
    same = "2026-03-04 17:05:06", "2026-03-04T17:05:06.5+09:00", "4.3.2026 17:05:06", "2026/3/4 5:05:06 PM"
    same += "04/Mar/2026:17:05:06 +0100", "March 4, 2026 17:05:06"
    assert set(read(cells.times, *same, "1772643906", "1772643906000", form=None)) == {1772643906}
    assert read(cells.times, "04/03/2026 17:05", "2026", form="%d/%m/%Y %H:%M") == [1772643900, None]


@pytest.mark.parametrize("content", ["", "a,b\n"])
def test_no_events_give_a_file_with_no_scores(content, tmp_path):
    assert rows(content, tmp_path) == []


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CSV, {"label": "sise"}, "Did you mean 'size'"),
        (CSV, {"kinds": {"n": "numbr"}}, "Did you mean 'number'"),
        (CSV, {"keep": TABLE.columns}, "No column is left"),
        (CSV, {"frozen": True}, "needs a model"),
        (CSV, {"settings": {"stop.rises": True}}, "Only its end"),
        (CSV, {"text": True, "label": "n"}, "Only `label=1`"),
        ("d,x\n01/02/2026,1\n", {}, "first or second"),
        (gzip.compress(CSV.encode())[:-20], {}, "cut short"),
        (b"PK\3\4" + bytes(99), {}, "is not text"),
    ],
    ids=range(9),
)
def test_refusals(content, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        rows(content, tmp_path, **options)
    with pytest.raises(InputError, match="is an input"):
        subspan.stream((tmp_path / "in").rename(tmp_path / "in.csv"), tmp_path / "in.csv")


@pytest.mark.parametrize(
    ("content", "options", "count", "malformed"),
    [
        ("1,2,\n" * 40 + "1,2,x\n" * 9, {}, 49, 0),
        ("# made, by x\n# a, b\n" + CSV + "# 1, a, 2\n", {}, 90, 0),
        ("#,a\n" + "0,1\n" * 5, {"keep": ["#"]}, 5, 0),
        (",a\n" + "0,1\n" * 5, {}, 5, 0),
        ('"a"\t"b"\n' + '"x"\t1\n' * 5, {"keep": ["a"]}, 5, 0),
        ('":1}\n' + TABLE.write_ndjson(), {}, 91, 1),
        ('a,b\n"q",1\n' + "x" * 200_000 + ",1\n", {}, 2, 0),
        ("", {"keep": ["id"]}, 0, 0),
    ],
    ids=range(8),
)
def test_odd_but_sound_tables(content, options, count, malformed, tmp_path):
    found = rows(content, tmp_path, **options)
    assert (len(found), sum(not row["score"] for row in found)) == (count, malformed)


def test_nested_columns_are_left_out_and_missing_labels_say_nothing(tmp_path):
    table = TABLE.with_columns(tags=pl.lit(["a"]), bad=pl.Series(["1", "NA", "", "0", "-"] * 18))
    table.write_parquet(tmp_path / "in.parquet")
    for source in (table, tmp_path / "in.parquet"):
        result = subspan.stream(source, tmp_path / "out.csv", label="bad")
        assert (list(result.columns), result.positives) == (TABLE.columns, 18)


def most_surprising(content, tmp_path, count):
    scored = sorted(rows(content, tmp_path), key=lambda row: -float(row["score"]))
    return {int(row["line"]) for row in scored[:count]}


def test_one_json_list_on_one_line(tmp_path, monkeypatch):
    monkeypatch.setattr(live, "MAX_LINE", 100)
    assert len(rows(TABLE.write_json(), tmp_path)) == 90


@pytest.mark.parametrize("zero", ["0.000000000000000000e+00", "0.00", "-0", "0,0"])
def test_a_label_is_normal_however_zero_is_written(zero, tmp_path):
    (tmp_path / "in").write_text("x;red\n" + f"1;{zero}\n" * 40 + "1;1.0e+00\n1;0.5\n")
    assert subspan.stream(tmp_path / "in", tmp_path / "out.csv", label="red").positives == 2


def test_nested_and_late_keys_are_modelled(tmp_path):
    events = [{"n": i % 7, "user": {"name": "root" if i == 900 else "ann"}} for i in range(1000)]
    events[950]["error"] = "denied"
    assert most_surprising("\n".join(map(json.dumps, events)), tmp_path, 2) == {901, 951}


@pytest.mark.parametrize("form", ["${:.2f}", '"${:,.2f}"', "{:.0f} €", "EUR {:.2f}", "({:.2f})"])
def test_money_is_a_number(form, tmp_path):
    amounts = [90_000 if i == 250 else x for i, x in enumerate(np.random.default_rng(0).normal(1200, 50, 300))]
    assert most_surprising("\n".join(["amount", *map(form.format, amounts)]), tmp_path, 1) == {252}


def test_one_huge_value_does_not_hide_the_next_spike(tmp_path):
    values = np.random.default_rng(0).normal(500, 50, 9002)
    values[[3000, 9000]] = 9e7, 2000
    assert most_surprising("\n".join(["x", *map(str, values)]), tmp_path, 2) == {3002, 9002}


def test_a_pipe_that_continues_a_state_adds_to_its_scores(tmp_path):
    def pipe(**options):
        threading.Thread(target=(tmp_path / "pipe").write_text, args=[CSV], daemon=True).start()
        subspan.stream(tmp_path / "pipe", tmp_path / "s.csv", state=tmp_path / "state", **options)
        return (tmp_path / "s.csv").read_bytes()

    make_pipe(tmp_path / "pipe")
    first = pipe()
    (tmp_path / "s.csv").write_bytes(first + b"half a ro")
    assert pipe().startswith(first)
    assert pl.read_csv(tmp_path / "s.csv")["line"].to_list() == [*range(2, 92)] * 2
    with pytest.raises(InputError, match="other columns"):
        pipe(keep=["n"])
    assert pipe(force=True) == first


@pytest.mark.parametrize("form", ["{0:02}/03/2026 10:00", "3/{0}/2026 10:00"])
def test_a_day_above_12_shows_the_order_of_a_date(form, tmp_path):
    def scores(form):
        lines = (f"{form.format(9 + i // 5)},{i % 7}" for i in range(90))
        return [row["score"] for row in rows("\n".join(["time,x", *lines]), tmp_path)]

    assert scores(form) == scores("2026-03-{0:02} 10:00")

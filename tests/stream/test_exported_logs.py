"""Logs as other tools write them."""

import random

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import subspan

ROWS = [(1_772_409_600 + i, f"10.0.0.{i % 5}", 9_000_000 if i == 150 else 400 + i * 37 % 200) for i in range(200)]


@pytest.fixture
def scored(tmp_path):
    def score(content, **options):
        (tmp_path / "events.log").write_text(content)
        return subspan.stream(tmp_path / "events.log", tmp_path / "scores.csv", **options)

    return score


@pytest.mark.parametrize(
    ("opening", "separator", "closing"),
    [
        (
            "#separator \\x09\n#path\tconn\n#fields\tts\thost\tbytes\n#types\ttime\taddr\tcount\n",
            "\t",
            "#close\t2026\n",
        ),
        ("#Software: IIS 10.0\n#Fields: ts host bytes\n#Date: 2026-03-02 10:00:00\n", " ", "#Fields: ts host bytes\n"),
    ],
)
def test_a_line_of_fields_is_the_header(scored, opening, separator, closing):
    result = scored(opening + "".join(separator.join(map(str, row)) + "\n" for row in ROWS) + closing)
    assert result.columns == {"ts": "time", "host": "category", "bytes": "number"}
    assert (result.rows, result.malformed, result.top[0]["line"]) == (200, 0, 151 + opening.count("\n"))


@pytest.mark.parametrize("header", ["level,event_id,message", "level,event_id"])
def test_a_cell_may_have_many_lines(scored, header):
    message = '"An account, ""ann"", signed in.' + "\n\tSecurity ID:\t\tSYSTEM" * 60 + '"'
    result = scored(f"{header}\n" + f"Information,4624,{message}\n" * 50)
    assert (result.rows, result.malformed, list(result.columns)[:2]) == (50, 0, ["level", "event_id"])


def test_a_new_code_is_odd_whatever_its_size(scored):
    draw = random.Random(0)
    rows = (
        f"{302 if i == 900 else draw.choice([200, 200, 304, 404])},{draw.randrange(400, 600)}\n" for i in range(1000)
    )
    (top, *_) = scored("a,b\n" + "".join(rows)).top
    assert (top["line"], top["contributors"]) == (902, "a")


def test_a_log_of_sentences_is_no_table(scored):
    messages = "Connection closed by 10.0.0.7", "Accepted publickey for ann from 10.0.0.9 port 22"
    text = "".join(f"Mar  2 10:00:{i % 60:02} web1 sshd[{i}]: {messages[i % 3 == 0]}\n" for i in range(100))
    with pytest.raises(subspan.InputError, match="give `text=True`"):
        scored(text)
    assert scored(text, text=True).malformed == 0


def test_mostly_malformed_rows_are_an_error(scored, tmp_path):
    with pytest.raises(subspan.InputError, match="60 of 100 rows are malformed"):
        scored("a,b\n" + "1,2\n" * 40 + "1,x\n" * 60)
    assert pl.read_csv(tmp_path / "scores.csv")["score"].count() == 40


def test_a_broken_dependency_is_found_though_each_value_is_usual(tmp_path):
    draw = np.random.default_rng(0)
    table = draw.normal(size=(6000, 12))
    table[:, 1] = table[:, 0] + draw.normal(0, 0.05, len(table))
    is_odd = draw.random(len(table)) < 0.01
    table[is_odd, 1] *= -1
    events = pl.DataFrame(table).with_columns(label=is_odd)
    result = subspan.stream(events, tmp_path / "scores.csv", label="label")
    assert result.auc > roc_auc_score(is_odd, np.abs(table).max(1)) + 0.2

"""A score depends on its own row and on earlier ones, and on nothing else."""

import gzip
import itertools
import json
import signal
import subprocess
import sys
import time

import numpy as np
import polars as pl
import pytest
from runs import wait_for_checkpoint
from sklearn.metrics import average_precision_score, roc_auc_score

import subspan
from subspan import InputError
from subspan.stream import read, summary, task
from subspan.stream.columns import Column

NETWORK = {"task.detectors": ["network"]}
MODES = {
    "default": {},
    "by host": {"by": "host"},
    "templates": {"text": True},
    "squared": {"settings": NETWORK | {"task.error": "squared"}},
    "full with replay": {"settings": NETWORK | {"task.error": "full", "task.replay": 0.5, "task.memory": 100}},
    "language model": {"text": True, "settings": NETWORK | {"task.vocabulary": 128}},
}
every_mode = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)


def events(count=700, seed=0):
    random = np.random.default_rng(seed)
    a, bad = random.normal(size=count), random.random(count) < 0.05
    return pl.DataFrame(
        {
            "when": [f"2026-03-{1 + i * 9 // count:02} {i % 24:02}:00:00" for i in range(count)],
            "a": a.round(3),
            "b": (a + 0.1 * random.normal(size=count) + 6 * bad).round(3),
            "host": random.choice(["web", "db", "mail"], count),
            "bad": bad.astype(int),
        }
    )


def source_of(table, mode):
    return table.select(pl.concat_str(pl.all(), separator=" ")) if mode.get("text") else table


def scores(source, tmp_path, **options):
    subspan.stream(source, tmp_path / "scores.jsonl", **options)
    return pl.read_ndjson(tmp_path / "scores.jsonl", infer_schema_length=None)


@pytest.mark.slow
@every_mode
def test_a_score_depends_neither_on_later_rows_nor_on_how_they_arrive(mode, tmp_path, monkeypatch):
    table = source_of(events(300), mode)
    whole = scores(table, tmp_path, **mode)
    assert whole["score"][32:].min() > 0
    other_future = pl.concat([table[:200], source_of(events(100, seed=1), mode)])
    assert scores(other_future, tmp_path, **mode)[:200].equals(whole[:200])
    monkeypatch.setattr(read, "_CELLS_PER_BLOCK", 7 * table.width)
    assert scores(table, tmp_path, **mode).equals(whole)


@pytest.mark.slow
@every_mode
def test_a_row_is_scored_by_a_model_that_has_not_seen_it_and_a_state_carries_on(mode, tmp_path):
    table, state, batch = source_of(events(), mode), tmp_path / "state", 32
    mode = mode | {"settings": mode.get("settings", {}) | {"train.batch_size": batch}}
    whole = scores(table, tmp_path, **mode)["score"]
    scores(table[:256], tmp_path, state=state, **mode)
    frozen = scores(table[256:], tmp_path, state=state, frozen=True)["score"]
    unlearned = 1 if "by" in mode else batch  # counts take in each row, the others each batch
    assert frozen[:unlearned].equals(whole[256 : 256 + unlearned])
    assert not frozen[batch:].equals(whole[256 + batch :])
    parts = [scores(table[part], tmp_path, state=state)["score"] for part in (slice(256, 333), slice(333, None))]
    assert pl.concat(parts).equals(whole[256:])


def test_the_second_batch_scores_are_squared_deviations_from_the_first(tmp_path):
    values = np.random.default_rng(0).uniform(5, 9, (64, 3))
    settings = NETWORK | {"task.error": "squared", "optimizer.lr": 0}
    expected = (((values[32:] - values[:32].mean(0)) / values[:32].std(0)) ** 2).sum(1)
    np.testing.assert_allclose(scores(values, tmp_path, settings=settings)["score"][32:], expected, rtol=1e-5)


def test_a_setting_of_the_network_changes_no_detector_and_is_reported(tmp_path, caplog):
    table = events(100).select("a", "b")
    usual = scores(table, tmp_path)
    assert "Only the network" not in caplog.text
    assert scores(table, tmp_path, settings={"task.error": "full", "optimizer.lr": 1}).equals(usual)
    assert "Only the network uses task.error, optimizer.lr" in caplog.text


def test_labels_and_kept_columns_change_no_score_and_the_figures_are_sklearns(tmp_path, monkeypatch):
    table = events(3000)
    plain = scores(table.drop("bad"), tmp_path)["score"]
    options = {"label": "BAD", "keep": ["note"], "daily_budget": 12, "top": 2, "per_day": True}
    table = table.with_columns(note=pl.col("bad") * 100)
    result = subspan.stream(table, tmp_path / "s.csv", **options)
    found = pl.read_csv(tmp_path / "s.csv").with_columns(day=table["when"].str.head(10))
    assert found["score"].equals(plain)
    assert result.auc == pytest.approx(roc_auc_score(table["bad"], plain), abs=1e-12)
    assert result.average_precision == pytest.approx(average_precision_score(table["bad"], plain), abs=1e-12)
    assert result.auc > 0.95
    best = found.sort("score", descending=True, maintain_order=True).group_by("day", maintain_order=True)
    assert result.recall_in_budget == best.head(12)["bad"].sum() / table["bad"].sum()
    assert [row["line"] for row in result.top] == best.head(2).sort("day", maintain_order=True)["line"].to_list()
    assert np.mean([row["contributors"].startswith("b") for row in result.top]) > 0.8

    for name, value in {"_LEVELS": 500, "_DAYS": 2, "_WAITING": 100}.items():
        monkeypatch.setattr(summary, name, value)
    monkeypatch.setattr(read, "_CELLS_PER_BLOCK", 600)
    bounded = subspan.stream(table, tmp_path / "s.csv", **options)
    assert bounded.recall_in_budget == result.recall_in_budget
    assert 0 < abs(bounded.average_precision - result.average_precision) + abs(bounded.auc - result.auc) < 0.01


def test_what_only_a_trained_model_can_see(tmp_path):
    """Each planted value is common by itself, and odd beside the rest of its row."""
    hours = np.arange(24 * 250) % 24
    series = pl.DataFrame({"ts": 1_700_006_400 + 3600 * np.arange(len(hours)), "load": np.sin(hours * np.pi / 12)})
    series[5000, "load"] *= -1
    pair = events(6000).filter(bad=0).select("a", "b")
    pair[5000, "a"], pair[5000, "b"] = 1.0, -1.0
    for table, more in ((series, {}), (pair, {}), (pair, {"task.error": "full"})):
        found = scores(table, tmp_path, settings=NETWORK | {"optimizer.lr": 0.02, "train.batch_size": 32} | more)
        assert found["score"][5000] > found["score"][2000:].quantile(0.995)
    lines = [f"- user {i} {verb}" for i in range(400) for verb in ("logged in", "has left")] + [
        "alert user 7 in logged"
    ]
    result = subspan.stream(lines, tmp_path / "s.csv", text=True, label=1)
    assert (result.positives, result.auc > 0.9) == (1, True)
    assert pl.read_csv(tmp_path / "s.csv").row(-1)[1:3] == ("user 7 in logged", "alert")


def test_a_new_value_is_a_surprise_unless_all_are_new_and_the_state_stays_one_size(tmp_path):
    sizes = []
    for count in (2000, 8000):
        table = pl.DataFrame({"id": [f"r{i}" for i in range(count)], "host": ["web", "db"] * (count // 2)})
        table[count - 1, "host"] = "intruder"
        found = scores(table, tmp_path, state=tmp_path / str(count))
        assert found["score"][1000:].arg_max() == count - 1001
        assert found["contributors"][-1].startswith("host")
        sizes.append(next((tmp_path / str(count)).glob("weights*")).stat().st_size)
    assert sizes[0] == sizes[1]


@pytest.mark.slow
@pytest.mark.parametrize("state", [None, "state"])
@pytest.mark.parametrize("ending", [KeyboardInterrupt, signal.SIGINT])
def test_an_interrupted_file_resumes_to_the_same_bytes(state, ending, tmp_path, monkeypatch):
    (path := tmp_path / "in.csv").write_text(events(1500).write_csv().replace(",db,1\n", ",db\n"))
    settings = {"train.checkpoint_every": 0.02} | (NETWORK | {"task.replay": 1} if state else {})
    options = {"label": "bad", "settings": settings, "per_day": True, "alert": 0.01}
    whole = subspan.stream(path, tmp_path / "whole.csv", **options)
    calls, gradients = itertools.count(), task.StreamTask.gradients

    def interrupted(self, batch):
        if next(calls) in (0, 3, 7):
            if ending is KeyboardInterrupt:  # as a kill would, with rows written since the last checkpoint
                self._write()
                raise KeyboardInterrupt
            signal.raise_signal(ending)
        return gradients(self, batch)

    monkeypatch.setattr(task.StreamTask, "gradients", interrupted)
    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            subspan.stream(path, tmp_path / "broken.csv", state=state and tmp_path / state, **options)
    for _ in range(2):
        resumed = subspan.stream(path, tmp_path / "broken.csv", state=state and tmp_path / state, **options)
        assert (tmp_path / "broken.csv").read_bytes() == (tmp_path / "whole.csv").read_bytes()
        assert (resumed.top, resumed.auc, resumed.malformed) == (whole.top, whole.auc, whole.malformed)
    assert not list(tmp_path.glob("*.run"))


def test_a_state_learns_no_file_twice_but_follows_one_that_grows(tmp_path):
    table, path, state = events(), tmp_path / "log.csv", tmp_path / "state"
    whole = scores(table, tmp_path, label="bad")["score"]
    for end in (300, 700):
        table[:end].write_csv(path)
        assert scores(path, tmp_path, state=state, label="bad")["score"].equals(whole[:end])
    with pytest.raises(InputError, match="does not hold those scores"):
        subspan.stream(path, tmp_path / "other.jsonl", state=state, label="bad")
    table.reverse().select("host", "b", "a", "when").write_csv(tmp_path / "next.csv")
    assert scores(tmp_path / "next.csv", tmp_path, state=state).height == 700
    (tmp_path / "log.gz").write_bytes(gzip.compress(path.read_bytes() + b"2026-04-01,1,1,db,0\n"))
    for source, options, message in [
        (tmp_path / "log.gz", {"label": "bad"}, "has learned from"),
        (path, {"label": "bad"}, "has learned from"),
        (table.drop("a"), {}, "no column 'a'"),
        (table, {"label": "a"}, "takes the column 'a' as number"),
        (table, {"settings": {"task.error": "full"}}, "holds a different run"),
    ]:
        with pytest.raises(InputError, match=message):
            scores(source, tmp_path, state=state, **options)


def test_a_row_that_was_half_written_is_scored_once_it_is_whole(tmp_path):
    for text in ("x,host\n1,web\n2,w", "x,host\n1,web\n2,web\n3,db", "x,host\n1,web\n2,web\n3,db\n4,db\n"):
        (tmp_path / "log.csv").write_text(text)
        found = scores(tmp_path / "log.csv", tmp_path, state=tmp_path / "state", keep=["host"])
    assert found["line", "host"].rows() == [(2, "web"), (3, "w"), (3, "web"), (4, "db"), (5, "db")]


@pytest.mark.slow
def test_a_slow_pipe_is_answered_row_by_row_with_a_files_scores(tmp_path):
    lines, out = events(70).write_csv().splitlines(keepends=True), tmp_path / "piped.csv"
    (tmp_path / "in.csv").write_text("".join(lines))
    subspan.stream(tmp_path / "in.csv", tmp_path / "file.csv")
    command = [sys.executable, "-m", "subspan", "stream", "-", "--out", out]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        for start, end in itertools.pairwise([0, 2, 3, 40, 41, 71]):
            process.stdin.writelines(lines[start:end])
            process.stdin.flush()
            deadline = time.monotonic() + 100
            while not (out.exists() and out.read_bytes().count(b"\n") == end):
                assert process.poll() is None, process.stderr.read()
                assert time.monotonic() < deadline
                time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    assert out.read_bytes() == (tmp_path / "file.csv").read_bytes()


@pytest.mark.slow
def test_killed_and_resumed(spawn, cli, tmp_path):
    (path := tmp_path / "in.csv.gz").write_bytes(gzip.compress(events(30_000).write_csv().encode(), 1))
    arguments = "stream", path, "--keep", "when", "host", "--set", "train.checkpoint_every=0.01", "--out"
    process = spawn(*arguments, tmp_path / "broken.csv", "--state", tmp_path / "state")
    wait_for_checkpoint(process, tmp_path / "state", 20)
    process.kill()
    process.wait()
    assert "rows of" in cli(*arguments, tmp_path / "broken.csv", "--state", tmp_path / "state").err
    assert cli(*arguments, tmp_path / "whole.csv", "--json").json["columns"] == dict.fromkeys(
        ["a", "b", "bad"], "number"
    )
    assert (tmp_path / "broken.csv").read_bytes() == (tmp_path / "whole.csv").read_bytes()


def test_safekits_specification(tmp_path):
    def entry(index, classes, meta, feature, target):
        return {"index": index, "num_classes": classes, "meta": meta, "feature": feature, "target": target}

    fields = {"user": entry([0], 30000, 1, 0, 0), "red": entry([1], 0, 1, 1, 1), "counts": entry([2, 3], 0, 0, 1, 1)}
    (tmp_path / "spec.json").write_text(json.dumps({"num_features": 5, **fields, "role": entry([4], 3, 0, 1, 0)}))
    table = events().select(pl.int_range(700), "bad", "a", "b", pl.col("host").str.len_chars())
    table.write_csv(tmp_path / "in.txt", separator=" ", include_header=False)
    found = scores(tmp_path / "in.txt", tmp_path, features=tmp_path / "spec.json", label="red", state=tmp_path / "s")
    assert found.columns == ["line", "user", "red", "score", "contributors", "problem", "rarity"]
    assert [Column.parse(one) for one in json.loads((tmp_path / "s/run.json").read_text())["data"]["columns"]] == [
        Column(name="counts[2]", kind="number"),
        Column(name="counts[3]", kind="number"),
        Column(name="role", kind="category", is_target=False, slots=8),
    ]


@pytest.mark.realdata
def test_shuttle(real_data, tmp_path):
    result = subspan.stream(real_data / "shuttle/shuttle.csv.gz", tmp_path / "s.csv", label="anomaly")
    assert (result.auc >= 0.99, result.average_precision >= 0.93) == (True, True)

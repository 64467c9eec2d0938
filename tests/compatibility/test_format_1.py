"""A folder of format 1 still opens, and gives the answers of the release that wrote it."""

import json
import shutil
import threading
from pathlib import Path

import polars as pl
import pytest
from named_pipes import make_pipe

import subspan
from subspan import kg

HERE = Path(__file__).parent


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(HERE / "format-1", tmp_path / "copy"))
    return json.loads(Path("expected.json").read_text())


@pytest.mark.parametrize(
    "call",
    [
        "train regression.toml --out model",
        "kg train facts.tsv --out graph --config graph.toml",
        "kg update graph more.tsv --retract gone.tsv --out update --config graph.toml",
    ],
)
def test_a_stored_run_opens_and_resumes(call, stored, cli):
    words = [*call.split(), "--json"]
    expected = stored[out := words[words.index("--out") + 1]]
    assert cli(*words).json == expected["result"] | {"status": "already_finished"}
    assert subspan.curves(out).height > 5
    if out != "model":
        # The release listed the self-link n1, which was wrong. It keeps its score, and the others their places.
        listed = kg.predict(out, head="n1", relation="plus1", top=len(expected["answers"].keys() - {"n1"}))
        answers = dict(listed["tail", "score"].rows())
        if "n1" in expected["answers"]:
            answers["n1"] = kg.score(out, [("n1", "plus1", "n1")])["score"].item()
        assert answers == pytest.approx(expected["answers"], rel=1e-5)
    assert cli(*words, "--epochs", 3).json["epochs"] == 3
    loss = subspan.curves(out).filter(metric="train.epoch_loss")["value"][-1]
    assert loss == pytest.approx(expected["next_loss"], rel=1e-3)  # another processor may round otherwise


def test_a_stored_sweep_is_found_again(stored):
    assert [run.status for run in subspan.sweep("grid.toml", "sweep", dry_run=True).runs] == [
        "already_finished",
        "failed",
    ]
    assert subspan.results("sweep")["valid.loss"][0] == stored["sweep"]


@pytest.mark.parametrize("name", ["table", "text"])
def test_a_stored_stream_goes_on(name, stored):
    subspan.stream("next.csv", "scores.csv", state=name)
    assert pl.read_csv("scores.csv")["score"].to_list() == pytest.approx(stored[name], rel=1e-3)


@pytest.mark.parametrize(
    "call",
    [
        "kg evaluate graph",
        "train regression.toml --out model --force",
        "report sweep",
        "stream next.csv --out s.csv --state table",
    ],
)
def test_a_newer_format_is_refused(call, stored, cli):
    for path in [*Path().glob("*/run.json"), Path("sweep/sweep.json")]:
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    outcome = cli(*call.split())
    assert (outcome.code, "Upgrade subspan" in outcome.err) == (2, True)


@pytest.mark.parametrize(
    "call",
    [
        "kg update graph more.tsv --out new",
        "kg audit graph --preset best",
        "stream next.csv --out s.csv --state table --frozen",
    ],
)
def test_someone_elses_folder_runs_no_code(call, stored, cli):
    Path("planted.py").write_text("open('ran', 'w')")
    for path in Path().glob("*/run.json"):
        path.write_text(
            path.read_text().replace('"name": "adam"', '"name": "planted:x"').replace('"row_adagrad"', '"planted:x"')
        )
    assert "may not choose code" in cli(*call.split()).err
    assert cli("report", "model").code == 0
    assert not Path("ran").exists()


def test_a_file_that_a_stored_stream_had_begun_keeps_its_columns(stored):
    first = Path("first.csv")
    first.write_text("line,score,contributors,problem\n2,0.0,,\n")  # as the release wrote it
    make_pipe("pipe")
    threading.Thread(target=Path("pipe").write_bytes, args=[Path("next.csv").read_bytes()], daemon=True).start()
    subspan.stream("pipe", first, state="table")
    found = pl.read_csv(first)
    assert (found.width, found["score"][1:].to_list()) == (4, pytest.approx(stored["table"], rel=1e-3))

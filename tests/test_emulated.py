"""Runs pass between this platform and another. `make arm-check` and `make wine-check` name the other's Python."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif("SUBSPAN_EMULATED" not in os.environ, reason="SUBSPAN_EMULATED names no Python")
EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def platforms(tmp_path):
    """A function that runs a command here, and one that runs it there, in the same folder."""
    for name in "world.tsv", "world-queries.tsv":
        shutil.copy(EXAMPLES / name, tmp_path)

    def runner(python):
        def run(command):
            arguments = [python, "-m", "subspan", "kg", *command.split(), "--json"]
            done = subprocess.run(arguments, cwd=tmp_path, input=b"", capture_output=True)
            assert done.returncode == 0, done.stderr.decode(errors="replace")
            return json.loads(done.stdout)

        return run

    return runner(sys.executable), runner(Path(os.environ["SUBSPAN_EMULATED"]).absolute())


def assert_same(found, expected):
    def facts(rows):
        return [(row["head"], row["relation"], row["tail"]) for row in rows]

    assert facts(found) == facts(expected)
    assert [row["probability"] for row in found] == pytest.approx([row["probability"] for row in expected], abs=1e-3)


@pytest.mark.parametrize("model", ["blend", "transe"])
def test_a_run_from_here_gives_the_same_top_ten_there(platforms, model, tmp_path):
    here, there = platforms
    here(f"train world.tsv --out here --model {model}")
    shutil.copytree(tmp_path / "here", tmp_path / "there")  # before a search is stored in it
    for question in "suggest {} --top 10", "predict {} --queries world-queries.tsv --top 10":
        expected = here(question.format("here"))
        assert len(expected) >= 10
        assert_same(there(question.format("there")), expected)


def test_a_graph_is_completed_there_as_well_as_here(platforms, tmp_path):
    here, there = platforms
    listed = there("complete world.tsv --run there --top 10")
    assert len(listed) == 10
    shutil.rmtree(tmp_path / "there" / "lists")
    assert_same(here("suggest there --top 10"), listed)
    expected = here("train world.tsv --out here --model blend")["test"]["mrr"]
    assert json.loads((tmp_path / "there" / "result.json").read_text())["test"]["mrr"] > expected - 0.03

"""The second process that compiles kernels on first use."""

import pytest

from subspan.kg import precompile
from subspan.runs.folder import RunFolder


@pytest.fixture
def calls(monkeypatch, tmp_path):
    calls = []
    monkeypatch.setattr(precompile, "cache_folder", lambda: tmp_path)
    monkeypatch.setattr(precompile.machine, "usable_cores", lambda: 2)
    monkeypatch.setattr(precompile.Child, "call", lambda self, function, model, folder: calls.append(model))
    return calls


def run(given, error=None):
    with precompile.precompiling(given):
        if error:
            raise error


def test_it_runs_until_a_model_has_been_used_to_the_end(calls):
    with pytest.raises(KeyError):
        run({}, KeyError())
    for given in ({}, {}, {"task": {"model": "blend"}}, {"task": {"model": "blend"}}):
        run(given)
    assert calls == ["transe", "transe", "blend"]


def test_one_thread_or_an_unknown_model_starts_no_process(calls):
    run({"train": {"threads": 1}})
    run({"task": {"model": "../nonsense"}})
    assert not calls


def test_the_rehearsals_finish(tmp_path):
    """In real use their errors are hidden."""
    precompile._rehearse_steps("transe", tmp_path / "steps")
    precompile._rehearse_rules(tmp_path / "rules")
    for name in ("steps", "rules"):
        assert RunFolder(tmp_path / name).result()["epochs"] > 0

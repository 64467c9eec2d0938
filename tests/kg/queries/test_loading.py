"""Opening a run: without torch, with its stored calibration, and from an older or read-only folder."""

import shutil
from pathlib import Path

import pytest
from graphs import learnable_facts, write_facts
from runs import snapshot

from subspan import kg
from subspan.kg.members.embeddings.predictor import VectorPredictor
from subspan.runs import folder

RELEASED = Path(__file__).parents[2] / "compatibility" / "format-1" / "graph"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    run = tmp_path_factory.mktemp("loading") / "run"
    kg.train(learnable_facts(), run, epochs=3)
    return run


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


@pytest.fixture
def fits(monkeypatch):
    """Count the calibrations that are fitted."""
    calls = []
    fit = VectorPredictor.fit_calibration
    monkeypatch.setattr(VectorPredictor, "fit_calibration", lambda *given: calls.append(1) or fit(*given))
    return calls


def ask(run):
    return kg.predict(run, head="n1", relation="plus1", base_rate=0.5).rows()


@pytest.mark.parametrize(
    ("call", "code"),
    [
        ("predict run --head n1 --relation plus1", 0),
        ("predict run --relation plus1 --out found.csv", 0),
        ("predict run --head nobody --relation plus1", 2),
        ("score run facts.tsv --json", 0),
        ("evaluate run", 0),
        ("export run --out vectors.npz", 0),
    ],
)
def test_answering_imports_no_torch(call, code, run, spawn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_facts(tmp_path / "facts.tsv", learnable_facts())
    process = spawn("kg", *call.split(), PYTHONPROFILEIMPORTTIME="1")
    imported = {line.rpartition("|")[2].strip() for line in process.communicate()[1].splitlines()}
    assert process.returncode == code
    assert imported & {"numpy", "torch"} == {"numpy"}


def test_training_fits_the_calibration_and_answering_does_not(run, fits):
    assert ask(run)
    assert not fits


def test_the_first_question_fits_the_probabilities_and_the_run_keeps_them(run, monkeypatch):
    expected = kg.predict(run, head="n1", relation="plus1")
    monkeypatch.setattr(VectorPredictor, "fit_logits", None)
    assert kg.predict(run, head="n1", relation="plus1").equals(expected)


@pytest.mark.parametrize("fault", ["missing", "damaged", "of other weights"])
def test_a_calibration_that_cannot_be_used_is_fitted_again_once(fault, run, fits, tmp_path):
    expected = ask(run)
    stored = run / "calibration.safetensors"
    if fault == "missing":
        stored.unlink()
    elif fault == "damaged":
        stored.write_bytes(stored.read_bytes()[:-9] + bytes(9))
    else:
        kg.train(learnable_facts(), tmp_path / "other", epochs=1)
        shutil.copy(tmp_path / "other" / stored.name, stored)
        fits.clear()
    assert ask(run) == ask(run) == expected
    assert len(fits) == 1


def test_a_released_folder_answers_the_same_where_it_cannot_be_written(tmp_path, monkeypatch):
    expected = ask(shutil.copytree(RELEASED, tmp_path / "writable"))
    run = shutil.copytree(RELEASED, tmp_path / "read-only")

    def refuse(*_):  # permissions would not stop root
        raise PermissionError

    monkeypatch.setattr(folder, "save_state", refuse)
    monkeypatch.setattr(Path, "mkdir", lambda *_, **__: refuse())
    assert ask(run) == expected
    assert snapshot(run) == snapshot(RELEASED)

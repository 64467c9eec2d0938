"""The report, in a real browser and in TensorBoard's own reader."""

import shutil

import polars as pl
import pytest
from graphs import learnable_facts, write_facts
from runs import records
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import subspan

HOSTILE = "<script>document.title='run'</script>$x^$&amp;"


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    facts = [(h, HOSTILE if r == "plus1" else r, t) for h, r, t in learnable_facts()]
    grid = {"task.data": [str(write_facts(folder / "=<img src=x>.tsv", facts))], "task.dim": [4, 32, 16], "seeds": 2}
    base = {"task.name": "kg", "train.epochs": 3, "outer": {"rule": "subspace", "batch_size": 64, "evaluations": 3}}
    subspan.sweep(base | {"grid": grid}, folder / "<script>", jobs=1)
    return folder / "<script>"


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_draws_and_sorts_offline_and_names_stay_text(sweep):
    from playwright.sync_api import sync_playwright

    path, noises, requests = subspan.report(sweep, ontology=[(f"n{i}", f"n{i // 2}") for i in range(1, 60)]), [], []
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page(offline=True)
        page.on("console", noises.append)
        page.on("pageerror", noises.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        assert page.title() == "<script> · subspan"
        assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)
        assert page.locator(".sheet", has_text="By relation").get_by_role("cell", name=HOSTILE, exact=True).count() == 1
        missing = page.locator(".sheet", has_text="Some likely missing facts")
        assert (missing.locator("th").all_inner_texts()[-1], missing.locator("tbody tr").count()) == ("reason", 20)
        for heading in ("Coefficients", "Gain", "ROC", "Calibration", "against steps", "against wall time"):
            figure = page.locator("figure", has_text=heading).first
            assert figure.locator('g[id*="-0"] path').first.bounding_box()["width"] > 50
        assert (
            page.get_by_text("baseline: by frequency").count() == page.get_by_text("against the ontology").count() == 1
        )

        table = page.locator(".sheet", has_text="Each run")
        for expected in (["4", "4", "16", "16", "32", "32"], ["32", "32", "16", "16", "4", "4"]):
            table.get_by_role("button", name="task.dim").click()
            assert table.locator("tbody td:nth-child(3)").all_inner_texts() == expected
        table.locator("tbody tr").first.hover()
        assert page.locator("figure").first.locator(".dim").count() == 4
    assert (noises, requests) == ([], [path.as_uri()])


@pytest.mark.slow
def test_tables_and_event_files_hold_what_was_logged(sweep, cli, tmp_path):
    best = subspan.results(sweep).row(0, named=True)
    run = sweep / "runs" / best["run"]
    logged = [(line["step"], line["valid"]["mrr"]) for line in records(run, "epoch") if line["valid"]]
    assert best["valid.mrr"] == max(value for _, value in logged)
    assert subspan.curves(sweep).filter(run=best["run"], metric="valid.mrr")["step", "value"].rows() == logged
    for _ in range(2):
        assert cli("report", run, "--tensorboard", tmp_path / "events", "--csv", tmp_path / "runs.csv").code == 0
    (folder,) = (tmp_path / "events").iterdir()
    events = EventAccumulator(str(folder)).Reload().Scalars("valid/mrr")
    assert [(event.step, event.value) for event in events] == [(step, pytest.approx(value)) for step, value in logged]
    assert pl.read_csv(tmp_path / "runs.csv")["test.mrr"].to_list() == [best["test.mrr"]]


def test_an_unfinished_run_is_reported_and_other_folders_are_refused(sweep, cli, tmp_path):
    run = shutil.copytree(next((sweep / "runs").iterdir()), tmp_path / "run")
    (run / "result.json").unlink()
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{"event": "ep')
    assert "partial" in subspan.report(run).read_text("utf-8")
    assert "neither a run's folder nor a sweep's" in cli("report", tmp_path).err
    assert "is an input" in cli("report", run, "--curves", run / "metrics.jsonl").err

"""A command replaces its own earlier output, and never another file. RDF answers load back."""

import shutil
from pathlib import Path

import polars as pl
import pyoxigraph
import pytest
from graphs import learnable_facts, write_facts

from subspan import kg
from subspan.kg.io.save import save_answers

E = "http://e.org/é#"
FACTS = [tuple(E + name for name in fact) for fact in learnable_facts(20)]
SMALL = "--set blend.folds=0 --set blend.steps=10 --set train.epochs=1 --set task.dim=8"
# The command, with {} for the output; the suffixes of outputs; and its own input.
WRITERS = {
    "predict": ("kg predict run --queries queries.tsv --out {}", "tsv csv json jsonl parquet nt", "queries.tsv"),
    "score": ("kg score run facts.tsv --out {}", "tsv ttl", "facts.tsv"),
    "suggest": ("kg suggest run --top 3 --out {}", "json", "run/run.json"),
    "decide": ("kg decide run --accept facts.tsv --out {}", "tsv json nt", "facts.tsv"),
    "rules": ("kg rules rules --out {}", "json", "rules/run.json"),
    "audit": ("kg audit run --max-probability 1 --top 3 --out {}", "json", "run/result.json"),
    "complete": (f"kg complete facts.tsv --run blend --top 3 {SMALL} --out {{}}", "tsv", "facts.tsv"),
    "export": ("kg export run --out {}", "json tsv parquet npz", "run/run.json"),
    "export of rules": ("kg export rules --out {}", "json tsv npz", "rules/run.json"),
    "plot": ("kg evaluate run --test facts.svg --plot {}", "svg png pdf", "facts.svg"),
    "report": ("report run --ontology classes.html --out {}", "html", "classes.html"),
    "results": ("report run --csv {}", "json csv", "run/run.json"),
    "curves": ("report run --curves {}", "jsonl", "run/metrics.jsonl"),
    "stream": ("stream events.csv --out {}", "jsonl csv", "events.csv"),
}
FOLDERS = [
    "kg split facts.tsv",
    "kg train facts.tsv --force",
    "kg update run facts.tsv --force",
    "sweep grid.toml --force",
]


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outputs")
    for name in ("facts.tsv", "facts.svg"):
        write_facts(folder / name, FACTS)
    write_facts(folder / "queries.tsv", [(*FACTS[0][:2], "?")])
    write_facts(folder / "classes.html", [(E + "n1", E + "n2")])
    (folder / "events.csv").write_text("x\n" + "1\n2\n" * 20)
    (folder / "grid.toml").write_text('task = "regression"\n[grid]\n"train.seed" = [0]\n')
    kg.train(FACTS, folder / "run", epochs=2)
    kg.train(FACTS, folder / "rules", model="rules", settings={"blend.folds": 0})
    shutil.copytree(folder / "run", folder / "other")
    return folder


@pytest.fixture
def here(prepared, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(prepared, tmp_path / "copy"))


def is_refused(cli, command, target):
    before = Path(target).read_bytes()
    outcome = cli(*command.format(target).split())
    return outcome.code == 2 and str(Path(target)) in outcome.err and Path(target).read_bytes() == before


@pytest.mark.parametrize(("command", "suffixes", "own"), WRITERS.values(), ids=WRITERS)
def test_a_command_spares_its_input_a_runs_files_and_the_users(command, suffixes, own, here, cli):
    assert is_refused(cli, command, own)
    assert is_refused(cli, f"{command} --force", own)
    for suffix in suffixes.split():
        Path(f"link.{suffix}").symlink_to("other/run.json")
        shutil.copy("facts.tsv", f"mine.{suffix}")
        assert is_refused(cli, command, f"link.{suffix}")
        assert is_refused(cli, command, f"mine.{suffix}")
    assert is_refused(cli, command, "other/metrics.jsonl")


@pytest.mark.slow
@pytest.mark.parametrize(("command", "suffixes", "_"), WRITERS.values(), ids=WRITERS)
def test_an_earlier_output_needs_no_flag_and_another_file_needs_force(command, suffixes, _, here, cli):
    for suffix in suffixes.split():
        assert [cli(*command.format(f"out.{suffix}").split()).code for _ in range(2)] == [0, 0]
    Path(f"out.{suffix}").write_text("mine")
    assert cli(*command.format(f"out.{suffix}").split(), "--force").code == 2 * command.startswith("stream")


@pytest.mark.parametrize("command", FOLDERS)
def test_a_folder_is_not_written_over_a_file_or_among_the_users(command, here, cli):
    for target in ("facts.tsv", "run/run.json", "events.csv"):
        assert is_refused(cli, f"{command} --out {{}}", target)
    assert cli(*command.split(), "--out", ".").code == 2


@pytest.mark.parametrize("column", ["ok", "checked", "verdict", "my_label"])
def test_answers_that_a_user_has_annotated_are_theirs(column, here, cli):
    cli("kg", "suggest", "run", "--out", "a.csv")
    pl.read_csv("a.csv").with_columns(**{column: True}).write_csv("a.csv")
    assert is_refused(cli, "kg suggest run --out {}", "a.csv")


def test_so_are_statements_that_they_have_added(here, cli):
    cli("kg", "suggest", "run", "--out", "a.nt")
    Path("a.nt").write_text(Path("a.nt").read_text() + "<a:a> <a:b> <a:c> .\n")
    assert is_refused(cli, "kg suggest run --out {}", "a.nt")


def test_names_that_are_no_iris_are_read_back_and_false_facts_are_not_written(tmp_path):
    table = pl.DataFrame(
        {"head": "São Paulo", "relation": "is in", "tail": ["a/b", "no"], "known_false": [False, True]}
    )
    save_answers(table, tmp_path / "a.nt")
    assert kg.read(tmp_path / "a.nt").select("head", "relation", "tail").rows() == [("São Paulo", "is in", "a/b")]


def test_an_export_spares_the_files_beside_it(here, cli):
    shutil.copy("facts.tsv", "v.rel_embeddings.tsv")
    assert "v.rel_embeddings.tsv exists" in cli("kg", "export", "run", "--out", "v.tsv").err


def loaded(path):
    store = pyoxigraph.Store()
    store.load(path=path)
    return {tuple(map(str, quad.triple)) for quad in store}


@pytest.mark.parametrize("name", ["a.nt", "a.ttl"])
def test_answers_load_into_a_triple_store_with_their_iris(name, here, cli):
    answers = cli("kg", "suggest", "run", "--top", 9, "--out", name, "--json").json
    assert loaded(name) == {tuple(f"<{row[part]}>" for part in ("head", "relation", "tail")) for row in answers}
    assert len(answers) == 9


def test_any_name_stays_one_term(tmp_path):
    terms = {
        "São Paulo": "<urn:subspan:S%C3%A3o%20Paulo>",
        "DOID:1": "<DOID:1>",
        "<a:b>": "<a:b>",
        '"x"@en': '"x"@en',
        "a:b%20`": "<a:b%20%60>",
        "<a:x> . <a:y> <a:y> <a:y>": "<urn:subspan:%3Ca%3Ax%3E%20.%20%3Ca%3Ay%3E%20%3Ca%3Ay%3E%20%3Ca%3Ay%3E>",
        "<a:x> . #": "<urn:subspan:%3Ca%3Ax%3E%20.%20%23>",
    }
    table = pl.DataFrame({"head": "a:h", "relation": "a:r", "tail": [*terms, "a:no"]})
    save_answers(table.with_columns(verdict=pl.col("tail") != "a:no"), tmp_path / "a.nt")
    assert {tail for _, _, tail in loaded(tmp_path / "a.nt")} == set(terms.values())

"""Answers that use labels, types, text and assumed facts."""

import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from graphs import QUICK_BLEND, family_facts, named, write_facts

from subspan import kg
from subspan.kg.members.text import encoder
from subspan.runtime.errors import InputError

pytestmark = pytest.mark.slow
WORLD = Path(__file__).parents[3] / "examples"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
LABELLED = ["head", "relation", "tail", "head_label", "relation_label", "tail_label"]
DRUGS = [f"D{i}" for i in range(60)]


def drug_facts():
    """Every drug binds a gene, but only the first 40 treat that gene's disease."""
    facts = [(f"G{i}", "causes", f"S{i % 10}") for i in range(20)]
    facts += [(drug, "binds", f"G{(i + k) % 20}") for i, drug in enumerate(DRUGS) for k in (0, 10)]
    return facts + [(drug, "treats", f"S{i % 10}") for i, drug in enumerate(DRUGS[:40])]


def drug_nodes():
    kinds = {"D": "Drug", "G": "Gene", "S": "Disease"}
    ids = sorted({end for head, _, tail in drug_facts() for end in (head, tail)})
    rows = [(name, f"{kinds[name[0]]} no. {name[1:]}", kinds[name[0]]) for name in ids]
    return pl.DataFrame(rows, ["id", "name", "category"], orient="row")


@pytest.fixture(scope="module", params=["complex", "rules", "blend"])
def drugs(request, tmp_path_factory):
    out = tmp_path_factory.mktemp("drugs")
    settings = {"train.epochs": 10, "task.dim": 16} if request.param == "complex" else QUICK_BLEND
    kg.train(
        drug_facts(), out, model=request.param, settings=settings, nodes=drug_nodes(), labels={"binds": "binds to"}
    )
    return out


def test_labels_are_in_every_answer_and_may_ask(drugs, cli, tmp_path):
    by_label = kg.predict(drugs, head="drug no. 45", relation="treats", explain=True)
    assert by_label.equals(kg.predict(drugs, head="D45", relation="treats", explain=True))
    tables = [by_label, kg.suggest(drugs, top=30), kg.score(drugs, [("Drug no. 1", "binds to", "G2")])]
    for table in tables:
        assert set(LABELLED) <= set(table.columns)
        assert (table["head_label"].str.extract(r"\d+", 0) == table["head"].str.slice(1)).all()
    assert not tables[1]["reason"].str.contains(r"\b[DGS]\d").any()
    assert kg.nearest(drugs, "Gene no. 3").columns == ["name", "similarity", "label"]
    found = kg.explain(drugs, head="D45", relation="treats", tail="Disease no. 5")
    assert (found["tail"], found["tail_label"], found["labels"]["D45"]) == ("S5", "Disease no. 5", "Drug no. 45")
    assert (
        "Drug no. 45 treats Disease no. 5: prob"
        in cli("kg", "explain", drugs, "--head", "D45", "--relation", "treats", "--tail", "S5").out
    )
    assert "Drug no. 45 (D45)" in cli("kg", "suggest", drugs, "--head", "D45").out
    for _ in range(2):  # an earlier list with labels is replaced without a flag
        assert cli("kg", "suggest", drugs, "--out", tmp_path / "list.csv").code == 0


def test_the_audit_has_labels(drugs):
    table = kg.audit(drugs, top=5)
    assert {*LABELLED, "replacement_head_label", "replacement_tail_label"} <= set(table.columns)


def test_declared_types_let_in_drugs_that_treat_nothing_yet(drugs, cli):
    outcome = cli("kg", "predict", drugs, "--relation", "treats", "--tail", "S5", "--top", 0, "--keep-known", "--json")
    assert sorted(row["head"] for row in outcome.json) == sorted(DRUGS)
    assert "30 of 90 entities" in outcome.err
    assert "--any-type" in outcome.err
    assert "4 known answer(s) are left out" in cli("kg", "predict", drugs, "--relation", "treats", "--tail", "S5").err
    assert set(kg.suggest(drugs, relation="treats", top=0)["head"]) <= set(DRUGS)


def test_a_limited_list_is_the_whole_list_with_the_others_taken_out(drugs, cli, tmp_path):
    query = {"relation": "treats", "tail": "S5", "top": 0}
    whole = kg.predict(drugs, any_type=True, **query).drop("rank")
    chosen = ["D45", "G3", "D59", "S1"]
    assert kg.predict(drugs, candidates=chosen, **query).drop("rank").equals(whole.filter(pl.col("head").is_in(chosen)))
    genes = whole.filter(pl.col("head").str.starts_with("G"))
    assert kg.predict(drugs, type="Gene", **query).drop("rank").equals(genes)
    assert set(kg.predict(drugs, relation="treats", candidates=["S1"], top=5)["tail"]) == {"S1"}
    (tmp_path / "some.txt").write_text("id\nDrug no. 45\nG3\nnobody\n")
    outcome = cli(
        "kg", "predict", drugs, "--relation", "treats", "--tail", "S5", "--candidates", tmp_path / "some.txt", "--json"
    )
    assert {row["head"] for row in outcome.json} == {"D45", "G3"}
    assert "1 candidate(s) are not in the graph" in outcome.err
    assert "The other 88 are left out, and come back without --candidates" in outcome.err
    with pytest.raises(InputError, match="Did you mean 'Drug'"):
        kg.predict(drugs, type="Drugs", **query)


def test_evaluate_ranks_exactly_within_the_candidates(drugs):
    chosen = [*DRUGS[::2], "G1", "G2"]
    graph = kg.load(drugs).graph
    known = set(named(graph, "facts"))
    ranks = []
    for fact in named(graph, "test"):
        for end, query in (("head", ("?", *fact[1:])), ("tail", (*fact[:2], "?"))):
            if fact[0 if end == "head" else 2] in chosen:
                table = kg.predict(drugs, queries=[query], top=0, keep_known=True, any_type=True, evidence="train")
                scores = {
                    row[:3]: row[3] for row in table.filter(pl.col(end).is_in(chosen))[*LABELLED[:3], "score"].rows()
                }
                own = scores[fact]
                ranks.append(1 + sum((s > own) + (s == own) / 2 for other, s in scores.items() if other not in known))
    report = kg.evaluate(drugs, candidates=chosen)
    found = report["ranking"]["filtered"]["both"]
    assert (found["queries"], found["mr"]) == (len(ranks), pytest.approx(np.mean(ranks)))
    assert report["baseline"]["mr"] <= len(chosen)
    assert kg.evaluate(drugs, type="Drug")["candidates"] == 60


def test_assumed_facts_bring_new_names_and_change_nothing(drugs):
    def contents():
        return {path: path.read_bytes() for path in drugs.rglob("*.*") if path.is_file()}

    before = contents()
    assumed = [("Novum", "binds to", "Gene no. 3"), ("Novum", "binds", "G13")]
    table = kg.predict(drugs, head="Novum", relation="treats", assume=assumed, labels={"Novum": "the new one"})
    assert table.select("head_label", "tail").row(0) == ("the new one", "S3")
    assert kg.score(drugs, assumed, assume=assumed)["known"].all()
    assert ("Novum", "treats", "S3") in kg.suggest(drugs, head="Novum", assume=assumed, top=3)[:, :3].rows()
    chain = [*assumed, ("Alter", "binds", "Gx"), ("D3", "binds", "Gx"), ("D13", "binds", "Gx")]
    assert "S3" in kg.predict(drugs, head="Alter", relation="treats", assume=chain, top=3)["tail"]
    with pytest.raises(InputError, match=r"ambiguous.*X1, X2"):
        kg.predict(drugs, head="Mu", relation="treats", labels={"X1": "Mu", "X2": "Mu"})
    with pytest.raises(InputError, match="Unknown entity 'binds to'"):
        kg.predict(drugs, head="binds to", relation="treats")
    assert contents() == before
    with pytest.raises(InputError, match="Unknown entity 'Novum'"):
        kg.predict(drugs, head="Novum", relation="treats")
    with pytest.raises(InputError, match="Unknown relation 'bind'"):
        kg.predict(drugs, head="D1", relation="treats", assume=[("D1", "bind", "G1")])


def test_suggest_lists_what_an_entity_lacks_in_either_direction(drugs):
    table = kg.suggest(drugs, head="G5", tail="G5", top=0)
    assert ((table["head"] == "G5") | (table["tail"] == "G5")).all()
    assert {"binds", "causes"} <= set(table["relation"])


def test_attributes_carry_through_an_update(drugs, tmp_path):
    kg.update(drugs, [("D60", "binds", "G0")], out=tmp_path / "a", labels={"D60": "Drug no. 60"})
    kg.update(tmp_path / "a", out=tmp_path / "b", labels={"G0": "renamed"})
    row = kg.score(tmp_path / "b", [("D60", "binds", "G0")]).row(0)
    assert row[3:6] == ("Drug no. 60", "binds to", "renamed")
    assert kg.predict(tmp_path / "b", head="D60", relation="binds", type="Gene", top=0).height == 19


def test_a_run_resumes_with_the_attributes_that_it_began_with(tmp_path, caplog):
    kg.train(drug_facts(), tmp_path / "bare", epochs=1)
    assert kg.train(drug_facts(), tmp_path / "bare", epochs=1, nodes=drug_nodes()).status == "already_finished"
    assert "begun without labels" in caplog.text
    assert kg.predict(tmp_path / "bare", head="D1", relation="binds").columns[2:6] == [*LABELLED[:3], "score"]
    kg.train(drug_facts(), tmp_path / "named", epochs=1, labels={"D1": "one"})
    with pytest.raises(InputError, match=r"data\.labels"):
        kg.train(drug_facts(), tmp_path / "named", epochs=1, labels={"D1": "uno"})


def test_ruritania_is_in_europe(tmp_path, cli):
    kg.train(WORLD / "world.tsv", tmp_path, model="blend", settings=QUICK_BLEND)
    flags = "--head", "Ruritania", "--relation", "on_continent", "--explain", "--json"
    first, *_ = cli("kg", "predict", tmp_path, "--assume", WORLD / "ruritania.tsv", *flags).json
    assert first["tail"] == "Europe"
    assert first["reason"].startswith("Ruritania borders")


TOPICS = ["dog", "guitar", "volcano", "bread", "football", "hospital", "aeroplane", "forest"]


def library():
    """Each book has one subject, which only its text tells."""
    random = np.random.default_rng(0)
    topics = random.integers(len(TOPICS), size=900)
    facts = [(f"b{i}", "about", f"t{topic}") for i, topic in enumerate(topics)]
    facts += [(f"b{i}", "on_shelf", f"s{random.integers(20)}") for i in range(900)]
    text = {f"b{i}": f"volume {i}, a story of a {TOPICS[topic]}" for i, topic in enumerate(topics)}
    return facts, text | {"unshelved": "pamphlet, about the volcano"}


@pytest.fixture(scope="module")
def books(tmp_path_factory):
    facts, text = library()
    out = tmp_path_factory.mktemp("books")
    return out, kg.train(facts, out, model="blend", settings=QUICK_BLEND, text=text)


def test_text_answers_what_facts_cannot(books):
    out, result = books
    assert kg.evaluate(out, relation="about", side="tail")["ranking"]["filtered"]["tail"]["mrr"] > 0.95
    assert kg.evaluate(out)["ranking"]["filtered"]["both"] == result.test
    best = kg.predict(out, head="unshelved", relation="about", explain=True).row(0, named=True)
    assert best["tail"] == "t2"
    assert "by its text unshelved is like b" in best["reason"]
    assert kg.suggest(out, head="unshelved")[0, :3].row(0) == ("unshelved", "about", "t2")
    assert kg.predict(out, head="new", relation="about", text={"new": "A guitar."})["tail"][0] == "t1"


def test_text_gives_the_same_weights_on_one_thread(books, tmp_path):
    facts, text = library()
    again = kg.train(facts, tmp_path, model="blend", settings=QUICK_BLEND, text=text, threads=1)
    assert again.weights_sha256 == books[1].weights_sha256


def test_shuffled_text_changes_no_weight(tmp_path):
    facts, text = library()
    shuffled = dict(zip(text, np.random.default_rng(1).permutation(list(text.values())).tolist(), strict=True))
    plain = kg.train(facts, tmp_path / "plain", model="rules", settings=QUICK_BLEND)
    noisy = kg.train(facts, tmp_path / "noisy", model="rules", settings=QUICK_BLEND, text=shuffled)
    assert noisy.weights_sha256 == plain.weights_sha256


def test_an_encoder_knows_synonyms_and_known_entities_do_without_it(tmp_path, monkeypatch, cli):
    facts, text = library()
    flags = [flag for key, value in QUICK_BLEND.items() for flag in ("--set", f"{key}={value}")]
    files = write_facts(tmp_path / "facts.tsv", facts), "--text", write_facts(tmp_path / "text.tsv", text.items())
    run = tmp_path / "run"
    assert cli("kg", "train", *files, "--model", "blend", "--text-model", MINILM, "--out", run, *flags).code == 0
    new = {"new": "volume 1000, a story of a puppy"}
    assert kg.predict(run, head="new", relation="about", text=new)["tail"][0] == "t0"
    kg.update(run, [("new", "on_shelf", "s1")], out=tmp_path / "later", text=new)

    encoder.load_encoder.cache_clear()
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    assert kg.predict(tmp_path / "later", head="new", relation="about")["tail"][0] == "t0"
    assert kg.predict(run, head="b1", relation="about", assume=[("b1", "on_shelf", "s2")]).height
    with pytest.raises(InputError, match=r"subspan\[text\]"):
        kg.predict(run, head="new", relation="about", text=new)


def test_a_text_model_that_cannot_serve_is_refused(tmp_path):
    facts, text = library()
    with pytest.raises(InputError, match='model="blend"'):
        kg.train(facts, tmp_path / "a", text=text, text_model=MINILM)
    with pytest.raises(InputError, match="no text to read"):
        kg.train(facts, tmp_path / "b", model="rules", text_model=MINILM)
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="Cannot load the text model"):
        kg.train(facts, tmp_path / "b", model="rules", text=text, text_model=tmp_path / "empty")
    assert not (tmp_path / "b" / "run.json").exists()  # so the corrected command needs no --force


def test_rules_carry_over_to_a_graph_with_other_entities(tmp_path, cli):
    run = tmp_path / "run"
    result = kg.train(family_facts(), run, model="rules", settings=QUICK_BLEND)
    graph = kg.load(run).graph
    # The same graph under other names, whose order is kept, must give the same ranks.
    same = {split: [(f"x{h}", r, f"x{t}") for h, r, t in named(graph, split)] for split in ("train", "valid", "test")}
    assert kg.evaluate(run, graph=same)["ranking"]["filtered"]["both"] == result.test

    facts = [(f"x{h}", r, f"x{t}") for h, r, t in family_facts(25, seed=1) if r != "home_of"]
    (tmp_path / "other").mkdir()
    write_facts(tmp_path / "other/test.txt", facts[20::10])
    write_facts(tmp_path / "other/train.txt", [fact for fact in facts if fact not in facts[20::10]])
    before = sorted(run.rglob("*"))
    report = cli("kg", "evaluate", run, "--graph", tmp_path / "other", "--json").json
    assert report["ranking"]["filtered"]["both"]["queries"] == 2 * len(set(facts[20::10]))
    assert report["ranking"]["filtered"]["both"]["mrr"] > report["baseline"]["mrr"] + 0.3
    assert sorted(run.rglob("*")) == before
    in_two = cli("kg", "evaluate", run, "--graph", tmp_path / "other", "--workers", 2, "--json").json
    assert in_two["ranking"] == report["ranking"]
    with pytest.raises(InputError, match="Unknown relation 'hates'"):
        kg.evaluate(run, graph={"train": [("a", "hates", "b")], "test": [("b", "knows", "a")]})


def test_vectors_refuse_another_graph(books):
    with pytest.raises(InputError, match='model="rules"'):
        kg.evaluate(books[0], graph=drug_facts())

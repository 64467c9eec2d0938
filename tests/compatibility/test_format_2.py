"""A folder of format 2 still opens, and gives the answers of the release that wrote it."""

import json
import shutil
from pathlib import Path

import pytest
from compatibility.write_format_2 import COMMANDS, FACTS, FOLDER, STREAMS, answers, serving, stream_scores

from subspan import kg

EXPECTED = json.loads((FOLDER / "expected.json").read_text())
LISTS = ["score", "tails", "heads", "suggest"]
PARTS = ("head", "relation", "tail")


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FOLDER, tmp_path / "copy"))


@pytest.fixture(scope="module", params=COMMANDS)
def answered(request, tmp_path_factory):
    """What a stored run answers now, and what it answered then."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(shutil.copytree(FOLDER, tmp_path_factory.mktemp("asked") / "copy"))
        # Decisions are evidence now, and they were not then. They only kept their facts off the lists.
        decided = facts(kg.decide(request.param).to_dicts())
        Path(request.param, "decisions.sqlite").unlink(missing_ok=True)
        found = answers(request.param)
        expected = dict(EXPECTED[request.param])
        for name in LISTS[1:]:
            found[name] = [row for row in found[name] if facts([row])[0] not in decided]
            expected[name] = expected[name][: len(found[name])]
        found["claims"] = kg.score(request.param, FACTS, base_rate=0.5).to_dicts()
        found["all_rules"] = kg.rules(request.param, top=0)["rule"] if found["rules"] else []
        return found, expected


def close(expected):
    """Another processor may round otherwise."""
    return pytest.approx(expected, rel=1e-3, abs=1e-5)


def column(rows, key):
    return [row.get(key) for row in rows]


def facts(rows):
    return [tuple(row[part] for part in PARTS) for row in rows]


def assert_contains(found, expected):
    """Compare JSON. An object may have gained keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(found[key], value)
    elif isinstance(expected, list):
        for item, expected_item in zip(found, expected, strict=True):
            assert_contains(item, expected_item)
    else:
        assert found == (close(expected) if isinstance(expected, float) else expected)


def weights_files(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("weights-*")}


def test_a_run_lists_the_same_facts(answered):
    found, expected = answered
    # Embeddings alone now have other probabilities, which order their suggestions.
    for name in LISTS if found["rules"] else LISTS[:3]:
        assert facts(found[name]) == facts(expected[name]), name


def test_a_run_gives_the_same_scores(answered):
    found, expected = answered
    for name in ["score", "tails", "heads"]:
        assert column(found[name], "score") == close(column(expected[name], "score")), name


def test_a_run_gives_the_same_probabilities(answered):
    found, expected = answered
    if not found["rules"]:
        assert column(found["claims"], "probability") == close(column(expected["score"], "probability"))
        return
    # A query for a head used to give its facts a second probability.
    for name in ["score", "tails", "suggest"]:
        certain = [float(row["known"]) if row.get("known") else row["probability"] for row in expected[name]]
        assert column(found[name], "probability") == close(certain), name
    assert found["explain"]["probability"] == close(expected["explain"]["probability"])


def assert_same_reasons(found, expected):
    """Rules are now counted in the graph, and a weak one is no longer given as a reason."""
    for reason, earlier in zip(column(found, "reason"), column(expected, "reason"), strict=True):
        path, _, figures = earlier.partition(" (confidence ")
        if not figures:
            assert reason == earlier
        elif float(figures.partition(",")[0]) < 0.5:
            assert reason.startswith(("No strong rule; ", "Only weak support: "))
        else:
            assert reason.startswith(f"{path} (confidence ")


def test_a_run_gives_the_same_reasons(answered):
    found, expected = answered
    for name in LISTS[1:] if found["rules"] else LISTS[1:3]:
        assert_same_reasons(found[name], expected[name])
    explanation = {key: value for key, value in expected["explain"].items() if key not in ("probability", "paths")}
    assert_contains(found["explain"], explanation)
    paths = [{path["rule"]: path["facts"] for path in each["explain"]["paths"][:2]} for each in answered]
    assert paths[0] == paths[1]


def test_a_run_has_the_same_labels_and_rules(answered):
    found, expected = answered
    assert column(found["tails"], "tail_label") == column(expected["tails"], "tail_label")
    assert set(column(expected["rules"], "rule")) <= set(found["all_rules"])


def test_a_run_has_the_same_metrics(answered):
    found, expected = answered
    assert_contains(found["evaluate"], expected["evaluate"])


@pytest.mark.parametrize("run", COMMANDS)
def test_a_repeated_command_finds_its_run_finished(run, cli):
    found = cli(*COMMANDS[run].split(), "--json").json
    assert_contains(found, EXPECTED[run]["result"] | {"status": "already_finished"})


@pytest.mark.parametrize("run", COMMANDS)
def test_a_run_can_be_updated(run):
    result = kg.update(run, "later.tsv", out="later")
    assert (result.status, result.added["entities"]) == ("finished", 2)
    assert result.before["old"]["mrr"] == close(EXPECTED[run]["result"]["test"]["mrr"])
    assert kg.predict("later", head="b31", relation="married_to", top=3).height == 3


@pytest.mark.parametrize("run", ["interrupted-early", "interrupted-late"])
def test_an_interrupted_blend_resumes_to_the_end(run, cli):
    command = COMMANDS["plain"].replace("plain", run).split()
    outcome = cli(*command, "--json")
    expected = EXPECTED["plain"]["result"]
    assert outcome.json["status"] == "finished"
    assert outcome.json["parts"]["complex"]["mrr"] == pytest.approx(expected["parts"]["complex"]["mrr"], abs=0.02)
    assert outcome.json["test"]["mrr"] == pytest.approx(expected["test"]["mrr"], abs=0.05)
    # The embeddings go on. A reranker from before features had names is trained again.
    assert ("Continuing from the checkpoint" in outcome.err) == (run == "interrupted-early")
    assert [stage.name for stage in Path(run, "stages").iterdir()] == ["complex"]
    assert cli(*command, "--json").json["status"] == "already_finished"
    assert kg.suggest(run, top=3).height == 3


def test_decisions_still_stand():
    assert_contains(kg.decide("rules").to_dicts(), EXPECTED["decisions"])
    assert not set(facts(EXPECTED["decisions"])) & set(facts(kg.suggest("rules", top=200).to_dicts()))


def test_earlier_decisions_are_read_without_a_write_and_take_new_rows():
    stored = Path("rules/decisions.sqlite").read_bytes()
    model = kg.load("rules")
    earlier = model.decisions.standing()
    assert earlier["reviewer"].null_count() == earlier["group"].null_count() == len(EXPECTED["decisions"])
    assert Path("rules/decisions.sqlite").read_bytes() == stored
    undecided = next(fact for fact in FACTS if fact not in facts(EXPECTED["decisions"]))
    kg.decide("rules", reject=[undecided], reviewer="reviewer A", group=True)
    for each in (model, kg.load("rules")):
        standing = each.decisions.standing()
        assert standing[:-1].equals(earlier)
        assert (standing["reviewer"][-1], standing["group"].count()) == ("reviewer A", 1)


def test_decisions_carry_through_an_update():
    kg.update("rules", out="reviewed")
    decisions = EXPECTED["decisions"]
    assert_contains(kg.decide("reviewed").to_dicts(), decisions)
    undone = FACTS[1]
    known = kg.score("reviewed", [*facts(decisions), undone])["known"].to_list()
    assert known == [*(row["decision"] == "accept" for row in decisions), False]


def test_a_server_has_the_stored_audit_and_suggestions():
    with serving("plain") as client:
        doubts = client.get("/doubts?top=5").raise_for_status().json()
        suggestions = client.get("/suggest?relation=in_country&top=5").raise_for_status().json()
    assert_contains(doubts, EXPECTED["doubts"])
    expected = EXPECTED["suggestions"]
    assert facts(suggestions) == facts(expected)
    assert column(suggestions, "probability") == close(column(expected, "probability"))


def test_a_second_audit_trains_nothing():
    before = weights_files("plain")
    assert kg.audit("plain", top=5, max_probability=1, folds=2).height == 5
    assert weights_files("plain") == before


@pytest.mark.parametrize("state", STREAMS)
@pytest.mark.parametrize("mode", ["learning", "frozen"])
def test_a_stream_goes_on(state, mode):
    shutil.unpack_archive("streams.zip")
    found = stream_scores(state, frozen=mode == "frozen")
    expected = EXPECTED[state][mode]
    assert found["score"] == close(expected["score"])
    assert found["contributors"] == expected["contributors"]
    assert found["rarity"] == pytest.approx(expected["rarity"], abs=0.01)


@pytest.mark.parametrize("state", STREAMS)
def test_a_stream_goes_on_with_the_options_that_began_it(state):
    shutil.unpack_archive("streams.zip")
    found = stream_scores(state, **STREAMS[state][2])
    assert found["score"] == close(EXPECTED[state]["learning"]["score"])

"""The routes of a real server, against the command line."""

import csv
import io
import re
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pyoxigraph
import pytest
from graphs import learnable_facts, write_facts

from subspan import kg
from subspan.kg.io.listings import holds_answers

pytestmark = pytest.mark.slow
PARTS = ("head", "relation", "tail")


def fact_of(row):
    return tuple(row[part] for part in PARTS)


def decide(client, fact, decision, **options):
    return client.post("/decisions", json=dict(zip(PARTS, fact, strict=True)) | {"decision": decision}, **options)


@pytest.mark.parametrize("model", ["blend", "rules", "transe"])
def test_every_kind_of_run_gives_the_commands_json_without_torch(model, run, serve, cli, tmp_path):
    if model != "blend":
        run = tmp_path / model
        facts = kg.read([(f"a{i}", "married_to", f"b{i}") for i in range(9)] + learnable_facts())
        kg.train(facts, run, model=model, epochs=3)
    client = serve(run, PYTHONPROFILEIMPORTTIME="1")
    imports = ThreadPoolExecutor(1).submit(client.process.stderr.read)
    for path in [
        "predict?head=a3&relation=married_to&top=3&explain=true&keep-known=true",
        "predict?head=a3&tail=b3&any-type=true",
        "suggest?top=7",
        "suggest?relation=married_to&min-probability=0.001&top=5",
        "suggest?head=a3&top=4",
        "explain?head=a3&relation=married_to&tail=b3",
    ]:
        command, *flags = re.sub("[?&]", " --", path.replace("=true", "")).split()
        assert client.get(path).json() == cli("kg", command, run, *flags, "--json").json, path
    queries = [("a3", "married_to", "?"), ("?", "married_to", "b4")]
    expected = cli(
        "kg", "predict", run, "--queries", write_facts(tmp_path / "q.tsv", queries), "--top", 2, "--json"
    ).json
    assert (
        client.post("/predict", json={"queries": [queries[0], [None, "married_to", "b4"]], "top": 2}).json() == expected
    )
    facts = [("a3", "married_to", "b3"), ("a3", "married_to", "b4")]
    expected = cli("kg", "score", run, write_facts(tmp_path / "f.tsv", facts), "--json").json
    assert client.post("/score", json={"queries": facts}).json() == expected
    in_address = client.post("/score?base-rate=0.1", json={"queries": facts}).json()
    assert in_address == client.post("/score", json={"queries": facts, "base-rate": 0.1}).json() != expected
    assert client.get("/quality").json()["stretches"][0]["first"] == 1
    assert client.get("/entity?name=a3").json()["facts"]
    assert {"/predict", "/decisions"} <= client.get("/openapi.json").json()["paths"].keys()
    client.process.send_signal(signal.SIGINT)
    imported = {line.rpartition("|")[2].strip() for line in (client.opening + imports.result(30)).splitlines()}
    assert {name.partition(".")[0] for name in imported} & {"fastapi", "torch"} == {"fastapi"}


def test_bad_requests_name_their_cause(server, tmp_path):
    client = server
    secret = write_facts(tmp_path / "secret.tsv", [("a3",)])
    for path, status, words in [
        ("/predict?head=town33&relation=in_country", 400, "Did you mean 'town3'"),
        ("/predict?head=Twin&relation=lives_in", 400, "a1, a2"),
        ("/predict?head=a3", 400, "Give two of"),
        ("/predict?head=a3&relation=knows&top=-1", 422, "top: Input should be greater"),
        ("/predict?head=a3&relation=knows&base_rate=nan", 422, "base_rate"),
        ("/predict?head=a3&relation=knows&haed=1", 422, "Unknown parameter 'haed'"),
        (f"/predict?head=a3&relation=knows&candidates={secret}", 400, "Unknown entity"),  # a name, never a path
        (f"/predict?head=a3&relation=knows&assume={secret}", 422, "Unknown parameter"),
        ("/suggest?top=10001", 422, "10000"),
        ("/suggest?relation=nows", 400, "Did you mean 'knows'"),
        ("/explain?head=a3", 422, "relation: Field required"),
        ("/entity?name=" + "x" * 2001, 422, "2000"),
        ("/page/../routes.py", 404, "Not Found"),
    ]:
        reply = client.get(path)
        assert (reply.status_code, words in reply.json()["detail"]) == (status, True), (path, reply.text)
    query = ["a3", "knows", "?"]
    for body, status, words in [
        ({"content": b"{", "headers": {"content-type": "application/json"}}, 422, "JSON object"),
        ({"json": {"queries": str(secret)}}, 422, "queries"),
        ({"json": {"queries": [query] * 1001}}, 422, "1000"),
        ({"json": {"queries": [query] * 1000, "top": 0}}, 400, "limit is 20,000"),
        ({"json": {"queries": [["x" * 2**20]]}}, 413, "1,048,576"),
        ({"content": iter([b" " * 2**19] * 3), "headers": {"content-type": "application/json"}}, 413, "1,048,576"),
        (
            {"content": b'{"queries": [["\\ud800", "knows", "?"]]}', "headers": {"content-type": "application/json"}},
            422,
            "queries",
        ),
    ]:
        reply = client.post("/predict", **body)
        assert (reply.status_code, words in reply.json()["detail"]) == (status, True), reply.text
    partly = client.post("/predict", json={"queries": [query, ["nobody", "knows", "?"]], "top": 2}).json()
    assert (len(partly["problems"]), len(partly["answers"])) == (1, 2)
    assert decide(client, ("a3", "knows", "nobody"), "accept").status_code == 400
    assert decide(client, ("a3", "knows", "b3"), "maybe").status_code == 422
    assert client.get("/decisions").json() == []


def test_foreign_hosts_and_origins_are_refused(run, serve):
    client = serve(run, "--allow-host", "review.example")
    fact = "a3", "knows", "b3"
    for host in ("evil.example", "127.0.0.1.evil.example", "evil.example@localhost", "192.0.2.1", ""):
        assert client.get("/health", headers={"host": host}).status_code == 403
    for host in ("localhost:1234", "[::1]:80", "review.example"):
        assert client.get("/health", headers={"host": host}).status_code == 200
    for origin in ("http://evil.example", "null", "http://127.0.0.1:1"):
        assert decide(client, fact, "accept", headers={"origin": origin}).status_code == 403
    assert client.get("/decisions").json() == []
    for origin in (str(client.base_url), "https://review.example"):
        assert decide(client, fact, "accept", headers={"origin": origin}).status_code == 200


def test_a_token_is_needed_off_loopback_and_checked_anywhere(run, serve, cli):
    refusal = cli("kg", "serve", run, "--host", "0.0.0.0")
    assert (refusal.code, "needs a token" in refusal.err) == (2, True)
    client = serve(run, SUBSPAN_TOKEN="open-sesame")
    assert "open-sesame" not in client.opening
    for path in ("/", "/health", "/openapi.json", "/decisions.csv", "/?token=wrong", "/health?token=open-sesame"):
        assert client.get(path).status_code == 401
    assert client.get("/health", headers={"authorization": "Bearer open-sesame"}).status_code == 200
    assert client.get("/?from=mail&token=open-sesame&x=1", follow_redirects=True).url.query == b""
    assert client.get("/health").status_code == 200  # by the cookie


def test_a_port_that_is_taken_is_named(run, cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        outcome = cli("kg", "serve", run, "--port", taken.getsockname()[1])
    assert (outcome.code, "another --port" in outcome.err) == (2, True)


def test_read_only_allows_no_decision(run, serve):
    client = serve(run, "--read-only")
    assert decide(client, ("a3", "knows", "b3"), "accept").status_code == 403
    assert not (run / "decisions.sqlite").exists()


def test_pages_come_from_a_stored_list_less_what_anyone_has_decided(run, serve, cli):
    client = serve(run)
    first = client.get("/suggest?top=6").json()
    assert client.get("/suggest?top=3&offset=3").json() == first[3:]
    decide(client, fact_of(first[0]), "accept")
    kg.decide(run, reject=[fact_of(first[2])])
    left = client.get("/suggest?top=4").json()
    assert left == cli("kg", "suggest", run, "--top", 4, "--json").json
    assert not {fact_of(first[0]), fact_of(first[2])} & set(map(fact_of, left))
    query = {"head": first[2]["head"], "relation": first[2]["relation"], "keep_known": True}
    assert fact_of(first[2]) not in map(fact_of, client.get("/predict", params=query).json())
    stored = {path: path.stat().st_mtime_ns for path in (run / "lists").iterdir()}
    later = serve(run)
    decide(later, fact_of(first[0]), "undo")
    decide(later, fact_of(first[2]), "undo")
    assert later.get("/suggest?top=2").json() == client.get("/suggest?top=2").json() == first[:2]
    assert {path: path.stat().st_mtime_ns for path in (run / "lists").iterdir()} == stored
    assert client.get("/suggest?offset=1200&top=3").json() == kg.suggest(run, top=1203)[1200:].to_dicts()


def test_downloads_keep_names_as_text_and_read_back(server, hostile, tmp_path):
    client = server
    kg.decide(server.run, accept=[("Zoë Adams", "is married to", "b0")], reviewer='A" .\n<a:a> <a:b> <a:c> . #')
    kg.decide(server.run, reject=[("a3", "citizen_of", hostile)], reviewer=hostile)
    rows = list(csv.DictReader(io.StringIO(client.get("/decisions.csv").content.decode("utf-8-sig"))))
    assert [(row["head"], row["tail"], row["decision"]) for row in rows] == [
        ("a0", "b0", "accept"),
        ("a3", f"'{hostile}", "reject"),
    ]
    assert [row["reviewer"] for row in rows] == ['A" . <a:a> <a:b> <a:c> . #', f"'{hostile}"]
    assert '# rejected by "=1+1 <img' in client.get("/decisions.nt").text
    assert len(list(pyoxigraph.parse(client.get("/decisions.nt").content, pyoxigraph.RdfFormat.N_TRIPLES))) == 5
    for kind in ("csv", "nt", "ttl"):
        (tmp_path / f"all.{kind}").write_bytes(client.get(f"/decisions.{kind}").content)
        assert kg.read(tmp_path / f"all.{kind}").rows() == [("a0", "married_to", "b0")]
        assert kg.inspect(tmp_path / f"all.{kind}")["known_false"] == 1
        assert holds_answers(tmp_path / f"all.{kind}")
        decided = kg.decide(server.run).select("head", "relation", "tail", "decision")
        assert kg.decide(server.run, undo=tmp_path / f"all.{kind}").is_empty()
        restored = kg.decide(server.run, restore=tmp_path / f"all.{kind}")
        assert sorted(restored.select(decided.columns).rows()) == sorted(decided.rows())


def transact(client, *decisions, **shared):
    """Post rows of a fact, a decision and the expected version."""
    keys = *PARTS, "decision", "expected"
    body = [dict(zip(keys, (*fact, *rest), strict=True), **shared) for fact, *rest in decisions]
    return client.post("/decisions", json={"decisions": body})


def test_a_transaction_is_written_whole_and_only_if_what_it_expects_stands(server):
    one, other = ("a3", "knows", "b3"), ("a4", "knows", "b4")
    single = decide(server, one, "accept").json()
    assert (single["previous"], decide(server, one, "accept").json()["previous"]) == (None, "accept")
    before = server.get("/decisions").json()
    for stale in (None, single["version"]):  # the second names the same decision, but an earlier one
        refusal = transact(server, (other, "accept", None), (one, "undo", stale))
        (standing,) = refusal.json()["standing"]
        assert refusal.status_code == 409
        assert (fact_of(standing), standing["decision"], standing["version"]) == (one, "accept", before[0]["version"])
    for bad, status, words in [
        ([(other, "accept", None), (("a3", "knows", "nobody"), "accept", None)], 400, "Unknown entity"),
        ([(other, "accept", None), (other, "reject", None)], 400, "two decisions"),
        ([(other, "accept", None)] * 1001, 422, "1000"),
    ]:
        reply = transact(server, *bad)
        assert (reply.status_code, words in reply.json()["detail"]) == (status, True)
    unchecked = {"decisions": [dict(zip(PARTS, other, strict=True), decision="accept")]}
    assert server.post("/decisions", json=unchecked).json()["detail"] == "decisions.0.expected: Field required."
    assert transact(server, (other, "accept", None), reviewer="A" * 101).status_code == 400
    assert server.get("/decisions").json() == before
    transact(server, (other, "accept", None), (one, "reject", standing["version"]), group="g1", reviewer="reviewer A")
    stored = [(row["decision"], row["group"], row["reviewer"]) for row in server.get("/decisions").json()]
    assert stored == [("accept", "g1", "reviewer A"), ("reject", "g1", "reviewer A")]


def test_of_clients_that_race_for_one_fact_only_one_wins(server):
    with ThreadPoolExecutor(8) as pool:
        replies = pool.map(lambda _: transact(server, (("a3", "knows", "b3"), "accept", None)), range(8))
    assert sorted(reply.status_code for reply in replies) == [200] + [409] * 7


def test_the_server_and_the_command_decide_at_once(server, spawn, tmp_path):
    client, run = server, server.run
    theirs = [[(f"a{k}", "parent_of", f"b{i}") for i in range(50)] for k in range(2)]
    commands = [
        spawn("kg", "decide", run, "--reject", write_facts(tmp_path / f"{k}.tsv", some))
        for k, some in enumerate(theirs)
    ]
    ours = []
    while any(command.poll() is None for command in commands):
        ours.append((f"b{len(ours) % 60}", "knows", f"a{len(ours) // 60 % 60}"))
        assert decide(client, ours[-1], "accept").status_code == 200
        time.sleep(0.005)
    assert [command.returncode for command in commands] == [0, 0]
    assert set(map(fact_of, client.get("/decisions").json())) == {*ours, *theirs[0], *theirs[1]}


def test_progress_and_groups_follow_the_decisions(server):
    start = server.get("/progress").json()
    assert (start["decided"], start["learned"]) == (0, [])
    groups = server.get("/groups", params={"relation": "married_to"}).json()
    (implied,) = (group["facts"] for group in groups if group["implied"])
    facts = [{part: row[part] for part in ("head", "relation", "tail")} for row in implied]
    assert {fact["head"] for fact in facts} == {f"a{i}" for i in range(6)}
    for fact in facts:
        server.post("/decisions", json=fact | {"decision": "accept"}).raise_for_status()
    end = server.get("/progress").json()
    assert end["recent"] == {"decided": 6, "accepted": 6}
    assert end["learned"] == [{"what": "is married to", "accepted": 6, "decided": 6}]
    assert not any(group["implied"] for group in server.get("/groups", params={"relation": "married_to"}).json())

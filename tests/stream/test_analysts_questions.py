"""Odd for this user, odd in this log, and rare enough for an alarm."""

import json
import re
import subprocess
import sys
import threading

import numpy as np
import polars as pl
import pytest
from named_pipes import make_pipe
from sklearn.ensemble import IsolationForest

import subspan
from subspan import InputError
from subspan.stream.detectors.sketch import Sketch, keys_of
from subspan.stream.rarity import Rarity
from subspan.tables import live


def scores(source, tmp_path, **options):
    subspan.stream(source, tmp_path / "scores.jsonl", **options)
    return pl.read_ndjson(tmp_path / "scores.jsonl", infer_schema_length=None)


def logins(count=12_000, users=150):
    """Each user has three hosts, and a size of transfer that is that user's own."""
    random = np.random.default_rng(0)
    user = random.integers(users, size=count)
    hosts = np.stack([random.permutation(60)[:4] for _ in range(users)])
    is_red = np.isin(np.arange(count), random.choice(range(count // 2, count), 15))
    host = hosts[user, np.where(is_red, 3, random.choice(3, count, p=[0.6, 0.3, 0.1]))]
    size = 10 ** random.uniform(2, 6, users)[user] * random.lognormal(0, 0.1, count)
    columns = {"user": user, "host": np.char.add("h", host.astype(str)), "bytes": size.round(), "red": is_red}
    return pl.DataFrame(columns | {"method": random.choice(["key", "ntlm", "kerberos"], count, p=[0.05, 0.15, 0.8])})


@pytest.mark.parametrize("options", [{"kinds": {"user": "category"}}, {"by": "user"}])
def test_a_known_user_on_a_known_host_that_is_not_theirs(options, tmp_path):
    result = subspan.stream(logins().drop("bytes"), tmp_path / "s.csv", label="red", **options)
    assert result.auc > 0.98
    found = pl.read_csv(tmp_path / "s.csv").filter("red")
    assert found["contributors"].str.contains("host: first time for this user").mean() > 0.9


def test_a_number_is_judged_by_its_users_history_and_a_new_user_by_everyones(tmp_path):
    table = logins().select("user", "bytes")
    modest, usual = table.group_by("user").median().sort("bytes").row(40)
    table[9000, "user"], table[9000, "bytes"] = modest, 12 * usual
    table[9100, "user"], table[9100, "bytes"] = 1000, 5000.0
    table[9200, "user"], table[9200, "bytes"] = 1001, 1e15
    found = scores(table, tmp_path, by="user")
    assert set(found["score"][3000:].arg_sort(descending=True)[:2] + 3000) == {9000, 9200}
    assert found["contributors"][[9000, 9100, 9200]].to_list() == ["bytes: 12 times this user's usual", None, "bytes"]
    assert found.columns[:2] == ["line", "user"]
    assert scores(table, tmp_path, keep=["user"])["rarity"][9000] > 0.01  # it is usual for someone else


def test_an_hour_that_this_user_never_keeps(tmp_path):
    hours = np.arange(24 * 60 * 4) // 4
    users = np.where(hours % 24 < 12, "lark", "owl")
    users[5060] = "lark"
    table = pl.DataFrame({"time": 1_700_006_400 + 3600 * hours, "user": users, "door": "front"})
    found = scores(table, tmp_path, by="user")[1000:].top_k(1, by="score")
    assert found["line", "contributors"].row(0) == (5061, "time (time of day): first time for this user")


def test_a_state_remembers_by(tmp_path):
    table, state = logins(3000), tmp_path / "state"
    whole = scores(table, tmp_path, by="user", label="red")
    scores(table[:1500], tmp_path, by="user", label="red", state=state)
    with pytest.raises(InputError):
        scores(table[1500:], tmp_path, by="host", label="red", state=state)
    assert scores(table[1500:], tmp_path, label="red", state=state).drop("line").equals(whole[1500:].drop("line"))


def test_a_rare_template_and_an_odd_parameter_both_count(tmp_path):
    random = np.random.default_rng(0)
    lines = [
        f"2026-03-{1 + i // 400:02} 10:{i % 60:02}:07 request {i} for shop served to {who} in {took} ms"
        if i % 3
        else f"2026-03-{1 + i // 400:02} 10:{i % 60:02}:07 the cache was flushed from 10.0.0.{i % 2}"
        for i, (who, took) in enumerate(
            zip(random.choice(["ann", "bo"], 2000), random.integers(20, 60, 2000), strict=True)
        )
    ]
    lines[1000] = "2026-03-03 10:00:00 disk sda has failed"
    lines[1201] = "2026-03-04 10:00:00 request 1201 for shop served to mallory in 30 ms"
    lines[1402] = "2026-03-04 10:00:00 request 1402 for shop served to ann in 90000 ms"
    lines[1602] = "2026-03-05 10:00:00 the cache was flushed from 203.0.113.9"
    found = scores(lines, tmp_path, text=True).top_k(4, by="score").sort("line")
    first = found["contributors"].str.split("; ").list.first()
    assert first.to_list() == ["new kind of line", "mallory", "90000", "203.0.113.9"]


def test_a_sketch_is_exact_while_it_has_room_and_then_keeps_the_common_keys():
    sketch, random = Sketch(1, 4096), np.random.default_rng(0)
    values = random.integers(500, size=5000)
    for batch in np.split(values, 50):
        sketch.count(keys_of(batch))
    np.testing.assert_array_equal(sketch.get(keys_of(np.arange(600)))[:, 0], np.bincount(values, minlength=600))
    for batch in np.split(np.arange(1000, 101_000), 100):
        sketch.count(keys_of(batch))
    counts = np.bincount(values)
    np.testing.assert_array_equal(sketch.get(keys_of(np.arange(500)))[counts > 1, 0], counts[counts > 1])
    assert not sketch.get(keys_of(np.arange(200_000, 210_000))).any()
    assert len(sketch.state_dict()["keys"]) == 4096


def test_the_forest_ranks_as_sklearns_does(tmp_path):
    table = np.random.default_rng(0).normal(size=(3000, 4)).clip(-2.5, 2.5)
    ours = scores(table, tmp_path, settings={"task.detectors": ["forest"]})["score"][2000:]
    theirs = -IsolationForest(random_state=0).fit(table[:2000]).score_samples(table[2000:])
    assert np.corrcoef(ours.rank(), pl.Series(theirs).rank())[0, 1] > 0.9


def test_rarity_is_the_share_of_recent_scores_that_are_as_high():
    values = np.random.default_rng(0).integers(40, size=700).astype(np.float32)
    rarity = Rarity(100)
    found = np.concatenate([rarity(part) for part in np.split(np.insert(values, 5, np.nan), [0, 1, 7, 300, 301])])
    expected = [np.mean(values[max(i - 100, 0) : i + 1] >= values[i]) for i in range(700)]
    np.testing.assert_allclose(found, np.insert(expected, 5, np.nan))


@pytest.mark.slow
@pytest.mark.parametrize("columns", [["a", "b"], ["a", "user"], ["user", "host"]])
def test_alerts_keep_to_their_rate_and_settle_after_a_shift(columns, tmp_path):
    random, count = np.random.default_rng(0), 160_000
    shift = np.arange(count) >= count // 2
    table = pl.DataFrame(
        {
            "a": random.normal(size=count) + 30 * shift,
            "b": random.lognormal(size=count),
            "host": np.char.add("h", (random.zipf(2, count) + 1000 * shift).astype(str)),
            "user": np.char.add("u", (random.geometric(0.1, count) + 1000 * shift).astype(str)),
        }
    )
    alerts = scores(table.select(columns), tmp_path, alert=1e-3)["alert"]
    least = 0.5e-3 if "a" in columns else 0  # categories alone give scores that tie
    assert least <= alerts[10_000:80_000].mean() < 2e-3
    assert alerts[80_000:81_000].any() or not least
    assert least <= alerts[120_000:].mean() < 2e-3


@pytest.mark.slow
def test_a_pipe_to_standard_output_is_an_alarm():
    command = [sys.executable, "-m", "subspan", "stream", "-", "--alert", "1e-3", "--out", "-"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        process.stdin.write("size,host\n" + "".join(f"{500 + i % 7},web\n" for i in range(1200)) + "9000,web\n")
        process.stdin.flush()
        lines = [process.stdout.readline() for _ in range(1202)]  # while the pipe is still open
        rest, errors = process.communicate()
    assert (process.returncode, rest, lines[0]) == (0, "", "line,score,contributors,problem,rarity,alert\n")
    assert lines[-1].endswith(",true\n")
    assert "Alert at line 1202, with rarity 0.00083 (size)." in errors


@pytest.mark.parametrize("chunk", [2**20, 50])
def test_a_key_that_comes_late_in_a_pipe_is_a_surprise_however_the_lines_arrive(chunk, tmp_path, monkeypatch):
    events = [{"n": i % 7} | ({"user": {"name": "ann"}} if i % 2 else {}) for i in range(300)]
    events[250]["error"] = "denied"
    monkeypatch.setattr(live, "_CHUNK", chunk)
    result = piped("\n".join(map(json.dumps, events)), tmp_path, state=tmp_path / "state")
    assert result.columns == {"n": "number", "user.name": "category", "(late keys)": "category"}
    assert (result.top[0]["line"], result.top[0]["contributors"]) == (251, "(late keys)")
    (tmp_path / "next.jsonl").write_text('{"n": 1}\n{"n": 1, "other": 2}\n')  # it has no user at all
    plain, other = scores(tmp_path / "next.jsonl", tmp_path, state=tmp_path / "state")["score"]
    assert other > plain + 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "usr"}, "Did you mean 'user'"),
        ({"by": "red", "label": "red"}, "as a category"),
        ({"by": "user", "text": True}, "Text has no columns"),
        ({"alert": 5}, "share of the events"),
        ({"alert": 1e-3, "settings": {"task.window": 100}}, "No event can be as rare"),
        ({"settings": {"task.detectors": ["habits"]}}, "needs `by`"),
        ({"settings": {"task.detectors": ["templates"]}}, "needs `text=True`"),
    ],
)
def test_refusals(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        scores(logins(100), tmp_path, **options)


def piped(text, tmp_path, **options):
    pipe = tmp_path / "pipe"
    pipe.unlink(missing_ok=True)
    make_pipe(pipe)
    threading.Thread(target=pipe.write_text, args=[text], daemon=True).start()
    return subspan.stream(pipe, tmp_path / "s.csv", **options)


@pytest.mark.parametrize("kind", ["signed", "with zeros"])
def test_by_finds_a_wild_number_in_a_column_that_is_not_all_positive(kind, tmp_path):
    random = np.random.default_rng(0)
    with_zeros = random.lognormal(3, 0.3, 3000) * (random.random(3000) > 0.2)
    sizes = random.normal(0, 5, 3000) if kind == "signed" else with_zeros
    sizes[2100] = 500
    events = pl.DataFrame({"user": random.integers(20, size=3000), "size": sizes})
    top = subspan.stream(events, tmp_path / "s.csv", by="user").top[0]
    assert top["line"] == 2101
    assert re.fullmatch(r"size: (above|\d\d times) this user's usual", top["contributors"])


def test_by_needs_no_more_than_a_time(tmp_path):
    times = [1_700_000_000 + 86_400 * (i // 2) + 43_200 * (i % 2) for i in range(400)]
    users = ["ann", "bob"] * 199 + ["ann", "ann"]
    result = subspan.stream(pl.DataFrame({"user": users, "time": times}), tmp_path / "s.csv", by="user")
    assert result.top[0]["line"] == 400


def test_named_keys_may_come_late_in_a_pipe_however_the_lines_arrive(tmp_path, monkeypatch):
    events = [{"n": i % 7} | ({"host": f"h{i % 4}", "id": i, "user": f"u{i % 3}"} if i > 4 else {}) for i in range(99)]
    found = []
    for chunk in (2**20, 20):
        monkeypatch.setattr(live, "_CHUNK", chunk)
        piped("\n".join(map(json.dumps, events)), tmp_path, keep=["id"], by="user")
        found.append(pl.read_csv(tmp_path / "s.csv"))
    assert found[0].equals(found[1])
    assert found[0]["id"].to_list() == [None] * 5 + list(range(5, 99))


def test_an_empty_pipe_leaves_the_scores_as_they_are(tmp_path):
    options = {"by": "user", "keep": ["red"], "state": tmp_path / "state"}
    piped(logins(100).write_csv(), tmp_path, **options)
    before = (tmp_path / "s.csv").read_bytes()
    assert piped("", tmp_path, **options).rows == 0
    assert (tmp_path / "s.csv").read_bytes() == before


def test_a_state_from_a_pipe_of_json_takes_a_table(tmp_path):
    events = logins(200).select("host", "bytes")
    piped(events[:100].write_ndjson(), tmp_path, state=tmp_path / "state")
    options = {"state": tmp_path / "state", "frozen": True}
    events[100:].write_ndjson(tmp_path / "rest.jsonl")
    expected = scores(tmp_path / "rest.jsonl", tmp_path, **options)
    assert scores(events[100:], tmp_path, **options)["score"].equals(expected["score"])


@pytest.mark.parametrize(("alert", "name"), [(None, "alert"), (0.01, "input_alert")])
def test_a_kept_column_named_alert_gives_way_only_to_an_alarm(alert, name, tmp_path):
    events = logins(300).with_columns(alert=pl.lit("high"))
    for count in (100, 200, 300):  # the file grows
        events[:count].write_csv(tmp_path / "events.csv")
        options = {"keep": ["alert"], "alert": alert, "state": tmp_path / "state"}
        result = subspan.stream(tmp_path / "events.csv", tmp_path / "s.csv", **options)
        assert {row[name] for row in result.top} == {"high"}
    assert pl.read_csv(tmp_path / "s.csv")[name].to_list() == ["high"] * 300

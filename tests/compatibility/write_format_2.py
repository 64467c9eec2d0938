"""Write the folder `format-2`: small runs of each kind, and their answers in `expected.json`.

Run this only with the release that wrote format 2, subspan 0.1.0. A later version would test itself against itself.

    PYTHONPATH=RELEASE/src python tests/compatibility/write_format_2.py

`test_format_2.py` imports the commands and the questions from here, so that it asks the same.
"""

import contextlib
import io
import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import polars as pl

import subspan
import subspan.cli
from subspan import kg

FOLDER = Path(__file__).parent / "format-2"
SIDE_FILES = "--labels labels.tsv --types types.tsv --text text.tsv --numbers numbers.tsv"
COMMANDS = {
    "described": f"kg train facts.tsv --out described --model blend --config blend.toml {SIDE_FILES}",
    "plain": "kg train facts.tsv --out plain --model blend --config blend.toml",
    "updated": "kg update described more.tsv --retract gone.tsv --out updated --epochs 4",
    "rules": "kg train facts.tsv --out rules --model rules --config rules.toml",
    "partitioned": "kg train facts.tsv --out partitioned --partitions 2 --model complex --config vectors.toml",
}
BLEND_SETTINGS = "blend = {folds = 1, steps = 120, width = 8, networks = 2}\nrules = {bodies = 12}\n"
FACTS = [
    ("a1", "married_to", "b1"),
    ("a1", "married_to", "b2"),
    ("a2", "lives_in", "town0"),
    ("c3", "citizen_of", "country1"),
    ("b4", "parent_of", "c4"),
    ("b4", "parent_of", "c5"),
]
STREAMS = {
    "table": ("events.csv", "next.csv", {"settings": {"task.keys": 1024}}),
    "by-user": ("events.csv", "next.csv", {"by": "user", "settings": {"task.keys": 1024}}),
    "network": ("events.csv", "next.csv", {"settings": {"task.hidden": [4], "task.vocabulary": 8}}),
    "text": ("lines.log", "next.log", {"text": True, "settings": {"task.keys": 1024}}),
}


def answers(run):
    """Return what a run answers, as JSON holds it."""
    model = kg.load(run)
    metrics = kg.evaluate(model)
    found = {
        "score": kg.score(model, FACTS).to_dicts(),
        "tails": kg.predict(model, head="a2", relation="parent_of", top=3, explain=True).to_dicts(),
        "heads": kg.predict(model, relation="parent_of", tail="c4", top=3, explain=True).to_dicts(),
        "suggest": kg.suggest(model, top=5).to_dicts(),
        "explain": kg.explain(model, head="a1", relation="married_to", tail="b1"),
        "evaluate": {key: metrics[key] for key in ("ranking", "classification", "baseline")},
        "rules": [] if run == "partitioned" else kg.rules(model, top=5).to_dicts(),
    }
    return json.loads(json.dumps(found))


def stream_scores(state, **options):
    """Return the scores file of the next input of a stored stream, by column."""
    subspan.stream(STREAMS[state][1], "scores.csv", state=state, **options)
    scores = pl.read_csv("scores.csv")
    Path("scores.csv").unlink()
    return scores.select("score", "contributors", "rarity").to_dict(as_series=False)


@contextlib.contextmanager
def serving(run):
    """Start a server on a free port, and yield a client of it."""
    command = [sys.executable, "-m", "subspan", "kg", "serve", run, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            ports = (re.search(r"http://127\.0\.0\.1:\d+", line) for line in process.stderr)
            address = next(filter(None, ports))[0]
            with httpx.Client(base_url=address, timeout=200, trust_env=False) as client:
                yield client
        finally:
            process.kill()


def write_rows(name, rows, separator="\t"):
    Path(name).write_text("".join(separator.join(map(str, row)) + "\n" for row in rows))


def write_graph():
    """Write families who live in towns. The text, the types and the years of birth all tell who is related."""
    draw = random.Random(0)
    facts = [(f"town{town}", "in_country", f"country{town % 2}") for town in range(6)]
    labels = [("married_to", "is married to")]
    types = [(f"town{town}", "Town") for town in range(6)]
    text = []
    numbers = []
    for family in range(30):
        people = husband, wife, child = f"a{family}", f"b{family}", f"c{family}"
        surname = "".join(draw.choices("bdklmnrst", k=3)).title() + "son"
        town = draw.randrange(6)
        year = draw.randrange(1500, 1950)
        facts += [(husband, "married_to", wife), (wife, "married_to", husband)]
        facts += [(husband, "parent_of", child), (wife, "parent_of", child)]
        for person, name, age in zip(people, ("Jon", "Zoë", "Kim"), (30, 29, 0), strict=True):
            facts += [(person, "lives_in", f"town{town}"), (person, "citizen_of", f"country{town % 2}")]
            labels.append((person, f"{name} {surname}"))
            types.append((person, f"Person;Guild{town};Clan{family}"))
            text.append((person, f"of the house of {surname}, from town{town}"))
            numbers.append((person, "born", year - age))
    missing = [FACTS[0], FACTS[4], ("a7", "parent_of", "c7")]
    mistakes = [("a9", "parent_of", "c20"), ("b11", "married_to", "c2")]
    write_rows("facts.tsv", [fact for fact in facts if fact not in missing] + mistakes)
    write_rows("labels.tsv", labels)
    write_rows("types.tsv", types)
    write_rows("text.tsv", text)
    write_rows("numbers.tsv", numbers)
    write_rows("more.tsv", [("a30", "married_to", "b30"), ("a30", "lives_in", "town1")])
    write_rows("later.tsv", [("a31", "married_to", "b31"), ("a31", "lives_in", "town2")])
    write_rows("gone.tsv", mistakes[:1])
    Path("blend.toml").write_text(BLEND_SETTINGS + "task = {dim = 8}\ntrain = {epochs = 12}\n")
    Path("vectors.toml").write_text("task = {dim = 8}\ntrain = {epochs = 40}\n")
    Path("rules.toml").write_text(BLEND_SETTINGS)


def write_events():
    draw = random.Random(0)
    events = []
    lines = []
    for number in range(240):
        user = draw.randrange(4)
        host = user if draw.random() < 0.9 else draw.randrange(6)
        size = round(draw.lognormvariate(5 + user, 0.3))
        events.append((f"2024-03-01 {number // 10:02}:{number % 60:02}:00", f"user{user}", f"host{host}", size))
        lines.append([draw.choice([f"session opened for user{user}", f"sent {size} bytes to host{host}"])])
    events[220] = (events[220][0], "user0", "intruder", 90000)
    lines[220] = ["kernel panic"]
    header = [("time", "user", "host", "bytes")]
    write_rows("events.csv", header + events[:200], ",")
    write_rows("next.csv", header + events[200:], ",")
    write_rows("lines.log", lines[:200])
    write_rows("next.log", lines[200:])


def run_command(command):
    sys.argv = ["subspan", *command.split(), "--json"]
    output = io.TextIOWrapper(io.BytesIO())
    with contextlib.redirect_stdout(output), contextlib.suppress(SystemExit):
        subspan.cli.main()
    output.seek(0)
    return json.load(output)


def write_interrupted():
    """Interrupt the training of `plain` once in its vectors, and once in its last stage."""

    def in_vectors(progress):
        if progress.label == "Member complex, training" and progress.done == progress.total // 2:
            signal.raise_signal(signal.SIGINT)

    def in_last_stage(epoch):
        if epoch.number == 6:
            signal.raise_signal(signal.SIGINT)

    hooks = {"interrupted-early": {"on_progress": in_vectors}, "interrupted-late": {"on_epoch": in_last_stage}}
    for run, hook in hooks.items():
        with contextlib.suppress(KeyboardInterrupt):
            kg.train("facts.tsv", run, model="blend", config="blend.toml", **hook)
        assert not Path(run, "result.json").exists()


def write_review():
    """Audit `plain`, store its suggestions, and decide on `rules`."""
    found = {"audit": kg.audit("plain", top=5, folds=2).to_dicts()}
    with serving("plain") as client:
        found["doubts"] = client.get("/doubts?top=5").raise_for_status().json()
        found["suggestions"] = client.get("/suggest?relation=in_country&top=5").raise_for_status().json()
    kg.decide("rules", accept=[FACTS[0], FACTS[1]], reject=[("a9", "parent_of", "c20"), FACTS[4], FACTS[5]])
    kg.decide("rules", undo=[FACTS[1]], accept=[FACTS[4]])
    # The review page records a replacement as a rejection and an acceptance.
    kg.decide("rules", reject=[("b11", "married_to", "c2")], accept=[("a7", "parent_of", "c7")])
    return found | {"decisions": kg.decide("rules").to_dicts()}


def write_streams():
    """Pack the states in `streams.zip`, because they hold megabytes of empty tables."""
    found = {}
    for state, (source, _, options) in STREAMS.items():
        subspan.stream(source, "scores.csv", state=state, **options)
        shutil.copytree(state, Path("streams", state))
        found[state] = {"frozen": stream_scores(state, frozen=True), "learning": stream_scores(state)}
        shutil.rmtree(state)
    remove_spare_files(Path("streams"))
    shutil.make_archive("streams", "zip", "streams")
    shutil.rmtree("streams")
    return found


def remove_spare_files(folder):
    """Remove locks, and the older of each run's two checkpoints, which is read only if the newer is damaged."""
    for description in list(folder.rglob("run.json")):
        run = description.parent
        (run / ".lock").unlink(missing_ok=True)
        for checkpoint in sorted(run.glob("checkpoint-*"))[:-1]:
            checkpoint.unlink()


def main():
    assert subspan.__version__ == "0.1.0", "only the release that wrote format 2 may write these"
    signal.signal(signal.SIGINT, signal.default_int_handler)
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    os.chdir(FOLDER)
    write_graph()
    write_events()
    expected = {run: {"result": run_command(command)} for run, command in COMMANDS.items()}
    write_interrupted()
    expected |= write_review()
    for run in COMMANDS:
        expected[run] |= answers(run)
    expected |= write_streams()
    remove_spare_files(Path())
    entries = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in expected.items())
    Path("expected.json").write_text("{\n" + ",\n".join(entries) + "\n}\n")


if __name__ == "__main__":
    main()

import re
import shutil
from pathlib import Path

import httpx
import pytest
from graphs import QUICK_BLEND, family_facts

from subspan import kg

HOSTILE = '=1+1 <img src=x onerror="document.title=1"> & ?#%'


@pytest.fixture(scope="session")
def reviewed(tmp_path_factory):
    """An audited blend with labels, a hostile name, some missing facts and some planted mistakes."""
    facts = [(h, r, HOSTILE if t == "country0" else t) for h, r, t in family_facts(60)]
    lacking = [(f"a{i}", "married_to", f"b{i}") for i in range(6)] + [
        next(f for f in facts if f[2] == HOSTILE and f[0][0] == "c")
    ]
    facts = [fact for fact in facts if fact not in lacking]
    for person in ("b9", "b19", "b29"):  # mistakes
        place = next(i for i, fact in enumerate(facts) if fact[:2] == (person, "lives_in"))
        facts[place] = person, "lives_in", f"town{(int(facts[place][2][4:]) + 1) % 9}"
    folder = tmp_path_factory.mktemp("served") / "families"
    labels = {"a0": "Zoë Adams", "a1": "Twin", "a2": "Twin", "married_to": "is married to"}
    kg.train(facts, folder, model="blend", settings=QUICK_BLEND, labels=labels, text={"a0": "A painter."})
    kg.audit(folder, folds=4, base_rate=0.9, settings={"blend.folds": 0})
    return folder


@pytest.fixture
def run(reviewed, tmp_path):
    return Path(shutil.copytree(reviewed, tmp_path / "families"))


@pytest.fixture
def serve(spawn):
    """Start a real server on a free port, and return a client of it."""
    clients = []

    def start(run, *flags, **environment):
        process = spawn("kg", "serve", run, "--port", 0, *flags, **environment)
        lines = []
        for line in process.stderr:
            lines.append(line)
            if port := re.match(r"Serving .* at http://.*:(\d+)/", line):
                clients.append(httpx.Client(base_url=f"http://127.0.0.1:{port[1]}", timeout=120, trust_env=False))
                clients[-1].process = process
                clients[-1].opening = "".join(lines)
                return clients[-1]
        raise AssertionError("".join(lines))

    yield start
    for client in clients:
        client.close()


@pytest.fixture
def hostile():
    return HOSTILE

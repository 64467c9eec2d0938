import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
from graphs import QUICK_BLEND, family_facts
from playwright.sync_api import sync_playwright
from servers import served

from subspan import kg

HOSTILE = '=1+1 <img src=x onerror="document.title=1"> & ?#%'
TOPICS = "hashing", "matrix completion", "query planning", "graph colouring", "scheduling", "compression"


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
    kg.audit(folder, top=0, base_rate=0.9)
    return folder


@pytest.fixture(scope="session")
def papers(tmp_path_factory):
    """Papers, of which p0 to p3 have twins. An update has merged the author `old` into `w1`."""
    facts = [(f"p{i}", "year", f"y{i % 5}") for i in range(30)]
    facts += [(f"p{i}", "author", f"w{i + k}") for i in range(30) for k in (0, 1)]
    facts += [(f"twin{h[1]}", r, t) for h, r, t in facts if h in ("p1", "p2", "p3")]
    facts += [("twin0", "year", "y1"), ("twin0", "author", "old"), ("twin0", "author", "w9"), ("twin0", "cites", "p0")]
    titles = [f"{a} {b}" for a in ("Sparse", "Robust", "Online", "Greedy", "Exact") for b in TOPICS]
    labels = {f"p{i}": title for i, title in enumerate(titles)} | {f"twin{i}": titles[i].lower() for i in (1, 2, 3)}
    labels |= {"twin0": HOSTILE, "old": "Zoë Former", "w1": "Zoë Wu"}
    folder = tmp_path_factory.mktemp("papers")
    (folder / "numbers.tsv").write_text("id\tattribute\tvalue\np0\tpages\t12\ntwin0\tpages\t13\n")
    model = kg.fit(facts, model="transe", epochs=1, labels=labels, numbers=folder / "numbers.tsv")
    model.decide(accept=[("old", "same_as", "w1")])
    model.update(out=folder / "run", epochs=1)
    return folder / "run"


@pytest.fixture
def run(reviewed, tmp_path):
    return Path(shutil.copytree(reviewed, tmp_path / "families"))


@pytest.fixture
def serve():
    """Start a real server on a free port, and return a client of it."""
    with ExitStack() as stack:
        yield lambda run, *flags, **environment: stack.enter_context(served(run, *flags, **environment))


@pytest.fixture(scope="module")
def shared_server(reviewed, tmp_path_factory):
    run = Path(shutil.copytree(reviewed, tmp_path_factory.mktemp("shared") / "families"))
    with served(run) as client:
        client.run = run
        yield client


@pytest.fixture
def server(shared_server):
    """A client of the module's one server, whose `run` has no decisions yet."""
    (shared_server.run / "decisions.sqlite").unlink(missing_ok=True)
    return shared_server


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs Chromium")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def hostile():
    return HOSTILE

"""The docs say what the code does.

The examples of each page run in order, in an empty folder: every `python` block, and every line of an `sh` block that
begins with `subspan`. Use `console` or `py` for an example that must not run.

A `text` block that comes next after one of those is a sample of what it prints, and a line of `...` stands for omitted
lines. To rewrite the samples from real output, run this and then read the diff:

    SUBSPAN_REFRESH_DOCS=1 pytest tests/test_docs.py -k examples
"""

import os
import re
import runpy
import shlex
import shutil
from difflib import SequenceMatcher
from pathlib import Path

import pytest
from filelock import FileLock

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```(?P<language>\w*)\n(?P<body>.*?)^```$", re.DOTALL | re.MULTILINE)
EXAMPLE_PAGES = [
    page
    for page in PAGES
    if page.name != "architecture.md" and re.search(r"^```(sh|python)$", page.read_text("utf-8"), re.MULTILINE)
]
MOST_WORDS = 24_000

GAP = "..."
NUMBER = re.compile(r"(?<![\w@.])(-?\d+(?:,\d{3})*(?:\.\d+)?)(?!\w)")  # but not the digits in hits@10 or Q183
# Training rounds differently on AVX2 and AVX-512, which moves a probability by a few hundredths and a count by a few.
RELATIVE_TOLERANCE = 0.05
DECIMAL_TOLERANCE = 0.06


def test_the_settings_page_is_current():
    expected = runpy.run_path(str(ROOT / "docs/make_settings.py"))["page"]()
    assert (ROOT / "docs/settings.md").read_text(encoding="utf-8") == expected, "run python docs/make_settings.py"


def test_the_manual_is_short():
    assert sum(len(page.read_text("utf-8").split()) for page in PAGES if page.name != "settings.md") <= MOST_WORDS


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page for page in PAGES[1:] if f"]({page.relative_to(ROOT).as_posix()})" not in readme] == []


def test_links_lead_somewhere():
    links = [page.parent / to for page in PAGES for to in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text("utf-8"))]
    assert len(links) > 5
    assert [link for link in links if not link.exists()] == []


def test_links_to_a_heading_find_it():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
        return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]

    links = [(page, *to) for page in PAGES for to in re.findall(r"\]\(([\w./-]*)#(.*?)\)", page.read_text("utf-8"))]
    assert len(links) > 5
    assert [
        (page, anchor) for page, to, anchor in links if anchor not in anchors(page.parent / to if to else page)
    ] == []


def numbers_agree(shown, printed):
    if ("." in shown) != ("." in printed):
        return False
    tolerance = DECIMAL_TOLERANCE if "." in shown else 0
    return float(shown.replace(",", "")) == pytest.approx(
        float(printed.replace(",", "")), rel=RELATIVE_TOLERANCE, abs=tolerance
    )


def lines_agree(shown, printed):
    """Words must be equal, and numbers close. Spacing is ignored, because a column is as wide as its longest cell."""
    ours, theirs = (NUMBER.split(" ".join(line.split())) for line in (shown, printed))
    return ours[::2] == theirs[::2] and all(map(numbers_agree, ours[1::2], theirs[1::2]))


def matches(sample, output):
    """Whether the sample's lines are the output's, in order, with a gap standing for any number of lines."""
    printed = output.splitlines()
    positions = {0}  # where the output's next line may be
    for line in sample.splitlines():
        if line == GAP:
            positions = set(range(min(positions), len(printed) + 1))
        else:
            positions = {at + 1 for at in positions if at < len(printed) and lines_agree(line, printed[at])}
        if not positions:
            return False
    return len(printed) in positions


def refreshed(sample, out, err):
    """Keep the sample's gaps, and replace each passage between them by the printed lines that are most like it."""
    if GAP not in sample.splitlines():
        return out
    printed = (out + err).splitlines(keepends=True)
    passages, start = [], 0
    for passage in re.split(r"(?m)^\.\.\.\n", sample):
        size = passage.count("\n")
        starts = range(start, max(start, len(printed) - size) + 1) if passages else [0]
        windows = {at: "".join(printed[at : at + size]) for at in starts}
        similarity = {at: SequenceMatcher(None, passage.split(), text.split()).ratio() for at, text in windows.items()}
        best = max(similarity, key=similarity.get)
        passages.append(windows[best])
        start = best + size
    return f"{GAP}\n".join(passages)


OUTPUT = """\
head     tail    hits@10  probability
Chengdu  China         1       0.9953
Bolivia  Q18           2       0.8156
It found 189 of them in its top 1,000.
"""


@pytest.mark.parametrize(
    "sample",
    [
        OUTPUT,
        "...\nBolivia Q18 2 0.8477\n...\n",
        "head tail hits@10 probability\n...\nIt found 187 of them in its top 1,000.\n",
        "...\nChengdu China 1 0.9939\n...\nBolivia Q18 2 0.8156\n...\n",
    ],
)
def test_a_sample_from_another_processor_matches(sample):
    assert matches(sample, OUTPUT)


@pytest.mark.parametrize(
    "sample",
    [
        pytest.param(OUTPUT.replace("0.8156", "0.9156"), id="a probability"),
        pytest.param(OUTPUT.replace("0.8156", "-0.8156"), id="a sign"),
        pytest.param(OUTPUT.replace("189", "150"), id="a count"),
        pytest.param(OUTPUT.replace(" 2 ", " 3 "), id="a rank"),
        pytest.param(OUTPUT.replace("China", "Chile"), id="a word"),
        pytest.param(OUTPUT.replace("Q18", "Q19"), id="digits in a name"),
        pytest.param(OUTPUT + "Done.\n", id="an extra line"),
        pytest.param("Bolivia Q18 2 0.8156\n...\n", id="no gap before"),
        pytest.param("...\nBolivia Q18 2 0.8156\n", id="no gap after"),
        pytest.param("...\nBolivia Q18 2 0.8156\n...\nChengdu China 1 0.9953\n...\n", id="the order"),
    ],
)
def test_a_wrong_sample_does_not_match(sample):
    assert not matches(sample, OUTPUT)


def test_refreshing_keeps_the_gaps_and_corrects_the_rest():
    header, _, bolivia, closing = OUTPUT.splitlines(keepends=True)
    stale = "head tail chance\n...\nBolivia Q18 7 0.1\n...\nIt found 5 of them.\n"
    out, err = OUTPUT.removesuffix(closing), f"Training\n{closing}"
    assert refreshed(stale, out, err) == f"{header}...\n{bolivia}...\n{closing}"
    assert refreshed("stale\n", out, err) == out


@pytest.fixture
def world_run(cli, tmp_path_factory):
    """The tutorial's `runs/world`, trained once for all pages. An example that trains it finds it finished."""
    base = tmp_path_factory.getbasetemp()
    run = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "docs-world"
    with FileLock(run.with_suffix(".lock")):
        outcome = cli("kg", "train", ROOT / "examples/world.tsv", "--out", run, "--model", "blend")
    assert outcome.code == 0, outcome.err
    return run


def run_commands(cli, script):
    out = err = ""
    for line in script.replace("\\\n", " ").splitlines():
        if line.startswith("subspan "):
            outcome = cli(*shlex.split(line, comments=True)[1:])
            assert outcome.code == 0, f"{line}\n{outcome.err}"
            out, err = out + outcome.out, err + outcome.err
    return out, err


@pytest.mark.slow
@pytest.mark.parametrize("page", EXAMPLE_PAGES, ids=lambda page: page.name)
def test_the_examples_run_and_print_their_samples(page, cli, capsys, request, tmp_path, monkeypatch):
    text = page.read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    if "runs/world" in text:
        shutil.copytree(request.getfixturevalue("world_run"), "runs/world")

    names, printed, samples = {}, None, []
    for block in BLOCK.finditer(text):
        if block["language"] == "python":
            exec(block["body"], names)
            printed = capsys.readouterr()
        elif block["language"] == "sh":
            printed = run_commands(cli, block["body"])
        else:
            if block["language"] == "text" and printed:
                samples.append((block, *printed))
            printed = None

    for block, out, err in reversed(samples):  # from the end, so that a rewrite moves no block that is still to come
        sample = block["body"]
        if os.environ.get("SUBSPAN_REFRESH_DOCS"):
            sample = refreshed(sample, out, err)
            text = text[: block.start("body")] + sample + text[block.end("body") :]
            page.write_text(text, encoding="utf-8")
        # A sample may go on into standard error, where `kg complete` prints its closing lines.
        assert matches(sample, out) or matches(sample, out + err), f"The page shows:\n{sample}\nIt printed:\n{out}{err}"

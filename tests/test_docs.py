"""The docs say what the code does."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_settings_page_is_current():
    expected = runpy.run_path(str(ROOT / "docs/make_settings.py"))["page"]()
    assert (ROOT / "docs/settings.md").read_text(encoding="utf-8") == expected, "run python docs/make_settings.py"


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


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if "```sh" in page.read_text("utf-8")], ids=lambda p: p.name)
def test_the_examples_run_from_an_empty_folder(page, cli, tmp_path, monkeypatch):
    """Every block of Python, and every command of subspan's."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    names, blocks = {}, re.findall(r"```(python|sh)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    for language, code in blocks:
        if language == "python":
            exec(code, names)
        for line in code.replace("\\\n", " ").splitlines() if language == "sh" else ():
            if line.startswith("subspan "):
                outcome = cli(*shlex.split(line, comments=True)[1:])
                assert outcome.code == 0, f"{line}\n{outcome.err}"
    assert list(tmp_path.glob("runs/**/run.json"))

"""The docs say what the code does."""

import re
import runpy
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


@pytest.mark.parametrize(
    "page",
    [
        "reading.md",
        "graphs.md",
        "updating.md",
        "answers.md",
        "evaluating.md",
        "models.md",
        "outer-rules.md",
        "sweeps.md",
        "streams.md",
    ],
)
def test_the_python_examples_run(page, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)
    exec("\n".join(blocks), {})
    assert list(tmp_path.glob("runs/**/run.json"))

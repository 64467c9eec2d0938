"""The kernel cache never serves stale or damaged code."""

import logging
from pathlib import Path

import pytest

import subspan
from subspan.compiled import cache
from subspan.compiled.jit import kernel


def double(x):
    return 2 * x


def compiles(caplog, argument=21):
    """Call a fresh kernel, as a new process would, and say whether it had to be compiled."""
    caplog.clear()
    with caplog.at_level(logging.INFO, "subspan"):
        assert kernel("doubles")(double)(argument) == 2 * argument
    return "Compiling the kernel that doubles" in caplog.text


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(logging.getLogger("subspan"), "propagate", True)


def test_each_signature_is_compiled_once_until_the_sources_change(caplog, monkeypatch):
    assert [compiles(caplog, x) for x in (1, 1, 1.5, 1.5, 1)] == [True, False, True, False, False]
    monkeypatch.setattr(cache, "sources_digest", lambda _: "edited")
    assert compiles(caplog)


@pytest.mark.parametrize("length", [0, 500])
def test_a_file_that_is_cut_short_is_compiled_again(length, caplog, tmp_path):
    compiles(caplog)
    (path,) = tmp_path.rglob("*.code")
    path.write_bytes(path.read_bytes()[:length])
    assert [compiles(caplog), compiles(caplog)] == [True, False]


def test_the_digest_follows_kernel_sources_wherever_they_lie(tmp_path):
    def digest(name, text):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        return cache.sources_digest.__wrapped__(tmp_path)

    first = digest("anywhere/a.py", "\nfrom subspan.compiled.jit import inner\n")
    assert digest("plain.py", "x = 1") == first
    assert digest("anywhere/a.py", "\nfrom subspan.compiled.jit import inner\nx = 1") != first


def test_every_file_with_compiled_code_is_in_the_digest():
    sources = {path: path.read_bytes() for path in Path(subspan.__file__).parent.rglob("*.py")}
    marks = b"@kernel", b"@inner", b"@inline", b"@intrinsic", b"(Part)"
    compiled = [path for path, text in sources.items() if any(mark in text for mark in marks)]
    assert len(compiled) > 10
    assert [path for path in compiled if not cache._IS_KERNEL_SOURCE.search(sources[path])] == []


def test_another_numba_compiles_anew_and_a_failed_write_is_only_a_warning(caplog, monkeypatch, tmp_path):
    compiles(caplog)
    monkeypatch.setattr(cache.numba, "__version__", "99")
    monkeypatch.setattr(Path, "write_bytes", lambda *_: (tmp_path / "no" / "room").open())
    assert compiles(caplog)
    assert "Cannot write" in caplog.text
    assert compiles(caplog)

"""Set-up for the tests and for the examples in docstrings alike."""

import importlib.util
import os

import pytest

if not importlib.util.find_spec("triton"):
    collect_ignore_glob = ["src/subspan/kg/members/embeddings/gpu/*", "tests/kg/members/embeddings/gpu/*"]


def pytest_collection():
    """Without a GPU, Triton's kernels run in its interpreter. Triton reads that when it is imported."""
    import torch  # only here, after tests/conftest.py has set up its threads

    if not torch.cuda.is_available():
        os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(autouse=True)
def _examples_run_in_an_empty_folder(request, monkeypatch):
    """They write run folders, as a user's would, so each gets a folder to itself."""
    if isinstance(request.node, pytest.DoctestItem):
        monkeypatch.chdir(request.getfixturevalue("tmp_path"))

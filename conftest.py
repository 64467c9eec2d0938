"""The examples in docstrings write run folders, as a user's would, so each gets a folder to itself."""

import pytest


@pytest.fixture(autouse=True)
def _examples_run_in_an_empty_folder(request, monkeypatch):
    if isinstance(request.node, pytest.DoctestItem):
        monkeypatch.chdir(request.getfixturevalue("tmp_path"))

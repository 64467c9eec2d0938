"""Named pipes, which Windows lacks."""

import os

import pytest


def make_pipe(path):
    """Make a named pipe, or skip the test."""
    if not hasattr(os, "mkfifo"):
        pytest.skip("needs named pipes")
    os.mkfifo(path)

"""What Windows, macOS and Apple's GPUs do differently from Linux. Each test simulates the difference."""

import _thread
import errno
import os
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path, PureWindowsPath
from queue import SimpleQueue
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from torch import nn
from torch.nn import functional

from subspan import RunError
from subspan.cluster.children import Child, next_message
from subspan.cluster.group import Group
from subspan.kg.io import decisions
from subspan.outer.objective import Probe
from subspan.outer.rounds import Rounds
from subspan.outer.settings import OuterSettings
from subspan.runs import arrays, scratch
from subspan.runs.journal import Journal
from subspan.runtime import files
from subspan.runtime.urls import sqlite_uri
from subspan.tasks.metrics import Criterion

ACCEPTED = ("a", "r", "b", "accept")
SAVES_ON_SIGTERM = """
import pathlib, signal, sys, time
from subspan.cluster.children import tell

def work(path):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        tell("ready")
        while True:
            time.sleep(0.01)
    finally:
        pathlib.Path(path).write_text("saved")
"""


def test_a_child_can_save_its_work_where_terminate_kills_at_once(tmp_path, monkeypatch):
    (tmp_path / "saving.py").write_text(SAVES_ON_SIGTERM)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(subprocess.Popen, "terminate", subprocess.Popen.kill)
    inbox = SimpleQueue()
    with Child(inbox, grace=30) as child:
        child.call("saving:work", tmp_path / "checkpoint")
        assert next_message(inbox).value == "ready"
    assert (tmp_path / "checkpoint").read_text() == "saved"


def test_an_idle_child_does_not_use_up_its_grace():
    inbox = SimpleQueue()
    with Child(inbox, grace=30):
        pass
    assert next_message(inbox).value == (3 if sys.platform == "win32" else -signal.SIGTERM)


def test_ctrl_c_ends_the_wait_for_a_child():
    inbox = SimpleQueue()
    late = threading.Timer(10, inbox.put, ["too late"])
    late.start()
    threading.Timer(0.1, _thread.interrupt_main).start()  # like Ctrl-C on Windows, it wakes no waiting call
    with pytest.raises(KeyboardInterrupt):
        next_message(inbox)
    assert late.is_alive()
    late.cancel()


def failing(*arguments):
    def fail(*_):
        raise OSError(errno.EINVAL, "Invalid argument", *arguments)

    return fail


def test_a_call_to_a_dead_child_is_answered_by_its_end():
    inbox = SimpleQueue()
    with Child(inbox) as child, child._process.stdin:
        child._process.kill()
        child._process.stdin = SimpleNamespace(write=failing(), close=failing())
        child.call("os:getpid")
        assert next_message(inbox).kind == "ended"


@pytest.mark.parametrize(
    ("platform", "name", "is_silent"), [("win32", [], True), ("win32", ["a?.tsv"], False), ("linux", [], False)]
)
def test_a_reader_that_has_left_is_no_error_on_windows(platform, name, is_silent, cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        patch.setattr(sys, "stdout", SimpleNamespace(write=failing(*name)))
        outcome = cli("--version")
    assert (outcome.code, outcome.err == "") == (1, is_silent)


@pytest.fixture
def exit_as_on_windows(monkeypatch):
    """Refuse to remove a file that is open or mapped. Return a function that runs the exit handlers."""
    if sys.platform != "linux":
        pytest.skip("needs Linux's list of mapped files")
    process, handlers = psutil.Process(), []

    def unlink_unless_in_use(path, *, dir_fd=None, unlink=os.unlink):
        in_use = Path("/proc/self/maps").read_text() + str(process.open_files())
        if Path(path).name in in_use:
            raise PermissionError(errno.EACCES, "The file is being used")
        unlink(path, dir_fd=dir_fd)

    def run_handlers():
        for function, *arguments in reversed(handlers):
            function(*arguments)

    monkeypatch.setattr(os, "unlink", unlink_unless_in_use)
    monkeypatch.setattr(scratch, "atexit", SimpleNamespace(register=lambda *handler: handlers.append(handler)))
    return run_handlers


def test_scratch_that_was_still_mapped_is_removed_at_exit(exit_as_on_windows, tmp_path, caplog):
    with scratch.inside(tmp_path):
        garbage = [arrays.joined([np.arange(3)], on_disk=True)]
        garbage.append(garbage)
    assert [path.suffix for path in tmp_path.rglob("*.*") if path.is_file()] == [".npy"]
    exit_as_on_windows()
    assert "Delete it later" in caplog.text
    del garbage
    exit_as_on_windows()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(sys.platform == "win32", reason="would open the network path")
@pytest.mark.parametrize("name", [r"\\server\share\a.db", r"C:\my runs\é#1%20?.db"])
def test_sqlite_gets_a_windows_path_unchanged(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # here a backslash is part of a file's name
    sqlite3.connect(sqlite_uri(PureWindowsPath(name), "rwc"), uri=True).close()
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_another_programs_reader_is_soon_named_as_the_cause(tmp_path, monkeypatch):
    monkeypatch.setattr(decisions, "_READER_WAIT", 0)
    log = decisions.Decisions(tmp_path / "decisions.db")
    log.record([ACCEPTED])
    with closing(sqlite3.connect(tmp_path / "decisions.db")) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM decisions").fetchall()
        start = time.monotonic()
        with pytest.raises(RunError, match="Another program is using it"):
            log.record([("a", "r", "b", "reject")])
        assert time.monotonic() - start < decisions._WAIT / 2
    assert log.standing()["decision"].to_list() == ["accept"]


def test_decisions_are_written_with_a_full_fsync(tmp_path):
    with decisions.Decisions(tmp_path / "decisions.db")._writing() as connection:
        assert connection.execute("PRAGMA fullfsync").fetchone() == (1,)


@pytest.mark.skipif(sys.platform == "win32", reason="cannot open a folder")
@pytest.mark.parametrize("is_supported", [True, False])
def test_macos_is_asked_to_empty_the_drives_cache(is_supported, tmp_path, monkeypatch):
    flushed = []

    def fcntl(descriptor, command):
        flushed.append((os.fstat(descriptor).st_ino, command))
        if not is_supported:
            raise OSError(errno.ENOTSUP, "Operation not supported")

    with monkeypatch.context() as patch, closing(Journal(tmp_path / "metrics.jsonl", 0)) as journal:
        patch.setattr(sys, "platform", "darwin")
        patch.setitem(sys.modules, "fcntl", SimpleNamespace(fcntl=fcntl, F_FULLFSYNC=51))
        files.write_json(tmp_path / "run.json", {})
        journal.flush()
    assert flushed == [((tmp_path / name).stat().st_ino, 51) for name in ("run.json", ".", "metrics.jsonl")]


class OnMps(torch.Tensor):
    """Like a tensor on Apple's GPU, it must move to the CPU to become float64."""

    is_mps = True

    def cpu(self):
        return self.as_subclass(torch.Tensor)

    def double(self):
        raise TypeError("Cannot convert a MPS Tensor to float64")


def test_class_weights_are_summed_without_float64_on_the_device():
    criterion = Criterion(True, True, {"weight": torch.tensor([1.0, 3.0]).as_subclass(OnMps)})
    assert criterion.mean(0.5, torch.tensor([0, 1, 1]), 3) == (0.5, 7)


def test_the_gauss_newton_search_needs_no_float64_on_the_device():
    def searched(kind):
        torch.manual_seed(0)
        model, x, y = nn.Linear(3, 1), torch.randn(20, 3).as_subclass(kind), torch.randn(20, 1)
        sample = [lambda: Probe(functional.mse_loss(output := model(x), y), len(x), [output])]
        rounds = Rounds(model, OuterSettings(rule="subspace", solver="gauss_newton"), Group())
        rounds.begin()
        model.weight.data += 0.1
        rounds.end(lambda *_: (sample, sample))
        return model.weight.detach()

    torch.testing.assert_close(searched(OnMps), searched(torch.Tensor))

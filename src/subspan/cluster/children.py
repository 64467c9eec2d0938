"""A child process that calls functions for its parent.

It ends when its pipe closes, which happens however the parent dies. Unlike a child of
multiprocessing, it does not run the user's main script again, so that script needs no guard.
Nothing here imports torch.
"""

import os
import pickle
import pkgutil
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Mapping
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import IO, Any, Literal, NamedTuple, Self

from subspan.runtime.errors import RunError, is_out_of_memory, kind_of

_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[1:]; from subspan.cluster.children import serve; serve()"
)
_TERMINATE = None  # sent in place of a call
_POLL_SECONDS = 0.2
_to_parent: IO[bytes]


class Message(NamedTuple):
    """What a child has `told`, `returned` or `raised`; or, once it has `ended`, its exit code."""

    child: "Child"
    kind: Literal["told", "returned", "raised", "ended"]
    value: Any


class Child:
    """A process that lives for a block, and puts its messages in `inbox`.

    When the block ends it is killed. With a `grace`, it gets SIGTERM that many seconds before.
    """

    def __init__(
        self, inbox: "SimpleQueue[Message]", environment: Mapping[str, str] = {}, grace: float = 0
    ) -> None:
        self._inbox = inbox
        self._grace = grace
        # In a session of its own it does not hear Ctrl-C, which its parent passes on.
        self._process = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **environment},
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # the same on Windows
        )
        threading.Thread(target=self._listen, daemon=True).start()

    def call(self, function: str, *arguments: Any) -> None:
        """Have it call `module:function`, once it has answered earlier calls."""
        self._order((function, arguments))

    def _order(self, order: tuple[str, Any] | None) -> None:
        assert self._process.stdin
        # If the pipe is closed, `ended` is on its way. Windows gives EINVAL for that, not EPIPE.
        with suppress(OSError):
            pickle.dump(order, self._process.stdin)
            self._process.stdin.flush()

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as pipe, suppress(EOFError, pickle.UnpicklingError):
            while True:
                self._inbox.put(Message(self, *pickle.load(pipe)))
        self._inbox.put(Message(self, "ended", self._process.wait()))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            if self._grace:
                # The child raises the signal itself, because on Windows `terminate` kills at once.
                self._order(_TERMINATE)
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(self._grace)
        finally:
            self._process.kill()
            self._process.wait()
            with suppress(OSError):
                assert self._process.stdin
                self._process.stdin.close()


def next_message(inbox: "SimpleQueue[Message]") -> Message:
    """Wait for a message. On Windows, Ctrl-C cannot interrupt a `get` without a timeout."""
    while True:
        with suppress(Empty):
            return inbox.get(timeout=_POLL_SECONDS)


def tell(value: Any) -> None:
    """Within a child, send the parent a message."""
    _send("told", value)


def serve() -> None:
    """Be a child."""
    global _to_parent
    _to_parent = os.fdopen(os.dup(1), "wb")
    orders = os.fdopen(os.dup(0), "rb")
    os.dup2(2, 1)  # what the user's code prints stays out of the results
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    calls: SimpleQueue[tuple[str, Any]] = SimpleQueue()

    def listen() -> None:
        try:
            while True:
                order = pickle.load(orders)
                if order is _TERMINATE:
                    signal.raise_signal(signal.SIGTERM)
                else:
                    calls.put(order)
        except Exception as error:
            if not isinstance(error, EOFError | pickle.UnpicklingError):
                traceback.print_exc()
            os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        function, arguments = calls.get()
        try:
            _send("returned", pkgutil.resolve_name(function)(*arguments))
        except Exception as error:
            kind = kind_of(error)
            if not (kind or isinstance(error, OSError) or is_out_of_memory(error)):
                traceback.print_exc()  # a fault in the code, perhaps the user's
            relayed = kind(str(error)) if kind else RunError(f"{type(error).__name__}: {error}")
            _send("raised", relayed)
        except (KeyboardInterrupt, SystemExit):
            os._exit(1)


def _send(kind: str, value: Any) -> None:
    message = pickle.dumps((kind, value))
    try:
        _to_parent.write(message)
        _to_parent.flush()
    except OSError:  # the parent has ended
        os._exit(1)

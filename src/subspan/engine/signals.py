"""Hold back Ctrl-C and SIGTERM until a step or round is whole and a checkpoint can be written."""

import signal
import threading
from typing import Any, Self

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def is_pending() -> bool:
    """Say whether a signal is being held. A task that waits for data should then end its epoch."""
    holders = (getattr(signal.getsignal(number), "__self__", None) for number in _SIGNALS)
    return any(isinstance(holder, HeldSignals) and holder.received for holder in holders)


class HeldSignals:
    """Within the block, a first signal only sets `received`. A second acts at once."""

    def __init__(self) -> None:
        self.received = 0
        self._before: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._before[number] = signal.signal(number, self._hold)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)
        if self.received and kind is None:
            self.release(self.received)

    def _hold(self, number: int, _: object) -> None:
        if self.received:
            self.release(number)
        self.received = number

    def release(self, number: int) -> None:
        """End the program as that signal would have, but by an exception, so that clean-up runs."""
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

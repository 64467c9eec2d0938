"""The ways a call can go wrong, and help for misspelt names."""

import difflib
import errno
import heapq
import sys
from collections.abc import Iterable, Sequence

from subspan.runtime.urls import without_passwords


class InputError(ValueError):
    """A wrong call or bad input, such as an unknown setting or a file that cannot be read.

    The message names the cause and the cure, and is fit to show to a user as it is. The `subspan`
    command prints it and exits with code 2.

    Example:
        >>> import subspan
        >>> from torch import nn
        >>> try:
        ...     subspan.Updater(nn.Linear(3, 1), "nesterof")
        ... except subspan.InputError as error:
        ...     print(error)
        Unknown optimizer 'nesterof'. Did you mean 'nesterov'?
    """

    def __init__(self, message: str) -> None:
        # A database's URL may be given by mistake wherever a path is, and messages repeat paths.
        super().__init__(without_passwords(message))


class DamagedFile(InputError):
    """A file of a run is missing, cut short or altered."""


class RunError(RuntimeError):
    """The call was sound but the work failed, as when training diverges or a worker is lost.

    A run's folder keeps its last good checkpoint. The `subspan` command prints the message and
    exits with code 1.
    """


class Divergence(RunError):
    """Training has run off to NaN, infinity or an absurd loss."""


class WorkerLost(RunError):
    """Another worker has died, or cannot be reached."""


KINDS = (Divergence, WorkerLost, RunError, InputError)


def kind_of(error: Exception) -> type[Exception] | None:
    """Return the narrowest of the `KINDS` that an error is. Another process is told only that."""
    return next((kind for kind in KINDS if isinstance(error, kind)), None)


def is_out_of_memory(error: Exception) -> bool:
    """Say whether an allocation failed. torch has a class for that on a GPU, but not on the CPU."""
    is_torchs = type(error).__name__ == "OutOfMemoryError" or "DefaultCPUAllocator" in str(error)
    return isinstance(error, MemoryError) or is_torchs


def is_broken_pipe(error: Exception) -> bool:
    """Say whether a pipe's reader has left. Windows gives EINVAL for that, with no file's name."""
    if sys.platform == "win32" and isinstance(error, OSError) and error.errno == errno.EINVAL:
        return error.filename is None
    return isinstance(error, BrokenPipeError)


def printable(text: str) -> str:
    """Escape whatever a terminal would obey."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def listed(names: Sequence[str], most: int = 20) -> str:
    """Return the first few of some names, and how many more there are."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def suggest(name: str, valid: Iterable[str]) -> str:
    """Return a sentence that offers the valid names nearest to `name`, or all if they are few."""
    wanted = name.casefold()
    # difflib is slow, so among many names it only sees those sharing the most letter pairs.
    pairs = {wanted[i : i + 2] for i in range(len(wanted) - 1)}

    def overlap(other: str) -> float:
        folded = other.casefold()
        return sum(pair in folded for pair in pairs) / (len(wanted) + len(other) + 1)

    def similarity(other: str) -> float:
        folded = other.casefold()
        ratio = difflib.SequenceMatcher(None, wanted, folded).ratio()
        return max(ratio, 0.6) if len(wanted) > 2 and wanted in folded else ratio

    names = heapq.nlargest(200, valid, key=overlap)
    nearest = heapq.nlargest(3, names, key=similarity)
    if close := [other for other in nearest if similarity(other) >= 0.6]:
        return f"Did you mean {' or '.join(map(repr, close))}?"
    if len(names) <= 30:
        return printable(f"Choose from: {', '.join(sorted(names))}.")
    return f"Nothing is close; the nearest are {', '.join(map(repr, nearest))}."

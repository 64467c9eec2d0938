"""The losses of a round's steps, on their way to the divergence check and the journal."""

from collections.abc import Callable

import torch
from torch import Tensor

from subspan.engine.stopping import Stopping
from subspan.engine.task import Loss
from subspan.runs.settings import Table


class Losses:
    """Checks each step's loss and then logs the step's record, in the order of the steps.

    To read a loss that is still on a device, the host would have to wait for that device. So such
    losses are held back until `read`, which fetches them all at once.
    """

    def __init__(self, stopping: Stopping, log: Callable[..., None]) -> None:
        self._stopping = stopping
        self._log = log
        self.values: list[float] = []
        """Those that have passed the check."""
        self.unread: list[tuple[Tensor, Table | None]] = []

    def add(self, loss: Loss, record: Table | None) -> None:
        """Take a step's loss, and its line for the journal if it has one."""
        if isinstance(loss, Tensor):
            self.unread.append((loss, record))
            if self._stopping.settings.rises:  # this very step may be the last
                self.read()
        else:
            self.read()
            self._accept(loss, record)

    def read(self) -> list[float]:
        """Wait for any losses that were held back, and return all so far."""
        if self.unread:
            losses, records = zip(*self.unread, strict=True)
            self.unread = []
            for loss, record in zip(torch.stack(losses).tolist(), records, strict=True):
                self._accept(loss, record)
        return self.values

    def _accept(self, loss: float, record: Table | None) -> None:
        self._stopping.after_step(loss)
        self.values.append(loss)
        if record:
            plain = {key: v.item() if isinstance(v, Tensor) else v for key, v in record.items()}
            self._log(**plain)

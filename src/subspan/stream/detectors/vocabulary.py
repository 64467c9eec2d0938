"""A vocabulary that stays the same size however many values arrive."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn


class Vocabulary(nn.Module):
    """The first values learned get a slot each, in one half. Later ones are hashed into the other.

    So where there are few values, a new one falls in a slot that has hardly been used, and is a
    surprise.
    """

    hashes: Tensor  # of the first values, sorted
    owners: Tensor  # the slot of each
    counts: Tensor

    def __init__(self, slots: int) -> None:
        super().__init__()
        half = slots // 2
        self.register_buffer("hashes", torch.full((half,), torch.inf, dtype=torch.float64))
        self.register_buffer("owners", torch.arange(half))
        self.register_buffer("counts", torch.zeros(slots, dtype=torch.float64))

    def slots(self, hashes: NDArray[np.float64]) -> Tensor:
        """Return the slot of each value, given by its hash."""
        known = self.hashes.numpy()
        half = len(known)
        places = np.searchsorted(known, hashes).clip(max=half - 1)
        hashed = half + (hashes % (len(self.counts) - half)).astype(np.int64)
        return torch.from_numpy(
            np.where(known[places] == hashes, self.owners.numpy()[places], hashed)
        )

    def prior(self) -> Tensor:
        """Return each slot's log count. Added to logits, it leaves only the context to learn."""
        return (self.counts + 1 / len(self.counts)).log().float()

    def observe(self, hashes: NDArray[np.float64]) -> None:
        """Count these values, and give each new one a slot while any is free."""
        known = self.hashes.numpy()
        owners = self.owners.numpy()
        used = np.isfinite(known).sum()
        if used < len(known):
            new = np.setdiff1d(hashes, known)[: len(known) - used]
            known[used : used + len(new)] = new
            order = np.argsort(known, kind="stable")
            known[:] = known[order]
            owners[:] = owners[order]
        self.counts += torch.bincount(self.slots(hashes), minlength=len(self.counts))

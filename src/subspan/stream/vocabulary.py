"""A vocabulary that stays the same size however many values arrive."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn


class Vocabulary(nn.Module):
    """The first values to be learned get half of the slots to themselves. All others share the rest, by their hash.

    So where there are few values, a new one falls in a slot that has hardly been used, and is a surprise.
    """

    hashes: Tensor
    owners: Tensor
    counts: Tensor

    def __init__(self, slots: int) -> None:
        super().__init__()
        self.register_buffer(
            "hashes", torch.full((slots // 2,), torch.inf, dtype=torch.float64)
        )  # sorted
        self.register_buffer("owners", torch.arange(slots // 2))  # the slot of each
        self.register_buffer("counts", torch.zeros(slots, dtype=torch.float64))

    def slots(self, hashes: NDArray[np.float64]) -> Tensor:
        """Return the slot of each value, given by its hash."""
        known = self.hashes.numpy()
        own = len(self.hashes)
        places = np.searchsorted(known, hashes).clip(max=own - 1)
        shared = own + (hashes % (len(self.counts) - own)).astype(np.int64)
        return torch.from_numpy(
            np.where(known[places] == hashes, self.owners.numpy()[places], shared)
        )

    def prior(self) -> Tensor:
        """Return the log of each slot's count. Added to logits, it leaves the network only the context to learn."""
        return (self.counts + 1 / len(self.counts)).log().float()

    def observe(self, hashes: NDArray[np.float64]) -> None:
        """Count these values, and give new ones slots of their own while there are any."""
        known = self.hashes.numpy()
        owners = self.owners.numpy()
        if (used := int(np.isfinite(known).sum())) < len(known):
            new = np.setdiff1d(hashes, known)[: len(known) - used]
            known[used : used + len(new)] = new
            order = np.argsort(known, kind="stable")
            known[:] = known[order]
            owners[:] = owners[order]
        self.counts += torch.bincount(self.slots(hashes), minlength=len(self.counts))

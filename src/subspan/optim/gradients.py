"""Row-sparse gradients.

A batch looks up a few rows of an embedding table, so the table's gradient is zero everywhere else.
Keeping only those rows, with their numbers, makes the cost of a step depend on the batch and not
on the size of the table.
"""

from typing import NamedTuple

import torch
from torch import Tensor


class RowGradient(NamedTuple):
    """The gradient of some rows of a table: `values[i]` belongs to row `rows[i]`.

    A row may repeat, and then its values add up. A negative row marks an unused slot.
    """

    rows: Tensor
    values: Tensor

    def summed(self) -> "RowGradient":
        """Return a copy with each row once, in ascending order."""
        rows, place = torch.unique(self.rows, return_inverse=True)
        values = self.values.new_zeros(len(rows), *self.values.shape[1:])
        if values.is_cuda:  # each device has one of the two that adds in a fixed order
            values.index_put_((place,), self.values, accumulate=True)
        else:
            values.index_add_(0, place, self.values)
        unused = int((rows < 0).sum())
        return RowGradient(rows[unused:], values[unused:])

    def padded_sums(self) -> Tensor:
        """Return each row's sum in one of the slots, and zeros in the others.

        Unlike that of `summed`, its shape is known in advance, so the host need not wait for it.
        """
        rows, order = self.rows.sort(stable=True)
        # All slots of a row have the same start, so each segment is empty but that of its last.
        starts = torch.searchsorted(rows, rows)
        offsets = torch.cat([starts, starts.new_full((1,), len(rows))])
        sums = torch.segment_reduce(self.values[order], "sum", offsets=offsets, unsafe=True)
        return sums.masked_fill_((rows < 0).view(-1, *[1] * (sums.ndim - 1)), 0)

    def dense(self, table: Tensor) -> Tensor:
        """Return the gradient of the whole table."""
        return torch.zeros_like(table).index_copy_(0, *self.summed())


Gradient = Tensor | RowGradient
Gradients = dict[str, Gradient]


def from_torch(gradient: Tensor) -> Gradient:
    """Return a dense gradient as it is, and a sparse one as rows."""
    if not gradient.is_sparse:
        return gradient
    if gradient.sparse_dim() != 1:
        return gradient.to_dense()
    return RowGradient(gradient._indices()[0], gradient._values())

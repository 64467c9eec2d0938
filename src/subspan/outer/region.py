"""The rows that moved in a round, laid end to end. Only they are exchanged and searched."""

import functools
from collections.abc import Mapping

import torch
from torch import Tensor

from subspan.cluster.group import Group
from subspan.optim.gradients import Gradient, RowGradient


def as_rows(tensor: Tensor) -> Tensor:
    """Return a real view with at least one axis. Autograd does not see changes made through it."""
    real = torch.view_as_real(tensor.data) if tensor.is_complex() else tensor.data
    return real if real.ndim else real[None]


class Region:
    """The rows that any worker has moved. All tensors are as `as_rows` gives them.

    Making one is a collective call.
    """

    def __init__(self, moves: Mapping[str, Tensor], group: Group) -> None:
        self._device = next(iter(moves.values())).device
        self._dtype = functools.reduce(
            torch.promote_types, (w.dtype for w in moves.values()), torch.float32
        )
        lengths = [move.reshape(len(move), -1).norm(dim=1) for move in moves.values()]
        moved_here = torch.cat([(length != 0).to(self._device) for length in lengths])
        movers = group.sum(moved_here.to(torch.uint8 if group.size < 256 else torch.int32))  # sync
        self.rows: dict[str, Tensor] = {}
        self.spans: dict[str, slice] = {}
        self.size = 0
        for name, mask in zip(moves, movers.split(list(map(len, lengths))), strict=True):
            if mask.any():
                self.rows[name] = mask.nonzero()[:, 0].to(moves[name].device)
                start = self.size
                self.size += len(self.rows[name]) * moves[name][0].numel()
                self.spans[name] = slice(start, self.size)
        self._shapes = {
            name: (len(rows), *moves[name].shape[1:]) for name, rows in self.rows.items()
        }

    def take(self, tensors: Mapping[str, Gradient | None]) -> Tensor:
        """Return the region's part of dense or row-sparse tensors as a vector, zero if missing."""
        vector = torch.empty(self.size, dtype=self._dtype, device=self._device)
        for name, (rows, room) in self.split(vector).items():
            tensor = tensors.get(name)
            if tensor is None:
                room.zero_()
            elif isinstance(tensor, RowGradient):
                places = torch.searchsorted(rows, tensor.rows).clamp_(max=len(rows) - 1)
                is_inside = rows[places] == tensor.rows
                room.zero_().index_add_(
                    0, places[is_inside].to(room.device), tensor.values[is_inside].to(room)
                )
            elif (tensor.dtype, tensor.device) == (room.dtype, room.device):
                torch.index_select(tensor, 0, rows, out=room)
            else:
                room.copy_(tensor[rows])
        return vector

    def put(self, tensors: Mapping[str, Tensor], vector: Tensor) -> None:
        """Write a vector into the region's rows of whole tensors."""
        for name, (rows, values) in self.split(vector).items():
            tensors[name].index_copy_(0, rows, values.to(tensors[name]))

    def squares(self, vector: Tensor) -> Tensor:
        """Return the squared length of each row of a vector."""
        parts = self.split(vector).values()
        return torch.cat([values.view(len(rows), -1).norm(dim=1) for rows, values in parts]) ** 2

    def split(self, vector: Tensor) -> dict[str, RowGradient]:
        """Return views of a vector, as the rows of each tensor."""
        return {
            name: RowGradient(rows, vector[self.spans[name]].view(self._shapes[name]))
            for name, rows in self.rows.items()
        }

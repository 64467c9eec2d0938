"""The rows that moved in a round, laid end to end. Only they are exchanged and searched."""

import functools
import itertools
from collections.abc import Mapping

import torch
from torch import Tensor

from subspan.cluster.group import Group
from subspan.optim.gradients import Gradient, RowGradient


def as_rows(tensor: Tensor) -> Tensor:
    """Return a view with real numbers and at least one axis, through which the tensor can be changed unrecorded."""
    rows: Tensor = torch.atleast_1d(
        torch.view_as_real(tensor.data) if tensor.is_complex() else tensor.data
    )
    return rows


class Region:
    """The rows of `moves` that are not zero for every worker. All tensors are as `as_rows` gives them."""

    def __init__(self, moves: Mapping[str, Tensor], group: Group) -> None:
        self._like = moves
        self._device = next(iter(moves.values())).device
        self._dtype = functools.reduce(
            torch.promote_types, (w.dtype for w in moves.values()), torch.float32
        )
        own = torch.cat(
            [
                (move.reshape(len(move), -1).norm(dim=1) != 0).to(self._device)
                for move in moves.values()
            ]
        )
        moved = group.sum(own.to(torch.uint8 if group.size < 256 else torch.int32))
        masks = dict(zip(moves, moved.split([len(w) for w in moves.values()]), strict=True))
        self.rows = {
            name: mask.nonzero()[:, 0].to(moves[name].device)
            for name, mask in masks.items()
            if mask.any()
        }
        ends = [
            0,
            *itertools.accumulate(
                len(rows) * moves[name][0].numel() for name, rows in self.rows.items()
            ),
        ]
        self.spans = dict(
            zip(self.rows, itertools.starmap(slice, itertools.pairwise(ends)), strict=True)
        )
        self.size = ends[-1]
        self.counts = [len(rows) for rows in self.rows.values()]

    def take(self, tensors: Mapping[str, Gradient | None]) -> Tensor:
        """Return the region's part of whole or row-sparse tensors as one vector. What they lack is zero."""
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
        return (
            torch.cat(
                [
                    values.view(len(rows), -1).norm(dim=1)
                    for rows, values in self.split(vector).values()
                ]
            )
            ** 2
        )

    def split(self, vector: Tensor) -> dict[str, RowGradient]:
        """Return views of a vector, as the rows of each tensor."""
        return {
            name: RowGradient(
                rows, vector[self.spans[name]].view(len(rows), *self._like[name].shape[1:])
            )
            for name, rows in self.rows.items()
        }

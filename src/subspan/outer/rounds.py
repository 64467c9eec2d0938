"""End a round: find what moved, let the rule choose a step, and give all workers the new point."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from subspan.cluster.group import Group
from subspan.outer.objective import Samples
from subspan.outer.region import Region, as_rows
from subspan.outer.rules import Average, Nesterov, Round
from subspan.outer.settings import OuterSettings
from subspan.outer.subspace import Subspace
from subspan.runs.settings import Table
from subspan.runtime import clock

_RULES = {"none": Average, "average": Average, "nesterov": Nesterov, "subspace": Subspace}


class Rounds:
    """Holds the outer rule, and the snapshot: the weights from which all workers last started."""

    def __init__(self, model: nn.Module, settings: OuterSettings, group: Group) -> None:
        self._model = model
        self._group = group
        self.number = 0
        parameters = {name: p for name, p in model.named_parameters() if _is_continuous(p)}
        self._rule = _RULES[settings.rule](parameters, settings, group)
        self.snapshot: dict[str, Tensor] = {}

    def begin(self) -> None:
        """Take the first worker's model as it stands for everyone's, and for the snapshot."""
        self._group.copy_from_leader(self._model.state_dict().values())  # sync
        self.snapshot = {name: weights.clone() for name, weights in self._rule.weights.items()}

    def end(self, samples: Samples, examples: int = 0) -> Table:
        """Move the model and the snapshot to the next point, and return a record for the log."""
        began = clock.now()
        sent = self._group.bytes_sent
        record: Table = {}
        self._average_buffers()  # sync
        try:
            # For a moment the weights hold the move, which spares a copy of each table.
            moves = {
                name: weights.sub_(self.snapshot[name])
                for name, weights in self._rule.weights.items()
            }
            region = Region(moves, self._group)  # sync
            if region.size:
                move = region.take(moves)
                ended = Round(self.number, region, self.snapshot, move, samples, examples)
                step, record = self._rule.step(ended)  # sync
                for name, (rows, values) in region.split(step).items():
                    self.snapshot[name].index_add_(0, rows, values.to(self.snapshot[name]))
        finally:
            self.undo()
        self.number += 1
        return {
            "round": self.number,
            "seconds": clock.now() - began,
            "bytes": self._group.bytes_sent - sent,
            **record,
        }

    def undo(self) -> None:
        """Put the weights back to the snapshot."""
        for name, weights in self._rule.weights.items():
            weights.copy_(self.snapshot[name])

    def _average_buffers(self) -> None:
        """Average running statistics, and take integer counts from the first worker."""
        if self._group.size == 1:
            return
        buffers = [
            as_rows(value)
            for value in self._model.state_dict(keep_vars=True).values()
            if isinstance(value, Tensor) and not isinstance(value, nn.Parameter) and value.numel()
        ]
        if not buffers:
            return
        # In double precision, so that a constant's mean is that constant.
        numbers = torch.cat([buffer.flatten().cpu().double() for buffer in buffers])
        means = self._group.sum(numbers) / self._group.size  # sync
        for buffer, mean in zip(buffers, means.split([b.numel() for b in buffers]), strict=True):
            if buffer.is_floating_point():
                buffer.copy_(mean.view(buffer.shape))
        self._group.copy_from_leader(b for b in buffers if not b.is_floating_point())  # sync

    def state_dict(self) -> dict[str, Any]:
        """Return the rule's state. The snapshot is left out: between rounds it equals the model."""
        return {"number": self.number, "rule": self._rule.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from what `state_dict` returned."""
        self.number = state["number"]
        self._rule.load_state_dict(state["rule"])


def _is_continuous(tensor: Tensor) -> bool:
    return tensor.numel() > 0 and (tensor.is_floating_point() or tensor.is_complex())

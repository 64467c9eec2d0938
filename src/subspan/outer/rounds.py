"""End a round: find what moved, let the rule choose a step, and give every worker the same new point."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from subspan.cluster.group import Group
from subspan.outer.objective import Samples
from subspan.outer.region import Region, as_rows
from subspan.outer.rules import Average, Nesterov
from subspan.outer.settings import OuterSettings
from subspan.outer.subspace import Subspace
from subspan.runs.settings import Table
from subspan.runtime import clock

_RULES = {"none": Average, "average": Average, "nesterov": Nesterov, "subspace": Subspace}


class Rounds:
    """Holds the snapshot, which is the point that all workers last shared, and the rule with its state."""

    def __init__(self, model: nn.Module, settings: OuterSettings, group: Group) -> None:
        self._model = model
        self._group = group
        self.number = 0
        parameters = {name: p for name, p in model.named_parameters() if _is_continuous(p)}
        self._rule = _RULES[settings.rule](parameters, settings, group)
        self.snapshot: dict[str, Tensor] = {}

    def begin(self) -> None:
        """Take the first worker's model as it stands for everyone's, and for the snapshot."""
        self._group.copy_from_leader(list(self._model.state_dict().values()))
        self.snapshot = {name: weights.clone() for name, weights in self._rule.weights.items()}

    def end(self, samples: Samples) -> Table:
        """Move the model and the snapshot to the next point, and return a record for the log."""
        began = clock.now()
        sent = self._group.bytes_sent
        record: Table = {}
        self._average_buffers()
        try:
            # The weights' own memory holds the move for a moment, which spares a copy of each table.
            moves = {
                name: weights.sub_(self.snapshot[name])
                for name, weights in self._rule.weights.items()
            }
            if (region := Region(moves, self._group)).size:
                step, record = self._rule.step(
                    region, self.snapshot, region.take(moves), self.number, samples
                )
                for name, (rows, values) in region.split(step).items():
                    self.snapshot[name].index_add_(0, rows, values.to(self.snapshot[name]))
        finally:
            for name, weights in self._rule.weights.items():
                weights.copy_(self.snapshot[name])
        self.number += 1
        return {
            "round": self.number,
            "seconds": clock.now() - began,
            "bytes": self._group.bytes_sent - sent,
            **record,
        }

    def _average_buffers(self) -> None:
        """Average running statistics, in double precision so that constants stay. Counts are the first worker's."""
        if self._group.size == 1:
            return
        saved = self._model.state_dict(keep_vars=True).values()
        buffers = [
            b
            for b in saved
            if isinstance(b, Tensor) and not isinstance(b, nn.Parameter) and b.numel()
        ]
        if buffers:
            rows = [as_rows(buffer) for buffer in buffers]
            total = self._group.sum(torch.cat([own.flatten().cpu().double() for own in rows]))
            for own, mean in zip(
                rows, (total / self._group.size).split([own.numel() for own in rows]), strict=True
            ):
                if own.is_floating_point():
                    own.copy_(mean.view(own.shape))
            self._group.copy_from_leader([own for own in rows if not own.is_floating_point()])

    def state_dict(self) -> dict[str, Any]:
        """Return the rule's state. The snapshot is left out, since between rounds it equals the model."""
        return {"number": self.number, "rule": self._rule.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from what `state_dict` returned."""
        self.number = state["number"]
        self._rule.load_state_dict(state["rule"])


def _is_continuous(tensor: Tensor) -> bool:
    return tensor.numel() > 0 and (tensor.is_floating_point() or tensor.is_complex())

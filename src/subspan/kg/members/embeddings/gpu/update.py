"""Row-sparse SGD and Adagrad in Triton. Nothing here synchronizes with the device."""

import torch
from torch import Tensor

from subspan.kg.members.embeddings.gpu.kernels.rows import update_sorted_rows
from subspan.optim.gradients import RowGradient

_NUMBERS_PER_TILE = 2048


def update_rows(
    rule: str, table: Tensor, state: Tensor, gradient: RowGradient, lr: float, eps: float
) -> None:
    """Apply a named rule to the rows that `gradient` touches. This is a `RowKernel`."""
    # A stable sort makes each row's sum deterministic. 32-bit keys halve the sort's passes.
    rows, slots = gradient.rows.int().sort(stable=True)
    width = table.shape[1]
    columns = 1 << (width - 1).bit_length()
    with torch.cuda.device_of(table):
        update_sorted_rows[(len(rows),)](
            table,
            state,
            rows,
            slots,
            gradient.values.contiguous(),
            len(rows),
            float(lr),
            eps,
            RULE=rule,
            WIDTH=width,
            COLUMNS=columns,
            SLOTS=min(max(_NUMBERS_PER_TILE // columns, 1), 16),
        )

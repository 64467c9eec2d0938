"""The kernel that sums each row's slots and updates the row."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor


@triton.jit(do_not_specialize=["count"])
def update_sorted_rows(
    table: tensor,
    state: tensor,
    rows: tensor,
    slots: tensor,
    values: tensor,
    count: tensor,
    lr: tensor,
    eps: tensor,
    RULE: constexpr,
    WIDTH: constexpr,
    COLUMNS: constexpr,
    SLOTS: constexpr,
) -> None:
    """Apply `sgd`, `adagrad` or `row_adagrad`. Row `rows[i]` has the gradient `values[slots[i]]`.

    `rows` is sorted. There is a program for each i, and the first of a row's does all its work.
    """
    place = tl.program_id(0)
    row = tl.load(rows + place)
    previous = tl.load(rows + place - 1, place > 0, -1)
    if (row >= 0) & (row != previous):
        columns = tl.arange(0, COLUMNS)
        is_column = columns < WIDTH
        sums = tl.zeros([SLOTS, COLUMNS], tl.float32)
        while tl.load(rows + place, place < count, -1) == row:
            places = place + tl.arange(0, SLOTS)
            is_own = tl.load(rows + places, places < count, -1) == row
            slot = tl.load(slots + places, is_own, 0)
            cells = slot[:, None] * WIDTH + columns[None, :]
            sums += tl.load(values + cells, is_own[:, None] & is_column[None, :], 0.0)
            place += SLOTS
        gradient = tl.sum(sums, 0)

        numbers = row.to(tl.int64) * WIDTH + columns
        weights = tl.load(table + numbers, is_column, 0.0)
        if RULE == "adagrad":
            squares = tl.load(state + numbers, is_column, 0.0) + gradient * gradient
        elif RULE == "row_adagrad":
            squares = tl.load(state + row) + tl.sum(gradient * gradient, 0) / WIDTH
        tl.debug_barrier()  # several threads may read a number that one of them is to overwrite
        if RULE == "adagrad":
            tl.store(state + numbers, squares, is_column)
        elif RULE == "row_adagrad":
            tl.store(state + row, squares)
        if RULE != "sgd":
            gradient /= tl.sqrt_rn(squares) + eps
        tl.store(table + numbers, weights - lr * gradient, is_column)

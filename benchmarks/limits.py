"""How near the kernels come to this machine's limits, on one core.

Scoring is set against a loop of nothing but multiply-adds on registers, and estimating against that rate of
instructions on its narrower numbers. The row update is set against adding the same gradients to rows that lie one
after another, in the same table of a gigabyte.
"""

import time

import numba
import numpy as np
import torch
from measuring import print_machine, print_row

from subspan.compiled import simd
from subspan.compiled.rows import aligned_zeros
from subspan.compiled.simd import LANES
from subspan.kg.members.embeddings.kernels import estimates, metrics, quantizers
from subspan.kg.members.embeddings.kernels.points import new_block
from subspan.optim.gradients import RowGradient
from subspan.optim.kernels import RowAdagrad, update_rows

WIDTH, QUERIES, CANDIDATES, ROWS, TOUCHED = 256, 128, 256, 2**20, 2**13
REPEATS = 50  # within one call, so that calling takes no share


def best_seconds(function, *arguments):
    """Return the least time of many calls."""
    times = []
    for _ in range(30):
        start = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start)
    return min(times)


@numba.njit
def multiply_adds(values, count):
    """Run twelve independent chains, enough to hide the instruction's latency."""
    x = simd.load(values, 0, LANES)
    a, b, c, d, e, f = x + 1, x + 2, x + 3, x + 4, x + 5, x + 6
    g, h, i, j, k, m = x + 7, x + 8, x + 9, x + 10, x + 11, x + 12
    for _ in range(count):
        a, b, c = simd.multiply_add(x, x, a), simd.multiply_add(x, x, b), simd.multiply_add(x, x, c)
        d, e, f = simd.multiply_add(x, x, d), simd.multiply_add(x, x, e), simd.multiply_add(x, x, f)
        g, h, i = simd.multiply_add(x, x, g), simd.multiply_add(x, x, h), simd.multiply_add(x, x, i)
        j, k, m = simd.multiply_add(x, x, j), simd.multiply_add(x, x, k), simd.multiply_add(x, x, m)
    return simd.total(a + b + c + d + e + f + g + h + i + j + k + m)


@numba.njit(_nrt=False)
def score(metric, queries, candidates, scores):
    """Score one chunk."""
    for _ in range(REPEATS):
        metrics.score_block(metric, queries, QUERIES, candidates, CANDIDATES, scores, 0)


@numba.njit(_nrt=False)
def encode(quantizer, candidates, screen):
    """Round a chunk's candidates."""
    return estimates.encode_candidates(quantizer, candidates.points[:CANDIDATES], screen)


@numba.njit(_nrt=False)
def estimate(quantizer, queries, step, screen, scores):
    """Round a chunk's queries, and estimate its scores."""
    for _ in range(REPEATS):
        estimates.estimate_block(quantizer, queries.points[:QUERIES], step, screen, CANDIDATES, scores)


@numba.njit(_nrt=False)
def differentiate(metric, queries, candidates, chosen, weights):
    """Add the gradients of some of each query's scores."""
    for i in range(REPEATS * QUERIES):
        metrics.add_gradients(metric, queries, i % QUERIES, candidates, chosen[i % QUERIES], weights)


torch.set_num_threads(1)
print_machine()
random = np.random.default_rng(0)
peak = 12 * LANES * 10**5 / best_seconds(multiply_adds, np.ones(LANES, np.float32), 10**5) / 1e9
print_row("Kernel", "Rate", "Limit", "Share", header=True)
blocks = [new_block(size, WIDTH) for size in (QUERIES, CANDIDATES)]
for block in blocks:
    block.points[:] = random.random(block.points.shape)
for metric in (metrics.Dot(), metrics.L1(), metrics.L2(), metrics.Modulus()):
    rate = (
        REPEATS
        * QUERIES
        * CANDIDATES
        * WIDTH
        / best_seconds(score, metric, *blocks, aligned_zeros(QUERIES, CANDIDATES))
        / 1e9
    )
    print_row(f"scores, {type(metric).__name__}", f"{rate:.1f} G terms/s", f"{peak:.1f}", f"{rate / peak:.0%}")
for quantizer in (quantizers.Dot(), quantizers.L1(), quantizers.L2(), quantizers.Modulus()):
    screen = estimates.new_screen(quantizer, QUERIES, CANDIDATES, WIDTH)
    arguments = blocks[0], np.float32(encode(quantizer, blocks[1], screen)), screen, aligned_zeros(QUERIES, CANDIDATES)
    rate = REPEATS * QUERIES * CANDIDATES * WIDTH / best_seconds(estimate, quantizer, *arguments) / 1e9
    limit = peak * quantizer.numbers_per_word / 2  # so many more numbers fit a register
    print_row(f"estimates, {type(quantizer).__name__}", f"{rate:.1f} G terms/s", f"{limit:.1f}", f"{rate / limit:.0%}")
chosen = random.integers(CANDIDATES, size=(QUERIES, 16))
for metric in (metrics.Dot(), metrics.L1(), metrics.Modulus()):
    rate = REPEATS * chosen.size * WIDTH / best_seconds(differentiate, metric, *blocks, chosen, aligned_zeros(16)) / 1e9
    limit = peak / 2  # two multiply-adds
    print_row(f"gradients, {type(metric).__name__}", f"{rate:.1f} G terms/s", f"{limit:.1f}", f"{rate / limit:.0%}")

table, values = (torch.from_numpy(aligned_zeros(rows, WIDTH)).add_(1) for rows in (ROWS, TOUCHED))
state, draws = torch.zeros(ROWS, 1), iter(torch.randint(ROWS, (200, TOUCHED)))
updating = best_seconds(lambda: update_rows(RowAdagrad(), table, state, RowGradient(next(draws), values), 0.1, 1e-10))
runs = iter(table.split(TOUCHED) * 2)
streaming = best_seconds(lambda: next(runs).add_(values))
rate, limit = (3 * values.nbytes / seconds / 1e9 for seconds in (updating, streaming))  # two reads and a write
print_row("update of random rows", f"{rate:.1f} GB/s", f"{limit:.1f}", f"{rate / limit:.0%}")

"""Check the integer instructions against NumPy, or with `assembly` print what they compile to."""

import sys

import numba
import numpy as np

from subspan.compiled import integers
from subspan.compiled.simd import LANES, store


def sums(query, candidates, out):
    word = integers.spread(query, 0)
    halves = integers.load(candidates, 0), integers.load(candidates, LANES // 2)
    zeros = integers.zeros()
    first, second = integers.add_products(zeros, word, halves[0]), integers.add_products(zeros, word, halves[1])
    store(out[0], 0, integers.totals(first, second))
    first, second = integers.add_distances(zeros, word, halves[0]), integers.add_distances(zeros, word, halves[1])
    store(out[1], 0, integers.totals(first, second))
    small = integers.spread(query, 1)
    first, second = (
        integers.add_byte_products(zeros, small, halves[0]),
        integers.add_byte_products(zeros, small, halves[1]),
    )
    store(out[2], 0, integers.totals(integers.widen(first), integers.widen(second)))


compiled = numba.njit("void(int64[::1], int64[::1], float32[:, ::1])")(sums)
if sys.argv[1:] == ["assembly"]:
    sys.stdout.write(compiled.inspect_asm(compiled.signatures[0]))
else:
    shorts = np.random.default_rng(0).integers(-16000, 16000, (1 + LANES, 4), np.int16)
    words = shorts.view(np.int64).ravel()
    small = np.array([60, -60, -64, -63, 1, 0, 63, 64], np.int8)
    compiled(np.append(words[:1], small.view(np.int64)), words[1:], found := np.empty((3, LANES), np.float32))
    wide, octets = shorts.astype(np.int64), shorts.view(np.uint8).astype(np.int64)
    np.testing.assert_array_equal(found[0], (wide[1:] @ wide[0]).astype(np.float32))
    np.testing.assert_array_equal(found[1], abs(octets[1:] - octets[0]).sum(1))
    np.testing.assert_array_equal(
        found[2], shorts[1:].view(np.uint8 if integers.BYTE_OFFSET else np.int8) @ small.astype(np.int64)
    )

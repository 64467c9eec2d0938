"""Every random draw is seeded by where it happens, so a resume needs a position and no replay."""

import random
import zlib
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
import torch

_MASK = 2**64 - 1


def derive(seed: int, purpose: str, *position: int) -> int:
    """Return a 63-bit seed that depends on every argument. The mixing is SplitMix64's finaliser."""
    for part in (zlib.crc32(purpose.encode()), *position):
        seed = (seed * 0x9E3779B97F4A7C15 + part + 1) & _MASK
        seed = (seed ^ seed >> 30) * 0xBF58476D1CE4E5B9 & _MASK
        seed = (seed ^ seed >> 27) * 0x94D049BB133111EB & _MASK
        seed ^= seed >> 31
    return seed >> 1


def of_worker(seed: int, rank: int) -> int:
    """Return a worker's own seed. The first has the run's."""
    return derive(seed, "worker", rank) if rank else seed


def generator(
    seed: int, purpose: str, *position: int, device: torch.device | str = "cpu"
) -> torch.Generator:
    """Return a fresh generator for one purpose at one position."""
    return torch.Generator(device).manual_seed(derive(seed, purpose, *position))


def reseed(seed: int, device: torch.device) -> None:
    """Seed the global generators that dropout and the like draw from.

    `torch.manual_seed` visits every back end, which is too slow to do at each step.
    """
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):  # or it would seed the current one
            torch.cuda.manual_seed(seed)
    elif device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


def forked(device: torch.device | None = None) -> AbstractContextManager[None]:
    """Put torch's global generators back after a block: the CPU's, and that of a CUDA device."""
    return torch.random.fork_rng(devices=[device] if device and device.type == "cuda" else [])


def global_state() -> dict[str, Any]:
    """Return the state of Python's and NumPy's global generators, as plain values.

    Seeding these two at every step would be too slow, so they alone are checkpointed.
    """
    name, key, *rest = np.random.get_state()
    return {"python": random.getstate(), "numpy": [name, np.asarray(key).tolist(), *rest]}


def set_global_state(state: Mapping[str, Any]) -> None:
    """Restore what `global_state` returned."""
    version, key, gaussian = state["python"]
    random.setstate((version, tuple(key), gaussian))
    np.random.set_state(tuple(state["numpy"]))


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators for the user's code. Python's and NumPy's are put back after."""
    before = random.getstate(), np.random.get_state()
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)
    try:
        yield
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])

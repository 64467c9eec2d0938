"""Metrics in torch: queries [..., q, d] and candidates [..., n, d] give scores [..., q, n]."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

Metric = Callable[[Tensor, Tensor], Tensor]


def dot(queries: Tensor, candidates: Tensor) -> Tensor:
    """Σ q·c."""
    return queries @ candidates.mT


def l1(queries: Tensor, candidates: Tensor) -> Tensor:
    """−Σ |q − c|."""
    return -torch.cdist(queries, candidates, p=1)


def l2(queries: Tensor, candidates: Tensor) -> Tensor:
    """−√Σ (q − c)²."""
    return -torch.cdist(queries, candidates)


def modulus(queries: Tensor, candidates: Tensor) -> Tensor:
    """−Σ |q − c| over complex numbers."""
    return -as_complex(queries.unsqueeze(-2) - candidates.unsqueeze(-3)).abs().sum(-1)


def as_complex(pairs: Tensor) -> Tensor:
    """Read a row as (real, imaginary) pairs."""
    return torch.view_as_complex(pairs.unflatten(-1, (-1, 2)))


def as_rotations(pairs: Tensor) -> Tensor:
    """Scale each (real, imaginary) pair of a row to modulus 1."""
    return functional.normalize(pairs.unflatten(-1, (-1, 2)), dim=-1).flatten(-2)


def as_pairs(numbers: Tensor) -> Tensor:
    """Undo `as_complex`."""
    return torch.view_as_real(numbers).flatten(-2)

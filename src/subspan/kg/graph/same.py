"""Pairs of names for one entity, and the groups that they form."""

import re
from collections.abc import Iterable
from typing import NamedTuple

SAME_AS = "same_as"
"""The relation of a pair, in lists and in decisions. A graph need not have it."""
OWL_SAME_AS = "http://www.w3.org/2002/07/owl#sameAs"
_SPELLINGS = {name.lower() for name in (SAME_AS, "sameAs", "owl:sameAs", OWL_SAME_AS)}

_DIFFERENT = re.compile(r"(?i)<?(owl:|http://www\.w3\.org/2002/07/owl#)?different_?from>?")

Pair = tuple[str, str]


def is_same_as(relation_name: str) -> bool:
    """Say whether a relation's name is a spelling of `same_as`."""
    return relation_name.strip().removeprefix("<").removesuffix(">").lower() in _SPELLINGS


def is_different_from(relation_name: str) -> bool:
    """Say whether a relation's name is a spelling of `owl:differentFrom`."""
    return bool(_DIFFERENT.fullmatch(relation_name.strip()))


def pair_of(one: str, other: str) -> Pair:
    """Return two names in the order in which a pair is stored."""
    return min(one, other), max(one, other)


def as_pairs(names: Iterable[tuple[str | None, str | None]]) -> list[Pair]:
    """Return the rows that have two different names, as pairs are stored."""
    return [pair_of(one, other) for one, other in names if one and other and one != other]


class Grouping(NamedTuple):
    """The groups of names, the pairs that hold within them, and the pairs that were left out."""

    groups: list[list[str]]
    used: list[Pair]
    left_out: list[Pair]


def grouped(pairs: Iterable[Pair], apart: Iterable[Pair] = ()) -> Grouping:
    """Join pairs in order, but leave out any that would bring a pair of `apart` together."""
    opposed: dict[str, list[str]] = {}
    for one, other in apart:
        opposed.setdefault(one, []).append(other)
        opposed.setdefault(other, []).append(one)
    group_of: dict[str, list[str]] = {}
    used = []
    left_out = []
    for pair in dict.fromkeys(pairs):
        small, large = sorted((group_of.setdefault(name, [name]) for name in pair), key=len)
        if small is not large:
            if any(group_of.get(other) is large for n in small for other in opposed.get(n, ())):
                left_out.append(pair)
                continue
            large += small
            group_of |= dict.fromkeys(small, large)
        used.append(pair)
    groups = [group for name, group in group_of.items() if len(group) > 1 and name == group[0]]
    return Grouping(groups, used, left_out)

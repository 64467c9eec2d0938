"""Pick the ids of each step: chunks of facts, and the negatives that each chunk shares.

No weights are read here. It stays on the model's device.
"""

import copy
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from subspan.cluster.group import Group
from subspan.engine.settings import TrainSettings
from subspan.kg.graph.graph import Graph, Ids, unpack
from subspan.kg.vectors.settings import GraphSettings
from subspan.runtime import seeds

_IDS_PER_BLOCK = (
    2**19
)  # steps are prepared in blocks, since small torch calls cost more than their work
_DRAWS = 2**52


class Batch(NamedTuple):
    """The ids of one step."""

    facts: Tensor  # [chunks, chunk, 3]: head, relation, tail; past a chunk's size they are padding
    sizes: Tensor  # [chunks]
    negatives: Tensor  # [chunks, n], or [1, entities] where all are negatives
    relation_negatives: Tensor  # [chunks, m]
    salt: int  # seeds the thinning


class Selection(NamedTuple):
    """What to train on, where that is not all training facts."""

    facts: Callable[[int], Ids]
    """Gives the keys for an epoch, always as many."""
    odds: NDArray[np.float64] | None = None
    """Each entity's odds of being drawn as a negative, where they are not even."""


class Sampler:
    """Cuts epochs into batches. With `by_relation`, the facts of a chunk have one relation."""

    def __init__(
        self,
        graph: Graph,
        task: GraphSettings,
        train: TrainSettings,
        by_relation: bool,
        device: torch.device,
        selection: Selection | None = None,
    ) -> None:
        self._graph = graph
        self._settings = task
        self._seed = train.seed
        self._device = device
        self._entities = len(graph.entities)
        self._relations = 2 * len(graph.relations)
        self._by_relation = by_relation or task.typed_negatives > 0
        self._facts, odds = selection or Selection(lambda _: graph.train)
        self._bounds = (
            None
            if odds is None
            else torch.from_numpy(odds.cumsum()[:-1] / odds.sum() * _DRAWS).long().to(device)
        )
        visits = len(self._facts(0)) * (2 if task.sides == "both" else 1)
        self._batch_size = train.size_of_batch(visits)
        self.chunk = min(task.chunk, self._batch_size)
        self.chunks = -(-self._batch_size // self.chunk)
        """In a step, at most."""
        self.negatives = self._entities if task.negatives == "all" else task.negatives
        if task.typed_negatives or task.sides == "bernoulli":
            self._typed, self._first_typed = (
                torch.from_numpy(x).to(device) for x in graph.training_types
            )
        self.steps_per_epoch = -(-visits // self._batch_size)
        if self._by_relation and visits:
            self.steps_per_epoch = -(-len(self._plan(0)[1]) // self.chunks)

    def batches(self, epoch: int, start: int) -> Iterator[Batch]:
        """Yield the batches of an epoch, from number `start`."""
        keys, starts, sizes = self._plan(epoch)
        steps = max(1, _IDS_PER_BLOCK // (self.chunks * (3 * self.chunk + self.negatives)))
        places = torch.arange(self.chunk, device=self._device)
        for first in range(start - start % steps, -(-len(starts) // self.chunks), steps):
            block = slice(first * self.chunks, (first + steps) * self.chunks)
            rows = starts[block, None] + torch.minimum(places, sizes[block, None] - 1)
            facts = torch.stack(unpack(keys[rows], self._entities), -1)
            random = seeds.generator(self._seed, "negatives", epoch, first, device=self._device)
            parts = [facts.split(self.chunks), sizes[block].split(self.chunks)]
            if self._settings.negatives == "all":
                parts.append(
                    (torch.arange(self._entities, device=self._device)[None],) * len(parts[0])
                )
            else:
                parts.append(self._negatives(facts[:, 0, 1], random).split(self.chunks))
            parts.append(
                self._integers(
                    self._relations, len(facts), self._settings.relation_negatives, random
                ).split(self.chunks)
            )
            salt = seeds.derive(self._seed, "thinning", epoch) % 2**24
            for step, (a, b, c, d) in enumerate(zip(*parts, strict=True), first):
                if step >= start:
                    yield Batch(a, b, c, d, (salt + step * 104729) % 2**24)

    def samples(self, number: int, size: int, group: Group) -> list[list[Batch]]:
        """Return this worker's batches of two separate samples of all facts, of about `size` queries each."""
        facts = self._graph.train
        seed = seeds.derive(self._seed, "search", number)
        count = min(len(facts), size if self._settings.sides == "both" else 2 * size)
        parts: list[list[Batch]] = []
        for half in np.array_split(
            np.random.default_rng(seed).choice(facts, count, replace=False), 2
        ):
            own = np.sort(half[group.part(len(half))])
            sampler = copy.copy(self)
            sampler._seed = seeds.derive(seed, "half", len(parts), group.rank)
            sampler._facts = lambda _, own=own: own
            sampler._bounds = None  # type: ignore[misc]
            parts.append(list(sampler.batches(0, 0)) if len(own) else [])
        return parts

    def _plan(self, epoch: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return the epoch's facts in order, and the start and size of each chunk among them."""
        random = seeds.generator(self._seed, "order", epoch, device=self._device)
        keys = self._choose_sides(self._facts(epoch), random)
        keys = keys[self._permutation(len(keys), random)]
        if self._settings.group > 1:
            keys = self._grouped(keys, random)
        if not self._by_relation:
            runs = torch.arange(0, len(keys), self._batch_size, device=self._device)
            return keys, *_cut(runs, len(keys), self.chunk)
        relations, order = _sorted_stably(keys // self._entities**2)
        starts, sizes = _cut(_run_starts(relations), len(keys), self.chunk)
        mixed = self._permutation(len(starts), random)
        return keys[order], starts[mixed], sizes[mixed]

    def _choose_sides(self, facts: Ids, random: torch.Generator) -> Tensor:
        if self._settings.sides == "both":
            both = (
                self._graph.directed_train
                if facts is self._graph.train
                else self._graph.with_inverses(facts)
            )
            return torch.from_numpy(both).to(self._device)
        keys = torch.from_numpy(facts).to(self._device)
        tail_odds: Tensor | float = 0.5
        if self._settings.sides == "bernoulli":
            # hpt / (hpt + tph), where hpt = facts / tails and tph = facts / heads.
            tails, heads = self._first_typed.diff().chunk(2)
            tail_odds = (heads / (heads + tails))[keys // self._entities**2]
        asks_tail = torch.rand(len(keys), generator=random, device=self._device) < tail_odds
        return torch.where(asks_tail, keys, self._graph.inverses(keys))

    def _grouped(self, keys: Tensor, random: torch.Generator) -> Tensor:
        """Bring shuffled facts together in groups of one query, and shuffle the groups."""
        queries, order = _sorted_stably(keys // self._entities)
        starts, sizes = _cut(_run_starts(queries), len(keys), self._settings.group)
        mixed = self._permutation(len(starts), random)
        return keys[order[ranges(starts[mixed], sizes[mixed])]]

    def _negatives(self, relations: Tensor, random: torch.Generator) -> Tensor:
        if self._bounds is None:
            negatives = self._integers(self._entities, len(relations), self.negatives, random)
        else:
            draws = self._integers(_DRAWS, len(relations), self.negatives, random)
            negatives = torch.searchsorted(self._bounds, draws, right=True)
        if typed := round(self._settings.typed_negatives * self.negatives):
            first = self._first_typed[relations, None]
            end = self._first_typed[relations + 1, None]
            negatives[:, :typed] = self._typed[
                first + self._integers(2**62, len(relations), typed, random) % (end - first)
            ]
        return negatives

    def _integers(self, end: int, rows: int, columns: int, random: torch.Generator) -> Tensor:
        return torch.randint(end, (rows, columns), generator=random, device=self._device)

    def _permutation(self, size: int, random: torch.Generator) -> Tensor:
        return torch.randperm(size, generator=random, device=self._device)


def _sorted_stably(values: Tensor) -> tuple[Tensor, Tensor]:
    """Return sorted values and their places. NumPy's plain sort is far quicker, so the places ride in the low bits."""
    bits = len(values).bit_length()
    if not values.is_cpu or int(values.max()) >> (63 - bits):
        return values.sort(stable=True)
    packed = (values << bits).add_(torch.arange(len(values)))
    packed.numpy().sort()
    return packed >> bits, packed & ((1 << bits) - 1)


def _run_starts(values: Tensor) -> Tensor:
    """Return where each run of equal values begins."""
    counts: Tensor = values.unique_consecutive(return_counts=True)[1]
    return counts.cumsum(0) - counts


def ranges(starts: Tensor, sizes: Tensor) -> Tensor:
    """Return the numbers of each range, one range after another."""
    shifts = (starts - (sizes.cumsum(0) - sizes)).repeat_interleave(sizes)
    return shifts.add_(torch.arange(len(shifts), device=shifts.device))


def _cut(runs: Tensor, end: int, most: int) -> tuple[Tensor, Tensor]:
    """Cut the runs that begin at `runs` into pieces of at most `most`. Return their starts and sizes."""
    pieces = -(-runs.diff(append=runs.new_tensor([end])) // most)
    starts = runs.repeat_interleave(pieces) + most * ranges(torch.zeros_like(runs), pieces)
    return starts, starts.diff(append=runs.new_tensor([end]))

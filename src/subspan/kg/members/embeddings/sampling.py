"""Sample each step's batch: chunks of facts, and the negatives that each chunk shares.

Sampling reads no weights, and runs on the model's device.
"""

import copy
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from subspan.cluster.group import Group
from subspan.engine.settings import TrainSettings
from subspan.kg.graph.facts import Facts, Ids, Numbers
from subspan.kg.graph.graph import Graph
from subspan.kg.members.embeddings.settings import GraphSettings
from subspan.runtime import seeds
from subspan.runtime.machine import using_threads

# Steps are prepared in blocks, since small torch calls cost more than their work.
_IDS_PER_BLOCK = 2**19
_DRAWS = 2**52


class Batch(NamedTuple):
    """The ids of one step."""

    facts: Tensor  # [chunks, chunk, 3]: head, relation, tail; past a chunk's size they are padding
    sizes: Tensor  # [chunks]
    negatives: Tensor  # [chunks, n], or [1, entities] if every entity is a negative
    relation_negatives: Tensor  # [chunks, m]
    salt: int  # the seed for `task.thinning`


class Selection(NamedTuple):
    """The facts to train on, when they are not simply all training facts."""

    facts: Callable[[int], Facts]
    """Returns an epoch's facts. Every epoch must have the same number."""
    weights: Numbers | None = None
    """Each entity's weight in negative sampling. None means uniform."""


class BatchShape:
    """The largest shape of a batch, for which the kernels allocate memory."""

    def __init__(self, task: GraphSettings, batch_size: int, entities: int) -> None:
        self.chunk = min(task.chunk, batch_size)
        self.chunks = -(-batch_size // self.chunk)
        self.negatives = entities if task.negatives == "all" else task.negatives


class Sampler(BatchShape):
    """Cuts epochs into batches. With projections or typed negatives, a chunk has one relation."""

    def __init__(
        self,
        graph: Graph,
        task: GraphSettings,
        train: TrainSettings,
        device: torch.device,
        selection: Selection | None = None,
    ) -> None:
        self._graph = graph
        self._settings = task
        self._seed = train.seed
        self._device = device
        self._by_relation = task.spec.projects or task.typed_negatives > 0
        self._facts, weights = selection or Selection(lambda _: graph.train)
        self._bounds = None
        if weights is not None:
            bounds = weights.cumsum()[:-1] / weights.sum() * _DRAWS
            self._bounds = self._to_device(bounds.astype(np.int64))
        if task.typed_negatives or task.sides == "bernoulli":
            self._typed = self._to_device(graph.training_types.members)
            self._first_typed = self._to_device(graph.training_types.starts)

        visits = len(self._facts(0)) * task.ends
        self._batch_size = train.size_of_batch(visits)
        super().__init__(task, self._batch_size, len(graph.entities))
        self.steps_per_epoch = -(-visits // self._batch_size)
        if self._by_relation and visits:
            self.steps_per_epoch = -(-len(self._chunks(0)[1]) // self.chunks)

    def batches(self, epoch: int, start: int) -> Iterator[Batch]:
        """Yield the batches of an epoch, from number `start`."""
        # More torch threads would gain little, and would busy-wait on the kernels' cores.
        with using_threads(1):
            ordered, starts, sizes = self._chunks(epoch)
        steps = max(1, _IDS_PER_BLOCK // (self.chunks * (3 * self.chunk + self.negatives)))
        salt = seeds.derive(self._seed, "thinning", epoch) % 2**24
        is_sampled = self._settings.negatives != "all"
        everyone = torch.arange(0 if is_sampled else self.negatives, device=self._device)[None]
        for first in range(start - start % steps, -(-len(starts) // self.chunks), steps):
            block = slice(first * self.chunks, (first + steps) * self.chunks)
            random = seeds.generator(self._seed, "negatives", epoch, first, device=self._device)
            with using_threads(1):
                facts = _sorted_chunks(ordered, starts[block], sizes[block], self.chunk)
                negatives = self._negatives(facts[:, 0, 1], random) if is_sampled else everyone
            shape = len(facts), self._settings.relation_negatives
            relations = self._integers(2 * len(self._graph.relations), shape, random)
            parts = (ids.split(self.chunks) for ids in (facts, sizes[block], relations))
            drawn = negatives.split(self.chunks) if is_sampled else itertools.repeat(everyone)
            for step, some, counts, others, shared in zip(itertools.count(first), *parts, drawn):
                if step >= start:
                    yield Batch(some, counts, shared, others, (salt + step * 104729) % 2**24)

    def samples(self, number: int, size: int, group: Group) -> list[list[Batch]]:
        """Return this worker's batches of two disjoint samples, of about `size` queries each."""
        train = self._graph.train
        seed = seeds.derive(self._seed, "search", number)
        count = min(len(train), 2 * size // self._settings.ends)
        chosen = np.random.default_rng(seed).choice(len(train), count, replace=False)

        def batches_of(half: int, places: Ids) -> list[Batch]:
            facts = train[np.sort(places[group.part(len(places))])]
            sampler = copy.copy(self)
            sampler._seed = seeds.derive(seed, "half", half, group.rank)
            sampler._facts = lambda _: facts
            sampler._bounds = None
            return list(sampler.batches(0, 0)) if facts else []

        return [batches_of(half, places) for half, places in enumerate(np.array_split(chosen, 2))]

    def _chunks(self, epoch: int) -> tuple[Facts, Tensor, Tensor]:
        """Return the epoch's facts in order, and the start and size of each chunk among them."""
        random = seeds.generator(self._seed, "order", epoch, device=self._device)
        facts = self._choose_sides(self._facts(epoch), random)
        facts = facts[self._permutation(len(facts), random)]
        if self._settings.group > 1:  # answers of one query stay together
            order, starts, sizes = self._shuffled_runs(facts.query, self._settings.group, random)
            facts = facts[order[_ranges(starts, sizes)]]
        if self._by_relation:
            order, starts, sizes = self._shuffled_runs(facts.relation, self.chunk, random)
            return facts[order], starts, sizes
        steps = torch.arange(0, len(facts), self._batch_size, device=self._device)
        return facts, *_cut(steps, len(facts), self.chunk)

    def _choose_sides(self, facts: Facts, random: torch.Generator) -> Facts:
        if self._settings.sides == "both":
            is_all = facts is self._graph.train
            both = self._graph.directed_train if is_all else facts.with_inverses()
            return both.converted(self._to_device)
        tail_probability: Tensor | float = 0.5
        if self._settings.sides == "bernoulli":
            # hpt / (hpt + tph), where hpt is heads per tail and tph is tails per head.
            tails, heads = self._first_typed.diff().chunk(2)
            tail_probability = (heads / (heads + tails))[self._to_device(facts.relation)]
        asks_tail = torch.rand(len(facts), generator=random, device=self._device) < tail_probability
        places = torch.arange(len(facts), device=self._device)
        places = torch.where(asks_tail, places, places + len(facts))
        return (facts + facts.inverses()).converted(self._to_device)[places]

    def _shuffled_runs(
        self, labels: Tensor, most: int, random: torch.Generator
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Sort the labels, and cut them into shuffled runs of at most `most` equal labels.

        Return the sorting permutation, and each run's start and size.
        """
        labels, order = _sorted_stably(labels)
        counts = labels.unique_consecutive(return_counts=True)[1]
        starts, sizes = _cut(counts.cumsum(0) - counts, len(labels), most)
        mixed = self._permutation(len(starts), random)
        return order, starts[mixed], sizes[mixed]

    def _negatives(self, relations: Tensor, random: torch.Generator) -> Tensor:
        shape = len(relations), self.negatives
        if self._bounds is None:
            negatives = self._integers(len(self._graph.entities), shape, random)
        else:
            draws = self._integers(_DRAWS, shape, random)
            negatives = torch.searchsorted(self._bounds, draws, right=True)
        if typed := round(self._settings.typed_negatives * self.negatives):
            first = self._first_typed[relations, None]
            end = self._first_typed[relations + 1, None]
            draws = self._integers(2**62, (len(relations), typed), random)
            negatives[:, :typed] = self._typed[first + draws % (end - first)]
        return negatives

    def _to_device(self, ids: Ids) -> Tensor:
        return torch.from_numpy(ids).to(self._device)

    def _integers(self, end: int, shape: tuple[int, int], random: torch.Generator) -> Tensor:
        return torch.randint(end, shape, generator=random, device=self._device)

    def _permutation(self, size: int, random: torch.Generator) -> Tensor:
        return torch.randperm(size, generator=random, device=self._device)


def _sorted_chunks(facts: Facts, starts: Tensor, sizes: Tensor, width: int) -> Tensor:
    """Return the ids [chunk, width, 3] of the chunks' facts. A short chunk repeats its last fact.

    Sorting does not change the loss. It puts facts with the same query or relation side by side, so
    the kernels do their shared work once.
    """
    places = torch.arange(width, device=starts.device)
    within = torch.minimum(places, sizes[:, None] - 1)
    keys = facts.to_array().take(starts[:, None] + within)
    keys = torch.where(places == within, keys, keys.amax(1, keepdim=True))
    if not keys.is_cpu:
        return torch.stack(facts.converted(lambda _: keys.sort().values).ids(), -1)
    # NumPy sorts and divides integers several times as fast as torch.
    return torch.from_numpy(np.stack(facts.converted(lambda _: np.sort(keys.numpy())).ids(), -1))


def _sorted_stably(values: Tensor) -> tuple[Tensor, Tensor]:
    """Return sorted values and their places."""
    bits = len(values).bit_length()
    if not values.is_cpu or int(values.max()) >> (63 - bits):
        return values.sort(stable=True)
    # NumPy's unstable sort is much faster, so put each position in the low bits to break ties.
    packed = (values << bits).add_(torch.arange(len(values)))
    packed.numpy().sort()
    return packed >> bits, packed & ((1 << bits) - 1)


def _ranges(starts: Tensor, sizes: Tensor) -> Tensor:
    """Concatenate the ranges that have these starts and sizes."""
    shifts = (starts - (sizes.cumsum(0) - sizes)).repeat_interleave(sizes)
    return shifts.add_(torch.arange(len(shifts), device=shifts.device))


def _cut(runs: Tensor, end: int, most: int) -> tuple[Tensor, Tensor]:
    """Cut the runs that begin at `runs` into pieces of up to `most`. Return starts and sizes."""
    pieces = -(-runs.diff(append=runs.new_tensor([end])) // most)
    starts = runs.repeat_interleave(pieces) + most * _ranges(torch.zeros_like(runs), pieces)
    return starts, starts.diff(append=runs.new_tensor([end]))

"""The forms that data takes. Each is a source that gives the same batches at the same position."""

import copy
import itertools
import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sized
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import data as torch_data

from subspan.cluster.group import Group
from subspan.engine.settings import TrainSettings
from subspan.runs.storage import digest
from subspan.runtime import seeds
from subspan.runtime.errors import InputError
from subspan.tasks.batches import Batch, as_tensors, leaves, size_of

log = logging.getLogger(__name__)
_SAMPLE = 1024  # training metrics come from at most about this many examples


class Source(ABC):
    """Data, as batches."""

    steps_per_epoch: int | None

    @abstractmethod
    def training(self, epoch: int, start: int, stride: int) -> Iterator[Batch]:
        """Yield every `stride`th batch of an epoch, from number `start`."""

    @abstractmethod
    def samples(self, number: int, size: int, group: Group) -> list[list[Batch]]:
        """Return this worker's batches of two separate samples, of about `size` examples each."""

    @abstractmethod
    def evaluation(self, sample: bool, group: Group) -> Iterator[Batch]:
        """Yield this worker's batches of all examples or a fixed sample, the same each time."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Describe the data as exactly as can be done cheaply."""


def source_of(data: Any, settings: TrainSettings, name: str) -> Source:
    """Return the source for tensors, a map-style data set, an iterable or an iterator."""
    if type(data) is torch_data.TensorDataset:
        data = data.tensors
    if isinstance(data, Tensor | np.ndarray | tuple | dict):
        return _Columns(data, settings, name)
    if not isinstance(data, str | bytes) and not hasattr(data, "columns"):
        if _is_map_style(data) and hasattr(data, "__getitem__"):
            return _Examples(data, len(data), settings, name)
        if isinstance(data, Iterator):
            # Validation is repeated, so its batches are kept.
            return _OnePass(data, settings) if name == "data" else _Batches(list(data), settings)
        if isinstance(data, Iterable):
            _name_ignored(data, settings, name)
            return _Batches(data, settings)
    raise InputError(
        f"Cannot use a {type(data).__name__} as {name}. "
        "Give tensors or arrays (alone, or in a tuple or dict), "
        "a Dataset, a DataLoader or an iterator of batches."
    )


def _name_ignored(batches: Iterable[Batch], settings: TrainSettings, name: str) -> None:
    """Say which settings, subspan's or a DataLoader's, will not do what they seem to."""
    is_training = name == "data"
    keys = ("batch_size", "batches") if is_training else ("evaluation_batch_size",)
    for key in (key for key in keys if getattr(settings, key) != getattr(TrainSettings(), key)):
        log.warning("train.%s does not apply to %s, which comes in batches.", key, name)
    if not isinstance(batches, torch_data.DataLoader):
        return
    if getattr(batches.sampler, "num_replicas", 1) > 1:
        raise InputError(
            f"The DataLoader of {name} has a DistributedSampler, but subspan deals the batches to "
            "its workers itself, so most would be left out. Give shuffle=True in its place."
        )
    ignored = "The DataLoader given as `%s` has a setting that is ignored: %s."
    if batches.generator:
        log.warning(ignored, name, "its generator's seed, since each epoch's comes from train.seed")
    if is_training and batches.persistent_workers:
        what = "persistent_workers in a resume, which is then inexact if they draw random numbers"
        log.warning(ignored, name, what)
    if batches.drop_last and not is_training:
        log.warning("The DataLoader of %s has drop_last, so its figures leave examples out.", name)


def _is_map_style(dataset: Any) -> bool:
    return isinstance(dataset, Sized) and not isinstance(dataset, torch_data.IterableDataset)


class _Indexed(Source):
    """Data whose examples can be fetched by number, and so shuffled."""

    def __init__(self, data: Any, size: int, settings: TrainSettings, name: str) -> None:
        if not size:
            raise InputError(f"{name} has no examples.")
        self._data = data
        self._name = name
        self._size = size
        self._seed = settings.seed
        self._batch_size = settings.size_of_batch(size)
        self._evaluated = settings.evaluation_batch_size or self._batch_size
        self.steps_per_epoch = len(_cut(torch.arange(size), self._batch_size))

    @abstractmethod
    def _fetch(self, ids: Tensor, *position: int) -> Batch: ...

    def training(self, epoch: int, start: int, stride: int) -> Iterator[Batch]:
        batches = enumerate(_cut(self._shuffled("order", epoch), self._batch_size))
        for number, ids in itertools.islice(batches, start, None, stride):
            yield self._fetch(ids, epoch, number)

    def samples(self, number: int, size: int, group: Group) -> list[list[Batch]]:
        halves = self._shuffled("search", number)[: 2 * size].tensor_split(2)
        parts = (ids[group.part(len(ids))] for ids in halves)
        return [
            [self._fetch(ids, number, half, group.rank)] if len(ids) else []
            for half, ids in enumerate(parts)
        ]

    def evaluation(self, sample: bool, group: Group) -> Iterator[Batch]:
        count = _sampled(self._size) if sample else self._size
        spread = torch.arange(count) * self._size // count
        for number, ids in _dealt(enumerate(_cut(spread, self._evaluated)), group):
            yield self._fetch(ids, number)

    def _shuffled(self, purpose: str, number: int) -> Tensor:
        return torch.randperm(self._size, generator=seeds.generator(self._seed, purpose, number))


def _cut(ids: Tensor, size: int) -> tuple[Tensor, ...]:
    # A last example joins the batch before it, since batch normalisation refuses a batch of one.
    return ids.tensor_split(list(range(size, len(ids) - (size > 1), size)))


class _Columns(_Indexed):
    """Tensors or lists of one length, whose rows are the examples."""

    def __init__(self, data: Any, settings: TrainSettings, name: str) -> None:
        columns = as_tensors(data)
        lengths = list(_lengths(columns, name))
        if len(set(lengths)) != 1:
            raise InputError(
                f"The parts of {name} must have one row for each example, "
                f"but their lengths are {lengths}."
            )
        super().__init__(columns, lengths[0], settings, name)

    def _fetch(self, ids: Tensor, *position: int) -> Batch:
        return _take(self._data, ids)

    def fingerprint(self) -> str:
        return f"{self._size:,} examples (sha256 {_hash(self._data)})"


def _lengths(columns: Any, name: str) -> Iterator[int]:
    if isinstance(columns, tuple | dict):
        for column in columns.values() if isinstance(columns, dict) else columns:
            yield from _lengths(column, name)
    elif isinstance(columns, list) or (isinstance(columns, Tensor | np.ndarray) and columns.ndim):
        yield len(columns)
    else:
        raise InputError(
            f"A part of {name} is a {type(columns).__name__}. "
            "Give a tensor, an array or a list of rows."
        )


def _take(columns: Any, ids: Tensor) -> Batch:
    if isinstance(columns, Tensor):
        return columns.index_select(0, ids.to(columns.device))
    if isinstance(columns, dict):
        return {key: _take(column, ids) for key, column in columns.items()}
    if isinstance(columns, tuple):
        return tuple([_take(column, ids) for column in columns])
    return [columns[i] for i in ids.tolist()]


class _Examples(_Indexed):
    """A map-style data set, collated as a DataLoader would."""

    def _fetch(self, ids: Tensor, *position: int) -> Batch:
        with seeds.seeded(seeds.derive(self._seed, "examples", *position)):
            examples = [as_tensors(self._data[i]) for i in ids.tolist()]
        try:
            return torch_data.default_collate(examples)
        except (TypeError, RuntimeError) as error:
            raise InputError(
                f"The examples of {self._name} cannot be stacked into a batch: "
                f"{error} Give inputs and targets "
                "as a tuple (x, y) and not a list, "
                "and examples of uneven size through a DataLoader with a collate_fn."
            ) from None

    def fingerprint(self) -> str:
        return _describe_dataset(self._data)


class _Batches(Source):
    """Ready batches that can be repeated, such as a DataLoader's. A resume skips the used ones."""

    def __init__(self, data: Iterable[Batch], settings: TrainSettings) -> None:
        self._data = data
        self._seed = settings.seed
        try:
            self.steps_per_epoch = len(data)  # type: ignore[arg-type]
        except TypeError:
            self.steps_per_epoch = None

    def training(self, epoch: int, start: int, stride: int) -> Iterator[Batch]:
        return itertools.islice(self._go_through(epoch), start, None, stride)

    def samples(self, number: int, size: int, group: Group) -> list[list[Batch]]:
        # A pass is under way, which must notice nothing of this one.
        twin = copy.copy(self)
        states = {generator: generator.get_state() for generator in self._generators()}
        if isinstance(self._data, torch_data.DataLoader):
            # Persistent workers have only one iterator, so this pass does without workers.
            twin._data = loader = copy.copy(self._data)
            loader.num_workers = 0
            loader.timeout = 0
        try:
            return _two_samples(twin._go_through(number, 0), size, group)
        finally:
            for generator, state in states.items():
                generator.set_state(state)

    def _generators(self) -> list[torch.Generator]:
        owners = (self._data, getattr(self._data, "sampler", None))
        found = (getattr(owner, "generator", None) for owner in owners)
        return [generator for generator in found if isinstance(generator, torch.Generator)]

    def evaluation(self, sample: bool, group: Group) -> Iterator[Batch]:
        batches = self._go_through()
        dataset = getattr(self._data, "dataset", None)
        count = _sampled(len(dataset)) if _is_map_style(dataset) else _SAMPLE  # type: ignore[arg-type]
        return _dealt(_until(count, batches) if sample else batches, group)

    def _go_through(self, *epoch: int) -> Iterator[Batch]:
        seed = seeds.derive(self._seed, "loader", *epoch)
        for generator in self._generators():
            generator.manual_seed(seed)
        for sampler in (getattr(self._data, name, None) for name in ("sampler", "batch_sampler")):
            if sampler is not None and hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch[0] if epoch else 0)
        with seeds.seeded(seed):
            batches = iter(_by_whole_batches(self._data))
        for number in itertools.count():
            with seeds.seeded(seeds.derive(seed, "batch", number)):
                batch = next(batches, _END)
            if batch is _END:
                return
            yield batch

    def fingerprint(self) -> str:
        dataset = getattr(self._data, "dataset", None)
        batches = f"{self.steps_per_epoch or 'some'} batches"
        return f"{batches} of {_describe_dataset(dataset)}" if _is_map_style(dataset) else batches


def _by_whole_batches(loader: Any) -> Iterable[Batch]:
    """Spare a plain loader of tensors its work for each row. The batches stay the same."""
    if not (
        type(loader) is torch_data.DataLoader
        and type(loader.dataset) is torch_data.TensorDataset
        and loader.collate_fn is torch_data.default_collate
        and loader.batch_sampler is not None
        and not loader.num_workers
    ):
        return loader  # type: ignore[no-any-return]
    columns = loader.dataset.tensors
    rows: Any = range(len(columns[0]))
    return torch_data.DataLoader(
        rows,
        batch_sampler=loader.batch_sampler,
        collate_fn=lambda ids: list(_take(columns, torch.tensor(ids))),
        pin_memory=loader.pin_memory,
        generator=loader.generator,
    )


class _OnePass(Source):
    """An iterator: one epoch, or several of `train.batches` steps. A resume takes what comes."""

    def __init__(self, data: Iterator[Batch], settings: TrainSettings) -> None:
        self._data = data
        self.steps_per_epoch = settings.batches

    def training(self, epoch: int, start: int, stride: int) -> Iterator[Batch]:
        # Each worker has a separate iterator, so none is skipped through.
        count = self.steps_per_epoch and len(range(start, self.steps_per_epoch, stride))
        return itertools.islice(self._data, count)

    def samples(self, number: int, size: int, group: Group) -> list[list[Batch]]:
        return _two_samples(self._data, -(-size // group.size), Group())

    def evaluation(self, sample: bool, group: Group) -> Iterator[Batch]:
        return iter(())

    def fingerprint(self) -> str:
        return "an iterator"


_END = object()


def _sampled(examples: int) -> int:
    """Return how many of the training examples are measured, which should cost little."""
    return min(examples, max(examples // 32, 256), _SAMPLE)


def _dealt(batches: Iterable[Any], group: Group) -> Iterator[Any]:
    return itertools.islice(batches, group.rank, None, group.size)


def _until(examples: int, batches: Iterator[Batch]) -> Iterator[Batch]:
    for batch in batches:
        yield batch
        examples -= size_of(batch)
        if examples <= 0:
            return


def _two_samples(batches: Iterator[Batch], size: int, group: Group) -> list[list[Batch]]:
    taken = [*_until(size, batches), *_until(size, batches)]
    return [list(_dealt(taken[half::2], group)) for half in range(2)]


def _describe_dataset(dataset: Any) -> str:
    """Give its length, and a hash of a few examples unless they differ each time they are read."""
    hashes = set()
    for _ in range(2):
        with seeds.seeded(0):
            hashes.add(_hash([dataset[i] for i in range(0, len(dataset), len(dataset) // 16 + 1)]))
    sample = f" (sha256 of a sample {hashes.pop()})" if len(hashes) == 1 else ""
    return f"{len(dataset):,} examples{sample}"


def _hash(data: Any) -> str:
    tensors = {}
    for name, value in leaves(as_tensors(data)):
        if isinstance(value, Tensor):
            tensors[name] = value.to_dense()
        else:  # other objects may print their address
            items = value if isinstance(value, list | tuple | np.ndarray) else [value]
            plain = [item for item in items if isinstance(item, str | int | float)]
            tensors[f"{name} {plain}"] = torch.empty(0)
    return digest(tensors)[:16]

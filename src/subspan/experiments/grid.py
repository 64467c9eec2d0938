"""A grid file: a configuration with a `grid` table of values or a `search` table of ranges."""

import itertools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import Field, model_validator

from subspan.runs.settings import (
    PathLike,
    Section,
    Table,
    beside,
    flatten,
    merge,
    read_configuration,
)
from subspan.runtime.errors import InputError, suggest
from subspan.runtime.urls import has_password

MAX_RUNS = 10_000
SEED = "train.seed"


class Range(Section):
    """The values that a search may give one setting. With whole bounds it gives whole numbers."""

    low: int | float
    high: int | float
    log: bool = False

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if not self.low < self.high or (self.log and self.low <= 0):
            raise InputError(
                f"Cannot search from {self.low} to {self.high}. "
                "Keep low under high, and over 0 with log."
            )
        return self

    @property
    def is_whole(self) -> bool:
        """Whether it holds whole numbers only."""
        return isinstance(self.low, int) and isinstance(self.high, int)

    def examples(self) -> list[float]:
        """Return both ends, and a fraction if the range has those."""
        if self.is_whole:
            return [self.low, self.high]
        return [self.low, self.high, self.low + (self.high - self.low) / math.pi]


class SearchSettings(Section):
    """The keys of `search` that name no setting."""

    trials: int = Field(20, ge=1, le=MAX_RUNS)
    prune: bool = True


class Grid(NamedTuple):
    """What a grid file asks for. It has either `cells` or a `space`."""

    base: Table
    cells: list[Table]
    """For each run, the settings in which it differs, under dotted keys."""
    space: dict[str, Range | list[Any]]
    search: SearchSettings

    @property
    def size(self) -> int:
        """The number of runs."""
        return len(self.cells) or self.search.trials

    def examples(self) -> list[Table]:
        """Return the cells, or for a search enough to try every choice and each range's ends."""
        ends = {
            key: values.examples() if isinstance(values, Range) else values
            for key, values in self.space.items()
        }
        first = {key: values[0] for key, values in ends.items()}
        return self.cells or [
            first | {key: value} for key, values in ends.items() for value in values
        ]


def read_grid(source: PathLike | Mapping[str, Any], settings: Mapping[str, Any] | None) -> Grid:
    """Read a grid file or table, under `settings`. Its form is checked here, but not its values."""
    table = dict(source) if isinstance(source, Mapping) else read_configuration(Path(source))
    table = merge(table, settings)
    grid = table.pop("grid", None)
    search = table.pop("search", None)
    if (grid is None) == (search is None) or not isinstance(grid or search, dict):
        raise InputError(
            'Give either a [grid] table, such as "optimizer.lr" = [0.02, 0.05], '
            "or a [search] table."
        )
    if search:
        options = {key: search.pop(key) for key in SearchSettings.model_fields if key in search}
        found = Grid(table, [], _space(search), SearchSettings.parse(options, "search"))
        if not found.space:
            raise InputError(
                "[search] has no range. "
                'Add one, such as "optimizer.lr" = {low = 0.001, high = 1.0}.'
            )
    else:
        found = Grid(table, _cells(grid), {}, SearchSettings())
    for cell in found.cells:
        if "task.data" in cell and not isinstance(source, Mapping):
            cell["task.data"] = beside(Path(source), cell["task.data"])
    for key, value in (pair for cell in found.examples() for pair in cell.items()):
        if has_password(value):
            raise InputError(
                f"{key} varies over a URL with a password, which the sweep's files would show. "
                "Give the password in the environment instead, such as in PGPASSWORD."
            )
    for key in dict.fromkeys(key for cell in found.examples() for key in cell):
        if key == "train.epochs":
            raise InputError(
                "train.epochs cannot vary, since a longer run continues a shorter one. "
                "Set it once, under [train]."
            )
        if key in flatten(merge(settings)):
            raise InputError(
                f"{key} is both set and varied. Take it out of `settings`, or out of the file."
            )
    return found


def _cells(grid: Table) -> list[Table]:
    """Return the product of the axes: each plain key, each `zip`, the `list`, and the `seeds`."""
    seeds = grid.pop("seeds", None)
    zipped = grid.pop("zip", [])
    listed = grid.pop("list", None)
    axes = [_zipped({key: values}) for key, values in flatten(grid).items()]
    if isinstance(zipped, dict):
        zipped = [zipped]
    axes += [_zipped(flatten(table)) for table in _tables("zip", zipped)]
    if listed is not None:
        axes.append([flatten(table) for table in _tables("list", listed)])
    if type(seeds) is int:
        seeds = list(range(min(seeds, MAX_RUNS + 1)))
    if seeds is not None:
        axes.append(_zipped({SEED: seeds}))
    keys = [key for axis in axes for key in {key for cell in axis for key in cell}]
    for key in keys:
        if keys.count(key) > 1:
            raise InputError(f"The grid varies {key} twice. Keep one.")
    size = math.prod(map(len, axes))
    if not 1 <= size <= MAX_RUNS:
        raise InputError(
            f"The grid has {size:,} runs. Give from 1 to {MAX_RUNS:,}, or use a [search]."
        )
    return [
        {key: value for part in parts for key, value in part.items()}
        for parts in itertools.product(*axes)
    ]


def _tables(name: str, value: Any) -> list[Table]:
    if not (isinstance(value, list) and all(isinstance(table, dict) for table in value)):
        raise InputError(
            f"grid.{name} must hold tables of settings. Write each under [[grid.{name}]]."
        )
    return value


def _zipped(columns: Table) -> list[Table]:
    for key, values in columns.items():
        if not (isinstance(values, list | tuple) and values):
            hint = "" if "." in key else " " + suggest(key, ["seeds", "zip", "list"])
            raise InputError(
                f"The grid has {values!r} for {key}. Give a list of values to try.{hint}"
            )
    if len({len(values) for values in columns.values()}) > 1:
        raise InputError(f"The lists of {', '.join(columns)} are zipped, so give them one length.")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _space(table: Table, prefix: str = "") -> dict[str, Range | list[Any]]:
    space: dict[str, Range | list[Any]] = {}
    for name, value in table.items():
        if isinstance(value, dict) and value.keys() & Range.model_fields:
            space[prefix + name] = Range.parse(value, f"search.{prefix}{name}")
        elif isinstance(value, dict):
            space |= _space(value, f"{prefix}{name}.")
        elif isinstance(value, list) and value:
            space[prefix + name] = value
        else:
            hint = "" if prefix else " " + suggest(name, SearchSettings.model_fields)
            raise InputError(
                f"The search has {value!r} for {prefix}{name}. "
                f"Give a list, or {{low = , high = }}.{hint}"
            )
    return space

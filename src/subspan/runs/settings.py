"""Frozen, typed sections of settings, read from TOML and overridden by `section.key=value`."""

import os
import re
import sys
import tomllib
import typing
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from subspan.runtime.errors import InputError, suggest
from subspan.runtime.urls import is_url
from subspan.tables.text import read_text

Table = dict[str, Any]
PathLike = str | os.PathLike[str]
_DEEPEST = 20  # parts of a key
_BY_NAME = {"lr_scale"}  # tables whose keys are names, in which a dot does not nest
_UNITS = {"": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"(\d+(?:\.\d*)?|\.\d+) *([a-z]*)", value.strip().lower())
    if not match or match[2] not in _UNITS:
        raise InputError(f"Cannot read the duration {value!r}. Write it like 90s, 5m or 1.5h.")
    return float(match[1]) * _UNITS[match[2]]


Duration = Annotated[float, BeforeValidator(_seconds)]
ZERO_IS_NONE = BeforeValidator(lambda number: None if number == 0 else number)
"""As in OpenKE, 0 leaves the number to be chosen."""


class Section(BaseModel):
    """A group of settings. Unknown keys are refused."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    @classmethod
    def parse(cls, table: Mapping[str, Any], prefix: str = "") -> Self:
        """Validate `table`, or raise an InputError that names each bad key and its cure."""
        try:
            return cls.model_validate(table)
        except ValidationError as error:
            # A union reports each of its members, and the first says enough.
            problems: dict[str, str] = {}
            for problem in error.errors():
                key, message = _explain(cls, problem, prefix)
                problems.setdefault(key, message)
            raise InputError(" ".join(problems.values())) from None

    def changed(self) -> Table:
        """Return the settings that differ from their defaults, under dotted keys."""
        return flatten(self.model_dump(mode="json", exclude_defaults=True))


class Recorded(Section):
    """The whole settings of a run, as its folder records them."""

    may_change: ClassVar[set[str]] = set()
    """The keys that may differ on resuming. Every other setting is part of the run's identity."""

    def stored_format(self) -> int:
        """Return the oldest format of run folder that can hold this run."""
        return 1


def _explain(whole: type[BaseModel], problem: Any, prefix: str) -> tuple[str, str]:
    section = whole
    path = [prefix] if prefix else []
    for name in problem["loc"]:
        if isinstance(name, int):
            continue
        if name not in section.model_fields and problem["type"] != "extra_forbidden":
            break
        path.append(name)
        if field := section.model_fields.get(name):
            kinds = (field.annotation, *typing.get_args(field.annotation))
            section = next(
                (k for k in kinds if isinstance(k, type) and issubclass(k, BaseModel)), section
            )
    key = ".".join(path)
    value = problem["input"]
    match problem["type"]:
        case "extra_forbidden":
            hint = _elsewhere(whole, path[-1]) or suggest(path[-1], section.model_fields)
            return key, f"Unknown setting {key!r}. {hint}"
        case "tuple_type":
            return key, f"Bad value {value!r} for {key}: give a list, such as [{value!r}]."
        case "value_error":
            return key, str(problem["ctx"]["error"])
        case "missing":
            return key, f"The setting {key!r} is required."
    return key, f"Bad value {value!r} for {key}: {problem['msg'][0].lower()}{problem['msg'][1:]}."


def _elsewhere(whole: type[BaseModel], key: str) -> str:
    """Offer the section that does have this key, if any has."""
    for name, field in whole.model_fields.items():
        if key in getattr(field.annotation, "model_fields", ()):
            return f"Did you mean '{name}.{key}'?"
    return ""


def read_toml(path: Path) -> Table:
    """Read a configuration file."""
    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}. Put text values in quotes.") from None


def read_configuration(path: Path) -> Table:
    """Read a task's configuration, whose data and modules may be named relative to it."""
    table = read_toml(path)
    folder = str(path.parent.resolve())
    if folder not in sys.path:
        sys.path.append(folder)
    task = table.get("task")
    if isinstance(task, dict) and "data" in task:
        task["data"] = beside(path, task["data"])
    return table


def beside(configuration: Path, name: Any) -> Any:
    """Return the path of that name beside a configuration file if it exists, or else the name."""
    if not isinstance(name, str) or is_url(name):
        return name
    path = configuration.parent / name
    return str(path) if path.exists() else name


def parse_assignments(assignments: Iterable[str]) -> Table:
    """Turn `section.key=value` strings into a table. A value that is not TOML is text."""
    table: Table = {}
    for assignment in assignments:
        key, equals, text = (piece.strip() for piece in assignment.partition("="))
        if not equals or not 0 < key.count(".") < _DEEPEST:
            raise InputError(
                f"Cannot read the setting {assignment[:200]!r}. Write it as section.key=value."
            )
        try:
            (value,) = tomllib.loads(f"value = {text}").values()
        except (ValueError, RecursionError):
            value = text
        table = merge(table, {key: value})
    return table


def merge(*tables: Mapping[str, Any] | None) -> Table:
    """Merge nested tables, the later winning. Keys may be dotted, and None changes nothing."""
    merged: Table = {}
    for table in tables:
        for dotted, value in (table or {}).items():
            key, _, rest = str(dotted).partition(".")
            if rest:
                value = {rest: value}
            before = merged.get(key)
            if key in _BY_NAME and isinstance(value, Mapping):
                merged[key] = (before if isinstance(before, dict) else {}) | flatten(value)
            elif isinstance(value, Mapping):
                if isinstance(before, str | type):  # "adam" is short for {name = "adam"}
                    before = {"name": before}
                merged[key] = merge(before if isinstance(before, Mapping) else None, value)
            elif isinstance(value, str | type) and isinstance(before, dict):
                merged[key] = {**before, "name": value}
            elif value is not None:
                merged[key] = value
    return merged


def name_in(table: Mapping[str, Any], section: str) -> Any:
    """Return the name that a section gives, alone or as its key `name`, or else None."""
    return merge({section: table.get(section)}, {section: {}})[section].get("name")


def over_defaults(defaults: Mapping[str, Any], given: Mapping[str, Any]) -> Table:
    """Merge `given` over `defaults`. Naming another rule drops the default rule's options."""
    kept = dict(defaults)
    for key in ("optimizer", "schedule"):
        name = name_in(given, key)
        if name is not None and str(name).lower() != str(name_in(defaults, key)).lower():
            kept.pop(key, None)
    return merge(kept, given)


def flatten(table: Mapping[str, Any], prefix: str = "") -> Table:
    """Return a nested table's values under dotted keys."""
    flat: Table = {}
    for key, value in table.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat

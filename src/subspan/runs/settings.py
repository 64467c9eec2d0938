"""One way to configure: frozen, typed sections, read from TOML and overridden by `section.key=value`."""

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
from subspan.tables.text import read_text

Table = dict[str, Any]
PathLike = str | os.PathLike[str]
_DEEPEST = 20  # parts of a key
_UNITS = {"": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"(\d+(?:\.\d*)?|\.\d+) *([a-z]*)", value.strip().lower())
    if not match or match[2] not in _UNITS:
        raise InputError(f"Cannot read the duration {value!r}. Write it like 90s, 5m or 1.5h.")
    return float(match[1]) * _UNITS[match[2]]


Duration = Annotated[float, BeforeValidator(_seconds)]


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
    """The keys that may differ when the run is resumed. Every other setting is part of its identity."""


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
    if problem["type"] == "extra_forbidden":
        elsewhere = [
            name
            for name, f in whole.model_fields.items()
            if path[-1] in getattr(f.annotation, "model_fields", ())
        ]
        hint = (
            f"Did you mean '{elsewhere[0]}.{path[-1]}'?"
            if elsewhere
            else suggest(path[-1], section.model_fields)
        )
        return key, f"Unknown setting {key!r}. {hint}"
    if problem["type"] == "tuple_type":
        return key, f"Bad value {value!r} for {key}: give a list, such as [{value!r}]."
    if problem["type"] == "value_error":
        return key, str(problem["ctx"]["error"])
    if problem["type"] == "missing":
        return key, f"The setting {key!r} is required."
    return key, f"Bad value {value!r} for {key}: {problem['msg'][0].lower()}{problem['msg'][1:]}."


def read_toml(path: Path) -> Table:
    """Read a configuration file."""
    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}. Put text values in quotes.") from None


def read_configuration(path: Path) -> Table:
    """Read a configuration that names its task, whose data and modules may be named relative to it."""
    table = read_toml(path)
    if str(path.parent.resolve()) not in sys.path:
        sys.path.append(str(path.parent.resolve()))
    if isinstance(task := table.get("task"), dict) and "data" in task:
        task["data"] = beside(path, task["data"])
    return table


def beside(configuration: Path, name: Any) -> Any:
    """Return the path of that name beside a configuration file if there is one, and otherwise the name."""
    return (
        str(configuration.parent / name)
        if isinstance(name, str) and (configuration.parent / name).exists()
        else name
    )


def parse_assignments(assignments: Iterable[str]) -> Table:
    """Turn `section.key=value` strings into a table. A value is TOML if it can be, and otherwise text."""
    table: Table = {}
    for assignment in assignments:
        key, equals, text = (piece.strip() for piece in assignment.partition("="))
        if not equals or not 0 < key.count(".") < _DEEPEST:
            raise InputError(
                f"Cannot read --set {assignment[:200]!r}. Write it as section.key=value."
            )
        try:
            (value,) = tomllib.loads(f"value = {text}").values()
        except (ValueError, RecursionError):
            value = text
        table = merge(table, {key: value})
    return table


def merge(*tables: Mapping[str, Any] | None) -> Table:
    """Merge nested tables, the later winning. A key may be dotted, and None leaves a key as it was."""
    merged: Table = {}
    for table in tables:
        for dotted, value in (table or {}).items():
            key, _, rest = str(dotted).partition(".")
            if rest:
                value = {rest: value}
            if isinstance(value, Mapping):
                before = merged.get(key)
                if isinstance(
                    before, str | type
                ):  # `optimizer = "adam"` is short for a table with that name
                    before = {"name": before}
                merged[key] = merge(before if isinstance(before, Mapping) else None, value)
            elif isinstance(value, str | type) and isinstance(merged.get(key), dict):
                merged[key] = {**merged[key], "name": value}
            elif value is not None:
                merged[key] = value
    return merged


def over_defaults(defaults: Mapping[str, Any], given: Mapping[str, Any]) -> Table:
    """Merge `given` over `defaults`. A section that names another rule does not inherit the default rule's options."""
    kept = dict(defaults)
    for key in ("optimizer", "schedule"):
        name = merge({key: given.get(key)}, {key: {}})[key].get("name")
        if name is not None and str(name).lower() != str(defaults.get(key, {}).get("name")).lower():
            kept.pop(key, None)
    return merge(kept, given)


def flatten(table: Mapping[str, Any], prefix: str = "") -> Table:
    """Return a nested table's values under dotted keys."""
    flat: Table = {}
    for key, value in table.items():
        flat.update(
            flatten(value, f"{prefix}{key}.")
            if isinstance(value, Mapping)
            else {prefix + key: value}
        )
    return flat

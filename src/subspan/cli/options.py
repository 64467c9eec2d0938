"""Flags that several commands have in common."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from subspan.runtime.errors import InputError

Out = Annotated[Path, Option(metavar="RUN", help="The run folder to write, or to resume.")]
Epochs = Annotated[int | None, Option(help="Passes over the data, at most.")]
Seed = Annotated[int | None, Option(help="Decides every random draw. Default: 0.")]
Threads = Annotated[int | None, Option(help="CPU threads for each worker. Default: all cores.")]
Device = Annotated[str | None, Option(help="cpu (default), cuda, cuda:N or mps.")]
Workers = Annotated[
    int | None, Option(metavar="N", help="Processes that split the work. Default: 1.")
]
Spark = Annotated[
    str | None, Option(metavar="MASTER", help="Run the workers on this Spark master's executors.")
]
Budget = Annotated[
    str | None, Option(metavar="TIME", help="Stop after this long, such as 60s or 5m.")
]
Set = Annotated[
    list[str] | None,
    Option("--set", metavar="SECTION.KEY=VALUE", help="Change a setting. Repeatable."),
]
Force = Annotated[bool, Option("--force", help="Start over, replacing the run in the folder.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
Replace = Annotated[
    bool, Option("--force", help="Replace a file that is not an earlier output of this kind.")
]
Ontology = Annotated[
    list[Path] | None, Option(metavar="FILE", help="A class hierarchy. Repeatable.")
]
BothNegatives = Annotated[
    tuple[Path, Path] | None,
    Option(metavar="VALID TEST", help="False facts. By default typed corruptions."),
]
Header = Annotated[
    bool | None, Option(help="Whether the first row is a header. By default guessed.")
]
Separator = Annotated[
    str | None, Option(metavar="CHAR", help="What separates cells. By default guessed.")
]
Equivalent = Annotated[Path | None, Option(metavar="FILE", help="Pairs of equivalent classes.")]


def training(
    *,
    epochs: Epochs = None,
    seed: Seed = None,
    threads: Threads = None,
    device: Device = None,
    workers: Workers = None,
    spark: Spark = None,
    budget: Budget = None,
    assignments: Set = None,
    force: Force = False,
) -> None:
    """Declare the flags that `subspan.train` takes."""


def by_column(assignments: list[str] | None, flag: str, example: str) -> dict[str, str]:
    """Read the values of a flag that says something of a column."""
    found = {}
    for assignment in assignments or ():
        column, equals, value = assignment.rpartition("=")
        if assignment and not equals:
            raise InputError(
                f"Cannot read --{flag} {assignment!r}. "
                f"Write it as COLUMN={flag.upper()}, such as {example}."
            )
        found[column] = value.strip().lower()
    return found


def taking(
    *declarations: Callable[..., None],
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command the declared flags in its `**flags`, ready to be passed to the library."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def call(**flags: Any) -> None:
            if "assignments" in flags:
                from subspan.runs.settings import parse_assignments

                flags["settings"] = parse_assignments(flags.pop("assignments") or ())
            command(**{name: None if value == [] else value for name, value in flags.items()})

        *parameters, _ = inspect.signature(command).parameters.values()
        for declaration in declarations:
            parameters += inspect.signature(declaration).parameters.values()
            call.__annotations__ = call.__annotations__ | declaration.__annotations__
        call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return call

    return decorate

"""Flags that several commands have in common."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

Out = Annotated[Path, Option(metavar="RUN", help="The run folder to write, or to resume.")]
Run = Annotated[Path, Argument(metavar="RUN", help="A folder that training wrote.")]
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
Config = Annotated[Path | None, Option(metavar="FILE", help="Settings in TOML. Flags win over it.")]
Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="A file of facts, - for standard input, a folder of splits or a benchmark's name.",
    ),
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


def reading(
    *,
    columns: Annotated[
        str | None, Option(metavar="H,R,T", help="The columns to read, by name or from 1.")
    ] = None,
    header: Header = None,
    separator: Separator = None,
    skip_bad_rows: Annotated[
        bool, Option("--skip-bad-rows", help="Count incomplete rows, and go on.")
    ] = False,
    keep_literals: Annotated[
        bool, Option("--keep-literals", help="Make entities of RDF's literals.")
    ] = False,
) -> None:
    """Declare the flags of every command that reads a graph."""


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
    """Declare the flags of every command that trains."""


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
            command(**flags)

        *parameters, _ = inspect.signature(command).parameters.values()
        for declaration in declarations:
            parameters += inspect.signature(declaration).parameters.values()
            call.__annotations__ = call.__annotations__ | declaration.__annotations__
        call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return call

    return decorate

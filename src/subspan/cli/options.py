"""Flags that several commands share."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Out = Annotated[Path, Option(metavar="RUN", help="The run folder to write, or to resume.")]
Run = Annotated[Path, Argument(metavar="RUN", help="A folder that training wrote.")]
Epochs = Annotated[int | None, Option(help="Passes over the data, at most.")]
Seed = Annotated[int | None, Option(help="Decides every random draw. Default: 0.")]
Threads = Annotated[int | None, Option(help="CPU threads. Default: all cores.")]
Device = Annotated[str | None, Option(help="cpu (default), cuda, cuda:N or mps.")]
Budget = Annotated[str | None, Option(metavar="TIME", help="Stop after this long, such as 60s or 5m.")]
Set = Annotated[list[str] | None, Option("--set", metavar="SECTION.KEY=VALUE", help="Change a setting. Repeatable.")]
Force = Annotated[bool, Option("--force", help="Start over, replacing the run in the folder.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
Config = Annotated[Path | None, Option(metavar="FILE", help="Settings in TOML. Flags win over it.")]
Data = Annotated[
    str,
    Argument(metavar="DATA", help="A file of facts, - for standard input, a folder of splits or a benchmark's name."),
]
Ontology = Annotated[list[Path] | None, Option(metavar="FILE", help="A class hierarchy. Repeatable.")]
Equivalent = Annotated[Path | None, Option(metavar="FILE", help="Pairs of equivalent classes.")]


def _reading(
    *,
    columns: Annotated[str | None, Option(metavar="H,R,T", help="The columns to read, by name or from 1.")] = None,
    header: Annotated[bool | None, Option(help="Whether the first row is a header. By default guessed.")] = None,
    separator: Annotated[str | None, Option(metavar="CHAR", help="What separates cells. By default guessed.")] = None,
    skip_bad_rows: Annotated[bool, Option("--skip-bad-rows", help="Count incomplete rows, and go on.")] = False,
    keep_literals: Annotated[bool, Option("--keep-literals", help="Make entities of RDF's literals.")] = False,
) -> None:
    """Declare the flags of every command that reads a graph."""


def with_reading(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command those flags, in place of its last parameter, `**reading`."""
    *own, _ = inspect.signature(command).parameters.values()
    command.__signature__ = inspect.Signature([*own, *inspect.signature(_reading).parameters.values()])  # type: ignore[attr-defined]
    command.__annotations__ |= _reading.__annotations__
    return command

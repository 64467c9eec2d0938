"""Flags that several commands share."""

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

"""The `subspan kg` commands with which a curator reviews facts."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import subspan
from subspan.cli import options
from subspan.cli.answers import Output, Save, show_answers

if TYPE_CHECKING:
    import polars as pl

    from subspan.runtime.progress import OnProgress


def serve(
    run: options.Run,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Where to listen. Any but loopback needs a token.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(help="0 takes a free one.")] = 8000,
    token: Annotated[
        str | None, Option(metavar="SECRET", help="Requests must carry it. Default: SUBSPAN_TOKEN.")
    ] = None,
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="Another name of this server. Repeatable.")
    ] = None,
    read_only: Annotated[bool, Option("--read-only", help="Allow no decisions.")] = False,
    threads: options.Threads = None,
) -> None:
    """Serve answers over HTTP, and a page on which to accept or reject them."""
    from subspan.cli import output

    with output.working(with_meter=False):
        subspan.kg.serve(
            run,
            host=host,
            port=port,
            token=token,
            allow_host=allow_host or (),
            read_only=read_only,
            threads=threads,
        )


def decide(
    run: options.Run,
    accept: Annotated[Path | None, Option(metavar="FILE", help="Facts that are true.")] = None,
    reject: Annotated[Path | None, Option(metavar="FILE", help="Facts that are false.")] = None,
    undo: Annotated[Path | None, Option(metavar="FILE", help="Take back their decisions.")] = None,
    out: Save = None,
    force: options.Replace = False,
    as_json: options.Json = False,
) -> None:
    """Record which facts are true and which false, and list all decisions so far."""

    def ask(_: "OnProgress") -> "pl.DataFrame":
        return subspan.kg.decide(run, accept=accept, reject=reject, undo=undo)

    if_empty = "Nothing is decided. Give --accept or --reject, or use `kg serve`."
    show_answers(ask, run, [accept, reject, undo], Output(out, force, as_json), if_empty=if_empty)

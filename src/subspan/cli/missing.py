"""The `subspan kg` commands that list missing facts, and say why."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import subspan
from subspan.cli import options
from subspan.cli.answers import Assume, Evidence, Output, Save, show_answers

if TYPE_CHECKING:
    import polars as pl

    from subspan.runtime.progress import OnProgress

Top = Annotated[int, Option(help="Facts to list.")]
Relations = Annotated[
    list[str] | None, Option(metavar="NAME", help="List only this relation's. Repeatable.")
]
_NOTHING = "No missing fact was found."


@options.taking(options.reading, options.describing)
def complete(
    data: options.Data,
    out: Save = None,
    run: Annotated[
        Path | None, Option("--run", metavar="RUN", help="Keep the model here, to ask it more.")
    ] = None,
    top: Top = 100,
    relation: Relations = None,
    preset: Annotated[str | None, Option(help="fast (default) or best.")] = None,
    text_model: options.TextModel = None,
    seed: options.Seed = None,
    threads: options.Threads = None,
    assignments: options.Set = None,
    force: Annotated[
        bool, Option("--force", help="Start over, replacing the run, and whatever --out holds.")
    ] = False,
    as_json: options.Json = False,
    **reading: Any,
) -> None:
    """List a graph's likeliest missing facts, with probabilities and reasons. Start here."""
    from subspan.kg.io.sources import files_of

    settings = reading.pop("settings")

    def ask(on_progress: "OnProgress") -> "pl.DataFrame":
        return subspan.kg.complete(
            data,
            run=run,
            top=top,
            relation=relation,
            preset=preset,
            text_model=text_model,
            settings=settings,
            seed=seed,
            threads=threads,
            force=force,
            on_progress=on_progress,
            **reading,
        )

    inputs = files_of([*data, *(reading["false"] or ()), *options.side_files(reading)])
    show_answers(ask, run, inputs, Output(out, force, as_json), if_empty=_NOTHING)


@options.taking(options.describing)
def suggest(
    run: options.Run,
    top: Top = 100,
    head: Annotated[
        str | None, Option(metavar="NAME", help="List what is missing about this entity.")
    ] = None,
    tail: Annotated[
        str | None, Option(metavar="NAME", help="List the missing facts that point to it.")
    ] = None,
    assume: Assume = None,
    relation: Relations = None,
    min_probability: Annotated[
        float, Option(metavar="P", help="List only facts at least this likely.")
    ] = 0,
    max_queries: Annotated[
        int | None, Option(metavar="N", help="Queries to search; 0 is all. Default: about 45,000.")
    ] = None,
    evidence: Evidence = "all",
    out: Save = None,
    force: options.Replace = False,
    threads: options.Threads = None,
    as_json: options.Json = False,
    **side_files: Any,
) -> None:
    """List the likeliest missing facts of a run's whole graph."""

    def ask(on_progress: "OnProgress") -> "pl.DataFrame":
        return subspan.kg.suggest(
            run,
            top=top,
            head=head,
            tail=tail,
            assume=assume,
            relation=relation,
            min_probability=min_probability,
            max_queries=max_queries,
            evidence=evidence,
            threads=threads,
            on_progress=on_progress,
            **side_files,
        )

    too_high = f"No missing fact has a probability of {min_probability:g}. Lower --min-probability."
    if_empty = too_high if min_probability else _NOTHING
    inputs = [assume, *options.side_files(side_files)]
    show_answers(ask, run, inputs, Output(out, force, as_json), if_empty=if_empty)


@options.taking(options.describing)
def explain(
    run: options.Run,
    head: Annotated[str, Option(metavar="NAME", help="The fact's head.")],
    relation: Annotated[str, Option(metavar="NAME", help="Its relation.")],
    tail: Annotated[str, Option(metavar="NAME", help="Its tail.")],
    evidence: Evidence = "all",
    assume: Assume = None,
    as_json: options.Json = False,
    **side_files: Any,
) -> None:
    """Say how likely one fact is, what speaks for it, and what against."""
    from subspan.cli import output, reports

    with output.working():
        found = subspan.kg.explain(
            run,
            head=head,
            relation=relation,
            tail=tail,
            evidence=evidence,
            assume=assume,
            **side_files,
        )
    if as_json:
        output.show_json(found)
    else:
        reports.show_explanation(found)


def rules(
    run: options.Run,
    relation: Relations = None,
    top: Annotated[int, Option(help="Rules to list. 0 lists all.")] = 20,
    out: Save = None,
    force: options.Replace = False,
    as_json: options.Json = False,
) -> None:
    """List the rules that a blend has found, the most confident first."""

    def ask(_: "OnProgress") -> "pl.DataFrame":
        return subspan.kg.rules(run, relation=relation, top=top)

    show_answers(
        ask,
        run,
        [],
        Output(out, force, as_json, are_facts=False),
        ["relation"],
        "No rule was found.",
    )

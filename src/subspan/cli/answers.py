"""The `subspan kg` commands that ask a trained model."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Argument, Option

import subspan
from subspan.cli import options

if TYPE_CHECKING:
    import polars as pl

    from subspan.runtime.progress import OnProgress

Negatives = Annotated[Path | None, Option(metavar="FILE", help="False facts to calibrate against.")]
BaseRate = Annotated[
    float | None,
    Option(metavar="SHARE", help="The share of such facts that you expect to be true."),
]
Evidence = Annotated[str, Option(metavar="all|train", help="The facts that a blend draws on.")]
Save = Annotated[
    Path | None,
    Option("--out", metavar="FILE", help="Save as .csv, .tsv, .parquet, .json(l), .nt or .ttl."),
]


Type = Annotated[
    list[str] | None, Option("--type", metavar="T", help="Only answers of this declared type.")
]
Candidates = Annotated[
    Path | None, Option(metavar="FILE", help="Only these answers, one to a line.")
]
Assume = Annotated[
    Path | None, Option(metavar="FILE", help="Answer as if these facts held. Names may be new.")
]


@options.taking(options.reading, options.describing)
def evaluate(
    run: options.Run,
    test: Annotated[
        Path | None, Option(metavar="FILE", help="Test these facts in place of the run's own.")
    ] = None,
    graph: Annotated[
        list[str] | None,
        Option(metavar="DATA", help="Test a run of rules on another graph, with no fitting."),
    ] = None,
    kind: Type = None,
    candidates: Candidates = None,
    relation: Annotated[
        str | None, Option(metavar="NAME", help="Test only this relation's facts.")
    ] = None,
    side: Annotated[
        str, Option(metavar="head|tail|both", help="The end of each fact to rank.")
    ] = "both",
    ontology: options.Ontology = None,
    equivalent: options.Equivalent = None,
    negatives: options.BothNegatives = None,
    by_relation: Annotated[
        bool, Option("--by-relation", help="Also print a row for each relation.")
    ] = False,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the ROC, as .png, .svg or .pdf.")
    ] = None,
    force: options.Replace = False,
    threads: options.Threads = None,
    device: options.Device = None,
    workers: options.Workers = None,
    spark: options.Spark = None,
    as_json: options.Json = False,
    **reading: Any,
) -> None:
    """Rank and classify the test facts. The same command resumes it."""
    from subspan.cli import output, reports

    with output.working() as on_progress:
        report = subspan.kg.evaluate(
            run,
            test=test,
            graph=graph,
            type=kind,
            candidates=candidates,
            relation=relation,
            side=side,
            ontology=ontology,
            equivalent=equivalent,
            negatives=negatives,
            plot=plot,
            force=force,
            workers=workers,
            spark=spark,
            threads=threads,
            device=device,
            on_progress=on_progress,
            **reading,
        )
    if as_json:
        output.show_json(report)
    else:
        reports.show_evaluation(report, side, by_relation)


@options.taking(options.describing)
def predict(
    run: options.Run,
    head: Annotated[str | None, Option(metavar="NAME", help="The facts' head.")] = None,
    relation: Annotated[
        str | None, Option(metavar="NAME", help="Their relation. It may be given alone.")
    ] = None,
    tail: Annotated[str | None, Option(metavar="NAME", help="Their tail.")] = None,
    queries: Annotated[
        Path | None, Option(metavar="FILE", help="Triples with ? in one place.")
    ] = None,
    top: Annotated[int, Option(help="Answers for each query. 0 lists all.")] = 10,
    keep_known: Annotated[
        bool, Option("--keep-known", help="Also list facts that the graph has.")
    ] = False,
    any_type: Annotated[
        bool, Option("--any-type", help="Also list entities never seen in that place.")
    ] = False,
    kind: Type = None,
    candidates: Candidates = None,
    assume: Assume = None,
    negatives: Negatives = None,
    base_rate: BaseRate = None,
    explain: Annotated[bool, Option("--explain", help="Give a reason for each answer.")] = False,
    evidence: Evidence = "all",
    out: Save = None,
    force: options.Replace = False,
    threads: options.Threads = None,
    device: options.Device = None,
    as_json: options.Json = False,
    **side_files: Any,
) -> None:
    """List the likeliest missing facts, given two of their parts or their relation."""

    def ask(on_progress: "OnProgress") -> "pl.DataFrame":
        return subspan.kg.predict(
            run,
            head=head,
            relation=relation,
            tail=tail,
            queries=queries,
            top=top,
            keep_known=keep_known,
            any_type=any_type,
            type=kind,
            candidates=candidates,
            assume=assume,
            explain=explain,
            evidence=evidence,
            negatives=negatives,
            base_rate=base_rate,
            threads=threads,
            device=device,
            on_progress=on_progress,
            **side_files,
        )

    inputs = [queries, negatives, candidates, assume, *options.side_files(side_files)]
    hidden = ["query"] * (queries is None) + ["known"] * (not keep_known)
    if_empty = "No candidate both fits the types and is new. Try --any-type or --keep-known."
    if kind or candidates:
        if_empty = "None of those candidates is a new answer. Try --keep-known."
    show_answers(ask, run, inputs, Output(out, force, as_json), hidden, if_empty)


@options.taking(options.describing)
def score(
    run: options.Run,
    file: Annotated[Path, Argument(metavar="FILE", help="The triples to judge.")],
    assume: Assume = None,
    negatives: Negatives = None,
    base_rate: BaseRate = None,
    evidence: Evidence = "all",
    out: Save = None,
    force: options.Replace = False,
    threads: options.Threads = None,
    device: options.Device = None,
    as_json: options.Json = False,
    **side_files: Any,
) -> None:
    """Give a probability and a verdict for each triple in a file."""

    def ask(on_progress: "OnProgress") -> "pl.DataFrame":
        return subspan.kg.score(
            run,
            file,
            assume=assume,
            evidence=evidence,
            negatives=negatives,
            base_rate=base_rate,
            threads=threads,
            device=device,
            on_progress=on_progress,
            **side_files,
        )

    inputs = [file, negatives, assume, *options.side_files(side_files)]
    show_answers(ask, run, inputs, Output(out, force, as_json, scored=file))


def audit(
    run: options.Run,
    top: Annotated[int, Option(help="Facts to list. 0 lists all.")] = 100,
    folds: Annotated[
        int, Option(help="Models to train. Each judges the facts that it did without.")
    ] = 5,
    negatives: Negatives = None,
    base_rate: BaseRate = None,
    out: Save = None,
    force: options.Replace = False,
    assignments: options.Set = None,
    threads: options.Threads = None,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """List the graph's facts that are likeliest to be wrong. The same command resumes it."""
    from subspan.runs.settings import parse_assignments

    def ask(on_progress: "OnProgress") -> "pl.DataFrame":
        return subspan.kg.audit(
            run,
            top=top,
            folds=folds,
            negatives=negatives,
            base_rate=base_rate,
            settings=parse_assignments(assignments or ()),
            threads=threads,
            device=device,
            on_progress=on_progress,
        )

    show_answers(ask, run, [negatives], Output(out, force, as_json), hidden=["known"])


def export(
    run: options.Run,
    out: Annotated[
        str, Option(metavar="PATH", help="The file to write. Parquet and TSV add others beside it.")
    ],
    kind: Annotated[
        str | None,
        Option("--format", metavar="parquet|tsv|npz|json", help="By default the suffix of --out."),
    ] = None,
    force: options.Replace = False,
    as_json: options.Json = False,
) -> None:
    """Write names and vectors, with the recipe that a vector index needs."""
    from subspan.cli import output

    with output.working():
        recipe = subspan.kg.export(run, out, format=kind, force=force)
    if as_json:
        output.show_json(recipe)
    else:
        print(f"Wrote {', '.join(dict.fromkeys(recipe.pop('files').values()))}.")
        output.show_table(["Recipe", ""], [(key, str(value)) for key, value in recipe.items()])


class Output(NamedTuple):
    """Where a table of answers goes."""

    path: Path | None
    force: bool
    as_json: bool
    are_facts: bool = True
    scored: Path | None = None
    """The input whose other columns it carries."""


def show_answers(
    ask: Callable[["OnProgress"], "pl.DataFrame"],
    run: Path | None,
    inputs: Sequence[Path | None],
    out: Output,
    hidden: Sequence[str] = (),
    if_empty: str = "There is nothing to list.",
) -> None:
    """Print or save a table of answers, and then report any bad rows."""
    from subspan.cli import output
    from subspan.kg.io import save
    from subspan.kg.io.answers import with_labels_merged
    from subspan.runs.folder import RunFolder

    failure = None
    with output.working() as on_progress:
        if out.path:
            own = RunFolder(run).files() if run and RunFolder(run).exists() else ()
            save.prepare(out.path, [*inputs, *own], out.force, out.are_facts, out.scored)
        try:
            table = ask(on_progress)
        except subspan.kg.BadRows as error:
            table = error.answers
            failure = error
        written = save.save_answers(table, out.path) if out.path else 0
    if out.as_json:
        output.show_records(table)
    elif out.path:
        print(f"Wrote {written:,} row(s) to {out.path}.")
    elif table.height:
        shown = with_labels_merged(table.drop(hidden))
        output.show_table(shown.columns, shown.rows())
    else:
        print(if_empty)
    output.show_closing_notes(out.as_json)
    if failure:
        raise failure

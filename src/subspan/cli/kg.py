"""`subspan kg ...`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import subspan
from subspan.cli import options

app = Typer(help="Complete a knowledge graph.", no_args_is_help=True)


@app.command()
def train(
    data: Annotated[
        Path,
        Argument(
            metavar="DATA", help="A file of facts, a folder with train, valid and test files, or an OpenKE folder."
        ),
    ],
    out: options.Out,
    model: Annotated[
        str | None, Option(help="transe (default), transh, transr, transd, distmult, complex or rotate.")
    ] = None,
    preset: Annotated[str | None, Option(help="fast (default), best or openke.")] = None,
    config: Annotated[Path | None, Option(metavar="FILE", help="Settings in TOML. Flags win over it.")] = None,
    epochs: options.Epochs = None,
    seed: options.Seed = None,
    threads: options.Threads = None,
    device: options.Device = None,
    budget: options.Budget = None,
    assignments: options.Set = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Train a model of a graph. The same command resumes it."""
    from subspan.cli import output
    from subspan.settings import parse_assignments

    with output.working() as on_progress:
        result = subspan.kg.train(
            data,
            out,
            model=model,
            preset=preset,
            config=config,
            settings=parse_assignments(assignments or ()),
            epochs=epochs,
            seed=seed,
            threads=threads,
            device=device,
            budget=budget,
            force=force,
            on_progress=on_progress,
        )
    output.show_result(result, out, as_json)


@app.command()
def evaluate(
    run: options.Run, threads: options.Threads = None, device: options.Device = None, as_json: options.Json = False
) -> None:
    """Rank the test facts, beside a frequency baseline."""
    from subspan.cli import output

    with output.working() as on_progress:
        report = subspan.kg.evaluate(run, threads=threads, device=device, on_progress=on_progress)
    if as_json:
        output.show_json(report)
        return
    rows = {f"{setting}, {side}": m for setting, sides in report["ranking"].items() for side, m in sides.items()}
    if report["seen_entities"] != rows["filtered, both"]:
        rows["filtered, both, entities seen in training"] = report["seen_entities"]
    output.show_metrics(rows | {"filtered, both, frequency baseline": report["baseline"]})
    print(f"Ranked in {report['rank_seconds']:.2f} s. Types come from {report['types_from']}.")


@app.command()
def predict(
    run: options.Run,
    head: Annotated[str | None, Option(metavar="NAME", help="Ask for this entity's tails.")] = None,
    relation: Annotated[str | None, Option(metavar="NAME", help="The relation to complete.")] = None,
    tail: Annotated[str | None, Option(metavar="NAME", help="Ask for this entity's heads.")] = None,
    queries: Annotated[Path | None, Option(metavar="FILE", help="Triples with ? as head or tail.")] = None,
    top: Annotated[int, Option(help="Answers for each query. 0 lists all.")] = 10,
    keep_known: Annotated[bool, Option("--keep-known", help="Also list facts that the graph has.")] = False,
    any_type: Annotated[bool, Option("--any-type", help="Also list entities never seen in that place.")] = False,
    threads: options.Threads = None,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """List the likeliest missing facts."""
    from subspan.cli import output

    with output.working():
        answers = subspan.kg.predict(
            run,
            head=head,
            relation=relation,
            tail=tail,
            queries=queries,
            top=top,
            keep_known=keep_known,
            any_type=any_type,
            threads=threads,
            device=device,
        )
    if as_json:
        output.show_records(answers)
    elif answers.height:
        hidden = [*["query"] * (queries is None), *["known"] * (not keep_known)]
        output.show_table(answers.drop(hidden).columns, answers.drop(hidden).rows())
    else:
        print("No candidate is left: all that fit the relation are known. Try --keep-known or --any-type.")

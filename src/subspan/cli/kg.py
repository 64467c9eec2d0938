"""`subspan kg ...`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import subspan
from subspan.cli import answers, graphs, missing, options, review

app = Typer(help="Complete a knowledge graph.", no_args_is_help=True)


@options.taking(options.training, options.reading, options.describing)
def train(
    data: options.Data,
    out: options.Out,
    model: Annotated[
        str | None,
        Option(
            help="transe (default), transh, transr, transd, distmult, complex, rotate, "
            "auto to choose among those, rules, or blend for the best answers."
        ),
    ] = None,
    preset: Annotated[str | None, Option(help="fast (default), best or openke.")] = None,
    text_model: options.TextModel = None,
    partitions: Annotated[
        int | None,
        Option(help="Keep the graph on disk, and hold 3 of this many parts of its vectors."),
    ] = None,
    memory: Annotated[
        str | None, Option(metavar="2GB", help="Memory for each worker. It chooses --partitions.")
    ] = None,
    config: options.Config = None,
    as_json: options.Json = False,
    **flags: Any,
) -> None:
    """Train a model of a graph. The same command resumes it."""
    from subspan.cli import output

    with output.working() as on_progress:
        result = subspan.kg.train(
            data,
            out,
            model=model,
            preset=preset,
            text_model=text_model,
            partitions=partitions,
            memory=memory,
            config=config,
            on_progress=on_progress,
            **flags,
        )
    output.show_result(result, out, as_json)
    if not (as_json or model or config):
        print("For better answers, with reasons, try `subspan kg complete` or --model blend.")


@options.taking(options.training, options.reading, options.describing)
def update(
    run: options.Run,
    out: options.Out,
    new: Annotated[
        list[str] | None,
        Argument(metavar="NEW...", help="New facts: any DATA, or a batch's folder."),
    ] = None,
    retract: Annotated[
        Path | None, Option(metavar="FILE", help="Facts that no longer hold.")
    ] = None,
    config: options.Config = None,
    as_json: options.Json = False,
    **flags: Any,
) -> None:
    """Take in new facts and retractions, without starting over. The same command resumes it."""
    from subspan.cli import output, reports

    with output.working() as on_progress:
        result = subspan.kg.update(
            run,
            new or None,
            out=out,
            retract=retract,
            config=config,
            on_progress=on_progress,
            **flags,
        )
    output.show_result(result, out, as_json)
    if not as_json:
        reports.show_update(result)


for command in (
    missing.complete,
    train,
    update,
    missing.suggest,
    review.serve,
    review.decide,
    missing.explain,
    missing.rules,
    answers.evaluate,
    answers.predict,
    answers.score,
    answers.audit,
    answers.export,
    graphs.inspect,
    graphs.split,
):
    app.command()(command)

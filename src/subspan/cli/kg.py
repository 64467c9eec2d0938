"""`subspan kg ...`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import subspan
from subspan.cli import answers, options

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


for command in (answers.evaluate, answers.predict, answers.score, answers.audit, answers.export):
    app.command()(command)

"""The `subspan` command: parse, call, print. Only this package prints or exits."""

import gc
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import subspan
from subspan.cli import experiments, kg, options, stream
from subspan.cli.spelling import as_flags
from subspan.cli.stdout import reserved_stdout
from subspan.runtime.errors import InputError, RunError, is_broken_pipe, is_out_of_memory, printable
from subspan.runtime.urls import without_passwords


class _Commands(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        """Refuse a flag that takes one value and is given twice. The parser would keep the last."""
        name, command, rest = super().resolve_command(ctx, args)
        if command and not isinstance(command, TyperGroup):
            own = command.context_class(command, ctx, name, resilient_parsing=True)
            given: list[Any] = command.make_parser(own).parse_args(list(rest))[2]
            for flag, count in Counter(given).items():
                if count > 1 and not (flag.multiple or flag.is_flag):
                    raise InputError(
                        f"{flag.opts[0]} takes one value, but is given {count} times. Keep one."
                    )
        return name, command, rest

    def invoke(self, ctx: Any) -> Any:
        """Hide passwords in the parser's errors, which repeat the argument that is wrong."""
        try:
            return super().invoke(ctx)
        except Exception as error:
            if message := vars(error).get("message"):
                vars(error)["message"] = without_passwords(str(message))
            raise


app = typer.Typer(
    cls=_Commands,
    help="Knowledge-graph completion in seconds, on a training engine for any PyTorch model.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.add_typer(kg.app, name="kg", cls=_Commands)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"subspan {subspan.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


@app.command()
@options.taking(options.training)
def train(
    config: Annotated[
        Path, typer.Argument(metavar="CONFIG.toml", help="Names the task and says how to train it.")
    ],
    out: options.Out,
    as_json: options.Json = False,
    **flags: Any,
) -> None:
    """Train a built-in task or your own model. The same command resumes it."""
    from subspan.cli import output

    with output.working() as on_progress:
        result = subspan.train(config, out, on_progress=on_progress, **flags)
    output.show_result(result, out, as_json)


app.command()(experiments.sweep)
app.command()(experiments.report)
app.command()(stream.stream)


def run() -> None:
    """Be the `subspan` program."""
    # Importing and compiling make millions of objects that last to the end. At Python's usual pace
    # the collector spends seconds on them, and another second as the process exits.
    gc.set_threshold(200_000)
    try:
        main()
    finally:
        gc.freeze()


def main() -> None:
    """Run the command, and turn each kind of failure into one message and its exit code."""
    # For import paths in configurations. It goes last, so that it shadows nothing.
    sys.path.append(str(Path.cwd()))
    try:
        with reserved_stdout():
            app(prog_name="subspan")
    except (InputError, RunError, OSError) as error:
        if is_broken_pipe(error):  # the reader has seen enough, as `head` does
            sys.exit(1)
        lines = as_flags(without_passwords(str(error))).split("\n")
        print("Error:", "\n".join(map(printable, lines)), file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        print(
            "Error: out of memory. Lower train.batch_size, the model's size or --workers.",
            file=sys.stderr,
        )
        sys.exit(1)

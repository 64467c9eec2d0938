"""Derive a command's flags from the options that its function in `subspan.kg` declares."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import subspan
from subspan.cli.options import by_column
from subspan.cli.spelling import as_flags, flag_of
from subspan.kg.options import REQUIRED, Option, options_of
from subspan.runtime.progress import OnProgress

Command = Callable[..., None]
# For each annotation, the type that the command line parses, and how the help shows a value.
_TYPES: dict[str, tuple[Any, str | None]] = {
    "bool": (bool, None),
    "int": (int, "N"),
    "float": (float, "NUMBER"),
    "RunLike": (Path, "RUN"),
    "PathLike": (str, "PATH"),
    "Triples": (Path, "FILE"),
    "Tables": (list[str], "FILE"),
    "tuple[Triples, Triples]": (tuple[Path, Path], "VALID TEST"),
    "Sequence[str]": (list[str], "NAME"),
    "str | Sequence[str]": (list[str], "NAME"),
    "Mapping[str, Any]": (list[str], "SECTION.KEY=VALUE"),
    "Mapping[str, str]": (list[str], "COLUMN=ROLE"),
}


class Call:
    """A verb, with the arguments that the user gave."""

    def __init__(self, verb: str, flags: dict[str, Any]) -> None:
        self._verb = verb
        self._options = options_of(verb)
        self.arguments = {name: _parsed(self._options[name], flags[name]) for name in flags}

    def __call__(self, on_progress: OnProgress) -> Any:
        callback = {"on_progress": on_progress} if "on_progress" in self._options else {}
        return getattr(subspan.kg, self._verb)(**self.arguments, **callback)

    def input_files(self) -> list[Path]:
        """Return the files that the call reads, which no output may replace."""
        from subspan.kg.io.sources import files_of
        from subspan.runs.folder import RunFolder
        from subspan.tables.formats import paths_among

        given = [value for name, value in self.arguments.items() if self._options[name].is_file]
        files = files_of(paths_among(given))
        run = RunFolder(Path(self.arguments["run"] or "")) if "run" in self.arguments else None
        return [*files, *run.files()] if run and run.exists() else files


def derived(verb: str, show: Command) -> Command:
    """Return a command that has a verb's options and the flags of `show`, which it calls.

    `show` takes the `Call`, and then its own flags. If the verb has one of those too, both get it.
    """
    _, *own = inspect.signature(show).parameters.values()
    options = [option for option in options_of(verb).values() if not option.name.startswith("on_")]
    parameters = {option.name: _parameter(option) for option in options}
    parameters |= {each.name: each.replace(kind=each.KEYWORD_ONLY) for each in own}

    def command(**flags: Any) -> None:
        call = Call(verb, {option.name: flags[option.name] for option in options})
        show(call, **{each.name: flags[each.name] for each in own})

    command.__doc__ = show.__doc__
    command.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
    command.__annotations__ = {name: each.annotation for name, each in parameters.items()}
    return command


def _parameter(option: Option) -> inspect.Parameter:
    kind, metavar = _TYPES.get(option.type, (str, "TEXT"))
    if option.type.startswith("Literal["):
        metavar = "|".join(option.type.split("'")[1::2])
    text = as_flags(option.help.partition(" In Python, ")[0])
    flag = flag_of(option.name)
    info: Any
    if option.is_positional and option.name != "out":
        name = "FILE" if option.type == "Triples" else option.name.upper()
        info = typer.Argument(metavar=f"{name}..." if kind == list[str] else name, help=text)
    elif kind is bool and option.default in (None, True):
        info = typer.Option(f"{flag}/--no-{flag[2:]}", help=text)
    else:
        repeats = " Repeatable." if kind == list[str] else ""
        info = typer.Option(flag, metavar=metavar, help=text + repeats)
    default = inspect.Parameter.empty if option.default is REQUIRED else option.default
    if default in (None, ()):
        kind, default = kind | None, None
    keyword = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(
        option.name, keyword, default=default, annotation=Annotated[kind, info]
    )


def _parsed(option: Option, value: Any) -> Any:
    """Return a flag's value as the verb takes it."""
    if value is None or value == []:
        return option.default
    if option.name == "settings":
        from subspan.runs.settings import parse_assignments

        return parse_assignments(value)
    if option.name == "roles":
        return by_column(value, "role", "status=qualifier")
    if option.type == "str | Sequence[str]" and len(value) == 1:
        return value[0]
    return value

"""The options of each verb, from which its command and its route are derived.

A verb's signature and the `Args` of its docstring are the only declaration of its options. They are
read from the source and not imported, so that `--help` does not wait for Polars, Numba and torch.
The help of a flag is its entry in `Args`, up to any sentence that begins with "In Python, ".
"""

import ast
import functools
import re
from pathlib import Path
from typing import Any, NamedTuple

_PACKAGE = Path(__file__).parent
_READING = _PACKAGE / "io" / "options.py"
REQUIRED = ...


class Option(NamedTuple):
    """One parameter of a verb."""

    name: str
    type: str
    """Its annotation as written, without `| None`."""
    default: Any
    help: str
    is_positional: bool = False

    @property
    def is_file(self) -> bool:
        """Whether its value may name a file."""
        return re.search("Triples|Tables|PathLike|RunLike", self.type) is not None


@functools.cache
def options_of(verb: str) -> dict[str, Option]:
    """Return the parameters of a function of `subspan.kg`, with those that its `**` stands for."""
    stub = _parsed(_PACKAGE / "__init__.pyi").body
    imports = (line for line in stub if isinstance(line, ast.ImportFrom))
    module = next(line.module for line in imports if line.names[0].name == verb)
    function = _definition(_PACKAGE.joinpath(*str(module).split(".")).with_suffix(".py"), verb)
    assert isinstance(function, ast.FunctionDef)
    helps = _helps(function)
    arguments = function.args
    required = [None] * (len(arguments.args) - len(arguments.defaults))
    defaults = [*required, *arguments.defaults, *arguments.kw_defaults]
    options = []
    for argument, default in zip(arguments.args + arguments.kwonlyargs, defaults, strict=True):
        value = ast.literal_eval(default) if default else REQUIRED
        kind = _type_of(argument.annotation)
        options.append(
            Option(argument.arg, kind, value, helps[argument.arg], argument in arguments.args)
        )
    if arguments.kwarg:
        options += _keys_of(_type_of(arguments.kwarg.annotation).removeprefix("Unpack[")[:-1])
    return {option.name: option for option in options}


def _keys_of(typed_dict: str) -> list[Option]:
    """Return the keys of a TypedDict of reading options, and then those of its base."""
    definition = _definition(_READING, typed_dict)
    assert isinstance(definition, ast.ClassDef)
    helps = _helps(definition)
    options = []
    for field in definition.body:
        if isinstance(field, ast.AnnAssign):
            name = ast.unparse(field.target)
            default = False if ast.unparse(field.annotation) == "bool" else None
            options.append(Option(name, _type_of(field.annotation), default, helps[name]))
    base = ast.unparse(definition.bases[0])
    return options if base == "TypedDict" else options + _keys_of(base)


def _helps(definition: ast.FunctionDef | ast.ClassDef) -> dict[str, str]:
    """Return the entries of a docstring's first section, and follow each "As for `verb`"."""
    section = re.split(r"\n(?:Args|Attributes):\n", ast.get_docstring(definition) or "")[1]
    lines = section.partition("\n\n")[0].replace("\n        ", " ").splitlines()
    helps = {}
    for line in lines:
        names, _, text = line.strip().partition(": ")
        other = re.fullmatch(r"As for `(\w+)`\.", text)
        for name in names.split(", "):
            if not name.startswith("**"):
                helps[name] = options_of(other[1])[name].help if other else text
    return helps


def _type_of(annotation: ast.expr | None) -> str:
    assert annotation
    return ast.unparse(annotation).removesuffix(" | None")


def _definition(path: Path, name: str) -> ast.stmt:
    return next(node for node in _parsed(path).body if getattr(node, "name", None) == name)


@functools.cache
def _parsed(path: Path) -> ast.Module:
    return ast.parse(path.read_bytes())

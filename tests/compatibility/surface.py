"""List everything that a user's program may rely on. Run this to add what is new to surface.json."""

import contextlib
import dataclasses
import inspect
import io
import json
import re
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import typer

import subspan
from subspan.cli import app, main
from subspan.engine.settings import RunSettings
from subspan.kg.blend.settings import BlendSettings
from subspan.kg.io.options import ReadOptions
from subspan.kg.members.embeddings.settings import GraphSettings, UpdateSettings
from subspan.kg.members.settings import RuleSettings
from subspan.stream.settings import StreamSettings
from subspan.tasks.images import ImageSettings
from subspan.tasks.regression import RegressionSettings

HERE = Path(__file__).parent
CALLS = [
    "train regression.toml --out model",
    "kg train facts.tsv --out graph --config graph.toml",
    "kg update graph more.tsv --retract gone.tsv --out update --config graph.toml",
    "kg evaluate graph --ontology classes.tsv",
    "kg predict graph --head n1 --relation plus1",
    "kg score graph gone.tsv",
    "kg audit graph --folds 2",
    "kg export graph --out vectors.npz",
    "kg train facts.tsv --out rules --model rules --set blend.folds=0",
    "kg evaluate rules",
    "kg suggest rules",
    "kg explain rules --head n1 --relation plus2 --tail n3",
    "kg rules rules",
    "kg inspect facts.tsv",
    "kg split facts.tsv --out split",
    "sweep grid.toml --out sweep --dry-run",
    "report model",
    "stream events.csv --out scores.csv --label y",
]
DATA = re.compile(r"(?<=relations\.)plus\d|(?<=by_relation\.)plus\d|(?<=categories\.)[1N]-[1N]")  # keys that are data


def of_function(name, function):
    """Describe each parameter by its place, if it has one, and its default."""
    for place, own in enumerate(inspect.signature(function).parameters.values()):
        where = "by name" if own.kind is own.KEYWORD_ONLY else own.kind.description if "VAR" in own.kind.name else place
        yield f"{name}({own.name})", f"{where}, " + ("required" if own.default is own.empty else repr(own.default))


def python():
    for module in (subspan, subspan.kg):
        for name in module.__all__:
            thing, name = getattr(module, name), f"{module.__name__}.{name}"
            yield name, "class" if inspect.isclass(thing) else "function" if callable(thing) else "value"
            if inspect.isfunction(thing):
                yield from of_function(name, thing)
            elif dataclasses.is_dataclass(thing) or hasattr(thing, "_fields"):
                yield from ((f"{name}.{field}", "field") for field in inspect.signature(thing).parameters)
            elif inspect.isclass(thing) and thing is not subspan.kg.TrainedModel:  # which is only ever passed on
                for key, member in vars(thing).items():
                    if inspect.isfunction(member) and (key == "__init__" or not key.startswith("_")):
                        yield from of_function(f"{name}.{key}", member)
                    elif isinstance(member, property) and not key.startswith("_"):
                        yield f"{name}.{key}", "property"
    yield from ((f"reading option {key}", "by name") for key in ReadOptions.__annotations__)


def flags(command=None, name="subspan"):
    command = command or typer.main.get_command(app)
    for place, parameter in enumerate(own for own in command.params if own.param_type_name == "argument"):
        yield f"{name} argument {place}", "required" if parameter.required else "optional"
    for option in (own for own in command.params if own.param_type_name == "option"):
        for flag in (*option.opts, *option.secondary_opts):
            yield f"{name} {flag}", "required" if option.required else "optional"
    for word, own in getattr(command, "commands", {}).items():
        yield from flags(own, f"{name} {word}")


def settings():
    sections = {name: type(field.default) for name, field in RunSettings.model_fields.items()}
    sections |= {"rules": RuleSettings, "blend": BlendSettings}
    sections |= {"graph": GraphSettings, "images": ImageSettings, "regression": RegressionSettings}
    for name, section in (sections | {"stream": StreamSettings, "update": UpdateSettings}).items():
        for key, field in section.model_fields.items():
            yield f"setting {name}.{key}", "required" if field.is_required() else json.dumps(field.default)


def keys_of(value, path=""):
    for key, item in value.items() if isinstance(value, dict) else ():
        yield path + key
        yield from keys_of(item, f"{path}{key}.")
    for item in value if isinstance(value, list) else ():
        yield from keys_of(item, path)


def json_keys():
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        shutil.copytree(HERE / "format-1", ".", dirs_exist_ok=True)
        for call in CALLS:
            with (
                mock.patch.multiple(sys, argv=["subspan", *call.split(), "--json"], path=list(sys.path)),
                contextlib.redirect_stdout(io.StringIO()) as printed,
                contextlib.suppress(SystemExit),
            ):
                main()
            name = " ".join(call.split()[: 1 + call.startswith("kg")])
            yield from (
                (f"json of {name}: {DATA.sub('*', key)}", "key") for key in keys_of(json.loads(printed.getvalue()))
            )


def surface():
    return dict(sorted([*python(), *flags(), *settings(), *json_keys()]))


if __name__ == "__main__":
    path = HERE / "surface.json"
    promised = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(dict(sorted((surface() | promised).items())), indent=0) + "\n")

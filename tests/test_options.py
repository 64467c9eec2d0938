"""Options are declared once, in Python, and only the command line spells them as flags."""

import ast
import inspect
import re
import typing
from pathlib import Path

import pytest
import typer

import subspan
from subspan import InputError, kg
from subspan.cli import app
from subspan.cli.spelling import as_flags, flag_of
from subspan.kg.options import REQUIRED, options_of

ROOT = typer.main.get_command(app)
COMMANDS = ROOT.commands["kg"].commands


def flags_of(command):
    own = {flag for parameter in command.params for flag in parameter.opts}
    return own.union(*map(flags_of, getattr(command, "commands", {}).values()))


@pytest.mark.parametrize("verb", COMMANDS)
def test_a_command_has_the_options_of_its_function(verb):
    expected = {}
    for name, parameter in inspect.signature(getattr(kg, verb)).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            (keys,) = typing.get_args(parameter.annotation)
            expected |= {key: False if kind is bool else None for key, kind in keys.__annotations__.items()}
        else:
            expected[name] = REQUIRED if parameter.default is parameter.empty else parameter.default
    assert {name: option.default for name, option in options_of(verb).items()} == expected
    parameters = {parameter.name: parameter for parameter in COMMANDS[verb].params}
    assert expected.keys() - parameters.keys() <= {"on_progress", "on_epoch"}
    for parameter in parameters.values():
        assert parameter.help
        assert "`" not in parameter.help
        assert set(re.findall(r"--[a-z-]+", parameter.help)) <= flags_of(COMMANDS[verb])


def test_the_library_names_real_options_and_spells_no_flag():
    messages = []
    for path in Path(subspan.__file__).parent.rglob("*.py"):
        if path.parent.name != "cli":
            nodes = list(ast.walk(ast.parse(path.read_bytes())))
            docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
            constants = (node for node in nodes if isinstance(node, ast.Constant) and node not in docstrings)
            messages += [node.value for node in constants if isinstance(node.value, str)]
    flags = flags_of(ROOT)
    named = {flag_of(name) for message in messages for name in re.findall(r"`([a-z_]+)[=`]", message)}
    assert len(named) > 30
    assert named - flags == set()
    assert {flag for message in messages for flag in re.findall(r"--[a-z-]+", message)} & flags == set()


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Use `force=True`, or lower `max_queries`.", "Use --force, or lower --max-queries."),
        ('Add `model="blend"` (`header=False`).', "Add --model blend (--no-header)."),
        ('Give `roles={"my col": "ignore"}`.', 'Give --role "my col=ignore".'),
        ('The run\'s `settings={"task.dim": 64}`', "The run's --set task.dim=64"),
        ('Give `separator=";"`.', 'Give --separator ";".'),
        ("Unknown entity 'the `top` flag'. See `kg decide`.", "Unknown entity 'the `top` flag'. See `kg decide`."),
    ],
)
def test_an_option_is_respelled(message, expected):
    assert as_flags(message) == expected


def test_one_error_names_the_option_in_python_and_the_flag_in_the_command(cli, tmp_path):
    with pytest.raises(InputError, match="Lower `top`"):
        kg.suggest(tmp_path, top=10**6)
    assert "Lower --top." in cli("kg", "suggest", tmp_path, "--top", 10**6).err

"""Import late: the user's code by its name, optional packages, and subspan's public names."""

import copyreg
import importlib
import pkgutil
import sys
from types import ModuleType
from typing import Any

from subspan.runtime.errors import InputError


def import_object(path: str) -> Any:
    """Return what `package.module:name` or `package.module.name` refers to."""
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"Cannot import {path!r}: {error}. Write it as package.module:name, "
            "with the module installed or in the current folder."
        ) from None


def require_extra(module: str, extra: str, purpose: str) -> None:
    """Refuse, naming the command that installs it, unless an optional package is there."""
    try:
        importlib.import_module(module)
    except ImportError:
        raise InputError(
            f"{purpose} needs {module}. Install it: pip install 'subspan[{extra}]'"
        ) from None


def pickle_by_name(package: str) -> None:
    """Let a function that refers to a lazy package be sent to other workers.

    lazy-loader gives the package a subclass of `ModuleType`, which cloudpickle does not know.
    """
    copyreg.pickle(type(sys.modules[package]), _reduce_module)


def _reduce_module(module: ModuleType) -> tuple[Any, ...]:
    return importlib.import_module, (module.__name__,)

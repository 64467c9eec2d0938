"""Import late: the user's code by its name, optional packages, and subspan's public names."""

import copyreg
import importlib
import pkgutil
import sys
from collections.abc import Mapping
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


def export_lazily(package: str, homes: Mapping[str, str]) -> None:
    """Have a package import each public name on first use, from its module in `homes`.

    That is how `subspan --help` loads nothing heavy, and how answering never loads torch.
    """

    class Package(ModuleType):
        def __getattr__(self, name: str) -> Any:
            if name not in homes:
                raise AttributeError(f"module {package!r} has no attribute {name!r}")
            module = importlib.import_module(f"{package}.{homes[name]}")
            return getattr(module, name, module)

        def __setattr__(self, name: str, value: Any) -> None:
            # Importing the module kg.train would otherwise hide the function kg.train.
            if not (name in homes and isinstance(value, ModuleType)):
                super().__setattr__(name, value)

        def __reduce__(self) -> tuple[Any, ...]:
            return importlib.import_module, (package,)  # for work that is sent to other workers

        def __dir__(self) -> list[str]:
            return list(self.__all__)

    sys.modules[package].__class__ = Package

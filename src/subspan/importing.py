"""Find code that may be missing: the user's own, by its name in a configuration, and optional packages."""

import importlib
import pkgutil
from typing import Any

from subspan.errors import InputError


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
        raise InputError(f"{purpose} needs {module}. Install it: pip install 'subspan[{extra}]'") from None

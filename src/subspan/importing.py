"""Find the user's own code by the name given in a configuration."""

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

"""The devices that torch can compute on."""

import torch

from subspan.runtime.errors import InputError, suggest

_DEVICES = ("cpu", "cuda", "mps")


def find_device(name: str | None) -> torch.device:
    """Return the device called `name`, by default the CPU, or refuse if this machine lacks it."""
    name = name or "cpu"
    kind, colon, index = name.lower().partition(":")
    if kind not in _DEVICES or (colon and not index.isdecimal()):
        raise InputError(f"Unknown device {name!r}. {suggest(kind, _DEVICES)}")
    if kind == "cpu":
        return torch.device("cpu")
    backend = torch.get_device_module(kind)
    count = backend.device_count() if backend.is_available() else 0
    if int(index or 0) >= count:
        raise InputError(
            f"Device {name!r} is not available: "
            f"torch {torch.__version__} finds {count} of that kind. "
            'Use `device="cpu"`, or install a build of torch for your accelerator.'
        )
    return torch.device(name.lower())

"""Nested state in a safetensors file, with a checksum. Nothing is pickled, so loading runs no code."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor

from subspan.runtime import files
from subspan.runtime.errors import DamagedFile, InputError

_LARGE = 2**20  # numbers


def digest(tensors: Mapping[str, Tensor | NDArray[Any]]) -> str:
    """Return the SHA-256 of named tensors: of each name, type, shape and content, in order of name."""
    sha = hashlib.sha256()
    for name, numbers in sorted(tensors.items()):
        tensor = torch.as_tensor(numbers)
        sha.update(f"{name} {tensor.dtype} {list(tensor.shape)}\n".encode())
        if tensor.numel():
            sha.update(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return sha.hexdigest()


def save_state(path: Path, state: Mapping[str, Any]) -> str:
    """Write tensors and plain values atomically, and return the tensors' `digest`.

    Tensors are named by their path in `state`, so a model's `state_dict` gives an ordinary weights file.
    """
    text, tensors = _take_apart(state)
    sha = digest(tensors)
    with files.replacing(path) as temporary:
        try:
            safetensors.torch.save_file(tensors, temporary, {"outline": text, "checksum": _checksum(text, sha)})
        except safetensors.SafetensorError as error:  # it reports a full disk in its own way
            raise OSError(f"Cannot write {path}: {error}") from None
    return sha


def load_state(path: Path, into: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Return what `save_state` wrote, on the CPU, or raise DamagedFile.

    Large tensors are read into their namesakes in `into`, so that no second copy of them is held.
    """
    rooms = {name: room for name, room in (into or {}).items() if _is_worth_reusing(room)}
    try:
        # Read and not mapped: the caller may keep and change the tensors, and the file may be deleted.
        with safetensors.safe_open(path, "pt", backend="pread") as file:
            notes, names = file.metadata() or {}, file.keys()
            tensors = {n: _read_into(path, n, rooms[n]) if n in rooms else file.get_tensor(n) for n in names}
    except (OSError, safetensors.SafetensorError) as error:
        raise DamagedFile(f"{path} is missing or damaged ({error}).") from None
    if notes.get("checksum") != _checksum(notes.get("outline", ""), digest(tensors)):
        raise DamagedFile(f"{path} is damaged (its checksum does not match).")
    return _put_together(notes["outline"], tensors)


def to_bytes(state: Mapping[str, Any]) -> bytes:
    """Return a state in a form that can be sent to another worker."""
    text, tensors = _take_apart(state)
    outline = torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)
    return safetensors.torch.save(tensors | {"$outline": outline})


def from_bytes(message: bytes) -> dict[str, Any]:
    """Return the state that `to_bytes` was given, on the CPU."""
    tensors = safetensors.torch.load(message)
    return _put_together(tensors["$outline"].numpy().tobytes().decode(), tensors)


def _take_apart(state: Mapping[str, Any]) -> tuple[str, dict[str, Tensor]]:
    """Return an outline in JSON, and the tensors that it names."""
    tensors: dict[str, Tensor] = {}
    storages: set[int] = set()

    def outline(value: Any, name: str) -> Any:
        if isinstance(value, Tensor):
            tensor = value.detach().cpu().contiguous()
            storage = tensor.untyped_storage().data_ptr()
            tensors[name] = tensor.clone() if storage in storages else tensor  # tied weights share theirs
            storages.add(storage)
            return {"$tensor": name}
        if isinstance(value, Mapping):
            return {key: outline(item, f"{name}/{key}" if name else key) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [outline(item, f"{name}/{i}") for i, item in enumerate(value)]
        if value is None or isinstance(value, str | int | float):
            return value
        raise InputError(f"Cannot save {name}, a {type(value).__name__}. Keep state in tensors and plain values.")

    return json.dumps(outline(state, "")), tensors


def _put_together(outline: str, tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    state: dict[str, Any] = json.loads(outline, object_hook=lambda t: tensors[t["$tensor"]] if "$tensor" in t else t)
    return state


def _read_into(path: Path, name: str, room: Tensor) -> Tensor:
    """Read one tensor's bytes in place, which safetensors cannot do. The checksum shows whether they fitted."""
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        file.seek(header[name]["data_offsets"][0], os.SEEK_CUR)
        file.readinto(room.view(-1).view(torch.uint8).numpy().data)
    return room


def _is_worth_reusing(room: Any) -> bool:
    return isinstance(room, Tensor) and room.is_cpu and room.is_contiguous() and room.numel() > _LARGE


def peek(path: Path, key: str) -> Any:
    """Return one plain value of a state, without reading or checking its tensors."""
    try:
        with safetensors.safe_open(path, "pt", backend="pread") as file:
            return json.loads(file.metadata()["outline"])[key]
    except (OSError, safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise DamagedFile(f"{path} is missing or damaged ({error}).") from None


def _checksum(outline: str, tensors: str) -> str:
    return hashlib.sha256((outline + tensors).encode()).hexdigest()

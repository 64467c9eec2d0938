"""Nested state in a safetensors file, with a checksum. Nothing is pickled, so loading runs no code.

A state is a tree of plain values and tensors. Its tensors are NumPy's or torch's, as `framework`
says, and either kind reads what the other wrote. Only their memory is touched here, so torch is not
imported. A `Path` in a state stands for a large array, which stays in a file of its own.
"""

import ctypes
import hashlib
import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors

from subspan.runs import array_files
from subspan.runtime import files, progress
from subspan.runtime.errors import DamagedFile, InputError

Framework = Literal["numpy", "torch"]
_LARGE = 2**22  # bytes


def digest(tensors: Mapping[str, Any]) -> str:
    """Return the SHA-256 of each tensor's name, type, shape and content, in order of name."""
    sha = hashlib.sha256()
    for name in sorted(tensors):
        tensor = _dense(tensors[name])
        sha.update(f"{name} torch.{_type_name(tensor)} {list(tensor.shape)}\n".encode())
        sha.update(_memory(tensor))
    return sha.hexdigest()


def digest_of(state: Mapping[str, Any]) -> str:
    """Return the digest that `save_state` would, of a state of NumPy arrays."""
    return digest(take_apart(state, "numpy")[1])


def save_state(path: Path, state: Mapping[str, Any], framework: Framework) -> str:
    """Write a state atomically, and return the `digest` of its tensors.

    Tensors are named by their path in `state`, so a `state_dict` gives an ordinary weights file.
    """
    progress.announce("Saving")
    outline, tensors = take_apart(state, framework, path.parent)
    array_files.flush(path.parent)
    sha = digest(tensors)
    notes = {"outline": outline, "checksum": _checksum(outline, sha)}
    with files.replacing(path) as temporary:
        temporary.touch()
        mode = temporary.stat().st_mode  # by the umask, which safetensors ignores
        try:
            safetensors.serialize_file(specs_of(tensors), temporary, notes)
        except safetensors.SafetensorError as error:
            raise OSError(f"Cannot write {path}: {error}") from None
        with suppress(OSError):  # some mounts have no modes
            temporary.chmod(mode)
    return sha


def load_state(
    path: Path, framework: Framework, into: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Return what `save_state` wrote, on the CPU, or raise DamagedFile.

    Large torch tensors are read into their namesakes in `into`, which spares a second copy.
    """
    progress.announce("Loading")
    targets = {name: tensor for name, tensor in (into or {}).items() if _is_worth_reusing(tensor)}
    tensors = {}
    with _opened(path, framework) as file:
        notes = file.metadata() or {}
        for name in file.keys():  # noqa: SIM118
            tensors[name] = (
                _read_into(path, name, targets[name]) if name in targets else file.get_tensor(name)
            )
    if notes.get("checksum") != _checksum(notes.get("outline", ""), digest(tensors)):
        raise DamagedFile(f"{path} is damaged (its checksum does not match).")
    return put_together(notes["outline"], tensors, path.parent)


def files_of(path: Path) -> set[Path]:
    """Return the arrays' files that a stored state holds. `load_state` does not verify them."""
    found = set()

    def note(table: dict[str, Any]) -> None:
        if "$file" in table:
            found.add(array_files.place_of(table["$file"], path.parent))

    with _opened(path, "numpy") as file:
        json.loads(file.metadata()["outline"], object_hook=note)
    return found


def peek(path: Path, key: str) -> Any:
    """Return one plain value of a state, without reading or checking its tensors."""
    with _opened(path, "numpy") as file:
        return json.loads(file.metadata()["outline"])[key]


def take_apart(
    state: Mapping[str, Any], framework: Framework, run: Path | None = None
) -> tuple[str, dict[str, Any]]:
    """Return a state's outline in JSON, and the tensors that it names.

    A file's checksum counts among the tensors. The file itself is given to `run`, if there is one.
    """
    tensors: dict[str, Any] = {}

    def outline(value: Any, name: str) -> Any:
        if isinstance(value, np.ndarray) if framework == "numpy" else hasattr(value, "data_ptr"):
            if parts := _parts_of(value):
                return outline(parts, name)
            tensors[name] = _dense(value)
            return {"$tensor": name}
        if isinstance(value, Path):
            place = array_files.keep(value, run) if run else value
            tensors[name] = np.frombuffer(bytes.fromhex(array_files.checksum(place)), np.uint8)
            return {"$file": place.stem if run else str(place)}
        if isinstance(value, Mapping):
            return {
                key: outline(item, f"{name}/{key}" if name else key) for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return [outline(item, f"{name}/{i}") for i, item in enumerate(value)]
        if value is None or isinstance(value, str | int | float):
            return value
        raise InputError(
            f"Cannot save {name}, a {type(value).__name__}. Keep state in tensors and plain values."
        )

    return json.dumps(outline(state, "")), tensors


def put_together(
    outline: str, tensors: Mapping[str, Any], run: Path | None = None
) -> dict[str, Any]:
    """Undo `take_apart`."""

    def value_of(table: dict[str, Any]) -> Any:
        if "$file" in table:
            return array_files.place_of(table["$file"], run) if run else Path(table["$file"])
        if "$pairs" in table or "$layout" in table:
            return _from_parts(table)
        return tensors[table["$tensor"]] if "$tensor" in table else table

    state: dict[str, Any] = json.loads(outline, object_hook=value_of)
    return state


def require_savable(state: Mapping[str, Any]) -> None:
    """Refuse a state of torch's that `save_state` could not write."""
    for name, tensor in take_apart(state, "torch")[1].items():
        try:
            specs_of({name: tensor})
        except (safetensors.SafetensorError, ValueError, TypeError):
            raise InputError(
                f"Cannot save {name}, a tensor of {_type_name(tensor)}. "
                "Give it another type, or register it with persistent=False."
            ) from None


def _parts_of(tensor: Any) -> dict[str, Any] | None:
    """Spell one of torch's tensors that safetensors cannot hold as some that it can."""
    if isinstance(tensor, np.ndarray):
        return None
    torch = sys.modules["torch"]
    if tensor.layout != torch.strided:
        entries = tensor.detach().to_sparse_coo().coalesce()
        layout = str(tensor.layout).removeprefix("torch.")
        parts = {"indices": entries.indices(), "values": entries.values()}
        block = list(tensor.values().shape[1:3]) if layout.startswith("sparse_b") else None
        return {"$layout": layout, "shape": list(tensor.shape), "block": block, **parts}
    is_wide = tensor.dtype == torch.complex128
    return {"$pairs": torch.view_as_real(tensor.detach().resolve_conj())} if is_wide else None


def _from_parts(parts: Mapping[str, Any]) -> Any:
    if isinstance(parts.get("$pairs", parts.get("values")), np.ndarray):
        return parts
    torch = sys.modules["torch"]  # whose tensors these are
    if "$pairs" in parts:
        return torch.view_as_complex(parts["$pairs"])
    entries = parts["indices"], parts["values"], parts["shape"]
    tensor = torch.sparse_coo_tensor(*entries, check_invariants=True).coalesce()
    return tensor.to_sparse(layout=getattr(torch, parts["$layout"]), blocksize=parts["block"])


def specs_of(tensors: Mapping[str, Any]) -> dict[str, Any]:
    """Describe the tensors of `take_apart` to safetensors. They must outlive the description."""
    return {
        name: safetensors.TensorSpec(
            dtype=_type_name(t), shape=t.shape, data_ptr=_address(t), data_len=t.nbytes
        )
        for name, t in tensors.items()
    }


@contextmanager
def _opened(path: Path, framework: Framework) -> Iterator[Any]:
    with suppress(OSError), files.permitted(path):  # safetensors calls any such file missing
        path.open("rb").close()
    try:
        # Read, not mapped: the caller may change the tensors, and the file may be deleted.
        with safetensors.safe_open(path, framework, backend="pread") as file:
            yield file
    except (OSError, safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise DamagedFile(f"{path} is missing or damaged ({error}).") from None


def _dense(tensor: Any) -> Any:
    if isinstance(tensor, np.ndarray):
        return np.asarray(tensor, order="C")
    return tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()


def _type_name(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _address(tensor: Any) -> int:
    address = tensor.ctypes.data if isinstance(tensor, np.ndarray) else tensor.data_ptr()
    return int(address or 1)  # torch gives an empty tensor a null pointer, which no slice may have


def _memory(tensor: Any) -> memoryview:
    return memoryview((ctypes.c_ubyte * tensor.nbytes).from_address(_address(tensor)))


def _read_into(path: Path, name: str, target: Any) -> Any:
    """Read a tensor in place, which safetensors cannot. The checksum shows whether it fitted."""
    with path.open("rb") as file:
        header_size = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(header_size))
        file.seek(header[name]["data_offsets"][0], os.SEEK_CUR)
        file.readinto(_memory(target))
    return target


def _is_worth_reusing(tensor: Any) -> bool:
    is_plain = getattr(tensor, "is_cpu", False) and not _parts_of(tensor)
    return is_plain and tensor.is_contiguous() and tensor.nbytes > _LARGE


def _checksum(outline: str, tensors: str) -> str:
    return hashlib.sha256((outline + tensors).encode()).hexdigest()

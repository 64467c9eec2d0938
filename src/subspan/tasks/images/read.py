"""Labelled images in a folder or archive: MNIST's files, CIFAR-10's, or a folder for each class."""

import io
import logging
import math
import re
from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from subspan.runtime import machine
from subspan.runtime.errors import InputError
from subspan.runtime.imports import require_extra
from subspan.tasks.holdout import Examples
from subspan.tasks.images.members import members

log = logging.getLogger(__name__)
Bytes = NDArray[np.uint8]
_Splits = dict[str, tuple[Bytes, NDArray[Any]]]
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test", "t10k": "test"}
_SPLITS |= dict.fromkeys(("valid", "val", "validation"), "valid")
_IDX = re.compile(r"(?:.*-)?(train|t10k|test)-(images|labels)[-.]idx[13]-ubyte(\.gz)?")
_CIFAR = re.compile(r"(data_batch_\d+|test_batch)\.bin(\.gz)?")
_PICTURES = {".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm"}
_RECORD = 1 + 3 * 32 * 32  # of CIFAR-10: a label, then the red, green and blue planes


def read_images(path: Path, size: int | None) -> tuple[dict[str, Examples], int]:
    """Return each split's images [n, height, width, channels] and labels, and the class count."""
    idx: dict[tuple[str, str], Bytes] = {}
    cifar: dict[str, Bytes] = {}
    pictures: dict[PurePosixPath, Bytes] = {}
    skipped = 0
    room = machine.memory_bytes() // 3  # the images are copied as they are stacked and split
    for name, content in members(path, room):
        where = f"{path / name}"
        if match := _IDX.fullmatch(name.name.lower()):
            dimensions = 3 if match[2] == "images" else 1
            array = idx[_SPLITS[match[1]], match[2]] = _parse_idx(content(), dimensions, where)
        elif match := _CIFAR.fullmatch(name.name.lower()):
            array = cifar[match[1]] = _parse_cifar(content(), where)
        elif name.suffix.lower() in _PICTURES and len(name.parts) > 1:
            array = pictures[name] = _decode(content(), size, where)
            first_name, first = next(iter(pictures.items()))
            if array.shape[:2] != first.shape[:2]:
                sizes = [f"{a.shape[1]} × {a.shape[0]}" for a in (array, first)]
                raise InputError(
                    f"{where} is {sizes[0]} and {first_name} is {sizes[1]}. "
                    "Set task.size to scale them."
                )
        else:
            skipped += 1
            continue
        room -= array.nbytes
        if room < 0:
            raise InputError(
                f"The images in {path} do not fit in memory. Set a smaller task.size, or use fewer."
            )
    if idx:
        splits = _pair_idx(idx, path)
    elif cifar:
        splits = _join_cifar(cifar)
    else:
        splits = _label_by_folder(pictures, path)
    if "train" not in splits or not len(splits["train"][1]):
        raise InputError(
            f"{path} holds no training images. "
            "Give MNIST's IDX files, CIFAR-10's binary batches (not the "
            "Python ones), or images as CLASS/NAME.jpg, optionally under train, valid and test."
        )
    if pictures and skipped:
        log.info("%s: skipped %d file(s) that are not images in a class's folder.", path, skipped)
    if len({images.shape[1:] for images, _ in splits.values()}) > 1:
        raise InputError(
            f"The training and test images in {path} differ in size. Give files of one data set."
        )
    tensors = {
        split: (torch.from_numpy(x), torch.from_numpy(y.astype(np.int64)))
        for split, (x, y) in splits.items()
    }
    return tensors, 1 + max(int(labels.max(initial=0)) for _, labels in splits.values())


def _parse_idx(content: bytes, dimensions: int, where: str) -> Bytes:
    start = 4 + 4 * dimensions
    if content[:4] != bytes([0, 0, 8, dimensions]):
        raise InputError(
            f"{where} is not an IDX file of bytes in {dimensions} dimension(s). Download it again."
        )
    shape = [int.from_bytes(content[i : i + 4]) for i in range(4, start, 4)]
    promised = start + math.prod(shape)
    if len(content) != promised or not all(shape):
        raise InputError(
            f"{where} is truncated or damaged: it has {len(content):,} bytes, and its header "
            f"promises {promised:,}. Download it again."
        )
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape).copy()


def _pair_idx(arrays: dict[tuple[str, str], Bytes], path: Path) -> _Splits:
    splits: _Splits = {}
    missing = np.empty(0, np.uint8)
    for split in sorted({split for split, _ in arrays}):
        images = arrays.get((split, "images"), missing)
        labels = arrays.get((split, "labels"), missing)
        if len(images) != len(labels):
            raise InputError(
                f"{path} has {len(images):,} {split} images and {len(labels):,} labels. "
                "Supply both files."
            )
        splits[split] = images[..., None], labels
    return splits


def _parse_cifar(content: bytes, where: str) -> Bytes:
    if not content or len(content) % _RECORD:
        raise InputError(
            f"{where} is truncated: {len(content):,} bytes are not whole records of {_RECORD:,}. "
            "Download it again."
        )
    records = np.frombuffer(content, np.uint8).reshape(-1, _RECORD)
    if records[:, 0].max() > 9:
        raise InputError(f"{where} is damaged: it has a label above 9. Download it again.")
    return records


def _join_cifar(batches: dict[str, Bytes]) -> _Splits:
    splits: _Splits = {}
    for split, prefix in (("train", "data"), ("test", "test")):
        if parts := [batches[name] for name in sorted(batches) if name.startswith(prefix)]:
            records = np.concatenate(parts)
            planes = records[:, 1:].reshape(-1, 3, 32, 32)
            splits[split] = planes.transpose(0, 2, 3, 1).copy(), records[:, 0]
    return splits


def _decode(content: bytes, size: int | None, where: str) -> Bytes:
    require_extra("PIL", "images", "Reading image files")
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        image: Image.Image = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
        if image.mode.startswith("I"):  # 16 bits, which converting would clip
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        image = image.convert("L" if image.mode in ("1", "L", "LA") else "RGB")
        return np.atleast_3d(np.asarray(ImageOps.fit(image, (size, size)) if size else image))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        cause = "it is in no known format" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(
            f"{where} is truncated or damaged ({cause}). Replace or remove it."
        ) from None


def _label_by_folder(pictures: dict[PurePosixPath, Bytes], path: Path) -> _Splits:
    """Classes are numbered in order of name."""
    names: defaultdict[str, list[PurePosixPath]] = defaultdict(list)
    for name in sorted(pictures):
        names[_SPLITS.get(name.parent.parent.name.lower(), "train")].append(name)
    if "train" not in names:
        return {}
    folders = sorted({name.parent.name for name in names["train"]})
    classes = {label: i for i, label in enumerate(folders)}
    if len(classes) == 1 or classes.keys() <= _SPLITS.keys():
        raise InputError(
            f"{path} has only the classes {', '.join(classes)}. "
            "Put each class's images in a folder of its own."
        )
    for name in pictures:
        if name.parent.name not in classes:
            raise InputError(
                f"{path / name} is of a class that has no training images. "
                "Rename or remove its folder."
            )
    # Grey images among colour ones are spread over three channels.
    shape = max(picture.shape for picture in pictures.values())
    return {
        split: (
            np.stack([np.broadcast_to(pictures[name], shape) for name in in_split]),
            np.array([classes[name.parent.name] for name in in_split]),
        )
        for split, in_split in names.items()
    }

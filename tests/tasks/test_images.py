"""Each format of images gives back the pixels that were saved, and each network learns."""

import gzip
import shutil
import tarfile
import zipfile

import numpy as np
import pytest
import torch
from PIL import Image
from runs import EXAMPLES

import subspan
from subspan.tasks.images import augment
from subspan.tasks.images.networks import Classifier
from subspan.tasks.images.read import read_images

LABELS = np.repeat([0, 1], 30).astype(np.uint8)
IMAGES = np.random.default_rng(0).integers(0, 100, (60, 32, 32, 3), np.uint8) + 100 * LABELS[:, None, None, None]


def write_idx(folder):
    for split in ("train", "t10k"):
        for kind, array in (("images-idx3", IMAGES[..., 0]), ("labels-idx1", LABELS)):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            (folder / f"{split}-{kind}-ubyte").write_bytes(header + array.tobytes())
    plain = folder / "t10k-images-idx3-ubyte"
    plain.rename(plain.with_suffix(".gz")).write_bytes(gzip.compress(plain.with_suffix(".gz").read_bytes()))
    return folder / "train-images-idx3-ubyte"


def write_cifar(folder):
    records = np.c_[LABELS, IMAGES.transpose(0, 3, 1, 2).reshape(60, -1)]
    for name, part in {"data_batch_1": records[:25], "data_batch_2": records[25:], "test_batch": records}.items():
        (folder / f"{name}.bin").write_bytes(part.tobytes())
    return folder / "data_batch_2.bin"


def write_folders(folder):
    for split in ("train", "test"):
        for i, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True)):
            path = folder / split / ("dark", "light")[label] / f"{i:02}.PNG"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(path)
    (folder / "train" / ".DS_Store").write_bytes(b"\0")
    return path


@pytest.fixture(params=[write_idx, write_cifar, write_folders])
def saved(request, tmp_path):
    """A folder of images, and one of its files."""
    (tmp_path / "images").mkdir()
    return tmp_path / "images", request.param(tmp_path / "images")


@pytest.mark.parametrize("archive", [None, "zip", "gztar"])
def test_the_pixels_and_labels_come_back(saved, archive):
    path = saved[0].with_name(shutil.make_archive(saved[0], archive, saved[0]).split("/")[-1]) if archive else saved[0]
    splits, classes = read_images(path, None)
    assert (classes, set(splits)) == (2, {"train", "test"})
    for images, labels in splits.values():
        np.testing.assert_array_equal(images, IMAGES[..., : images.shape[-1]])
        np.testing.assert_array_equal(labels, LABELS)


@pytest.mark.parametrize("kind", ["tar", "zip"])
def test_an_archive_is_never_unpacked_to_disk(kind, tmp_path, monkeypatch):
    (work := tmp_path / "deep" / "work").mkdir(parents=True)
    monkeypatch.chdir(work)
    batch, path = write_cifar(work), work / f"images.{kind}"
    with tarfile.open(path, "w") if kind == "tar" else zipfile.ZipFile(path, "w") as archive:
        for name in (batch.name, "../escaped.txt", "a/../../other.txt"):
            (archive.add if kind == "tar" else archive.write)(batch, name)
    before = set(tmp_path.rglob("*"))
    subspan.train({"task": {"name": "images", "data": path, "model": "mlp"}}, "run", epochs=1)
    assert {new for new in set(tmp_path.rglob("*")) - before if not new.is_relative_to(work / "run")} == set()


def test_a_truncated_file_is_named(saved, cli, tmp_path):
    folder, file = saved
    file.write_bytes(file.read_bytes()[:-500])
    outcome = cli("train", EXAMPLES / "cifar10.toml", "--set", f"task.data={folder}", "--out", tmp_path / "run")
    assert outcome.code == 2
    assert f"{file} is truncated" in outcome.err


@pytest.mark.parametrize("model", ["mlp", "cnn", "resnet"])
def test_each_network_learns(model, tmp_path):
    write_cifar(tmp_path)
    task = {"name": "images", "data": tmp_path, "model": model, "blocks": 1, "pad": 2, "flip": True}
    config = {"task": task, "train": {"batch_size": 8, "epochs": 3}, "optimizer": {"name": "adam"}}
    assert subspan.train(config, tmp_path / "run").test["accuracy"] == 1


def test_the_resnet_has_6n_plus_2_layers():
    network = Classifier("resnet", torch.from_numpy(IMAGES), 10, 4)
    assert sum(isinstance(layer, torch.nn.Conv2d | torch.nn.Linear) for layer in network.modules()) == 26


def test_augmenting_shifts_and_mirrors():
    images = torch.zeros(2000, 5, 5, 1, dtype=torch.uint8)
    images[:, 2, 1] = 1
    with torch.random.fork_rng():
        torch.manual_seed(0)
        places = [augment(images, pad, flip).nonzero()[:, 1:3].unique(dim=0) for pad, flip in ((1, False), (0, True))]
    assert places[0].tolist() == [[row, column] for row in (1, 2, 3) for column in (0, 1, 2)]
    assert places[1].tolist() == [[2, 1], [2, 3]]

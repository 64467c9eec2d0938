import numpy as np
import pytest
import safetensors.torch
import torch

from subspan.engine.settings import RunSettings
from subspan.runs.folder import RunFolder
from subspan.runs.storage import load_state, save_state
from subspan.runtime.errors import DamagedFile


def test_a_large_tensor_is_read_in_place_and_still_checked(tmp_path):
    saved = {"bias": torch.randn(3), "step": torch.tensor(7), "table": torch.randn(2**11, 2**10)}
    save_state(path := tmp_path / "weights", saved, "torch")
    rooms = {name: torch.zeros_like(tensor) for name, tensor in saved.items()}
    loaded = load_state(path, "torch", rooms)
    torch.testing.assert_close(loaded, saved, rtol=0, atol=0)
    assert loaded["table"] is rooms["table"]

    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(DamagedFile, match="checksum"):
        load_state(path, "torch", rooms)


def test_numpy_and_torch_write_and_read_the_same_files(tmp_path):
    arrays = {"turned": np.arange(6.0).reshape(2, 3).T, "one": np.array(True), "none": np.zeros((0, 4), np.int64)}
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    assert save_state(tmp_path / "a", arrays, "numpy") == save_state(tmp_path / "b", tensors, "torch")
    torch.testing.assert_close(load_state(tmp_path / "a", "torch"), tensors)
    np.testing.assert_equal(load_state(tmp_path / "b", "numpy"), arrays)


def test_tensors_that_numpy_lacks_and_views_make_an_ordinary_weights_file(tmp_path):
    tied = torch.randn(3, 2, dtype=torch.bfloat16)
    saved = {"tied": tied, "again": tied, "conjugate": torch.randn(3, dtype=torch.complex64).conj()}
    save_state(tmp_path / "weights", saved, "torch")
    torch.testing.assert_close(safetensors.torch.load_file(tmp_path / "weights"), saved, rtol=0, atol=0)
    torch.testing.assert_close(load_state(tmp_path / "weights", "torch"), saved, rtol=0, atol=0)


def test_a_side_run_is_found_again_on_other_threads_but_not_for_more_epochs(tmp_path):
    folder = RunFolder(tmp_path)
    first, threads, longer = (RunSettings.parse({"train": each}) for each in ({}, {"threads": 1}, {"epochs": 99}))
    side = RunFolder(folder.side_run("model", first, {}))
    with side.claim("model", first, {}, {}, force=False):
        side.begin({}, afresh=False)
    assert folder.side_run("model", threads, {}) == side.path != folder.side_run("model", longer, {})

import pytest
import torch

from subspan.runs.storage import load_state, save_state
from subspan.runtime.errors import DamagedFile


def test_a_large_tensor_is_read_in_place_and_still_checked(tmp_path):
    saved = {"bias": torch.randn(3), "step": torch.tensor(7), "table": torch.randn(2**11, 2**10)}
    save_state(path := tmp_path / "weights", saved)
    rooms = {name: torch.zeros_like(tensor) for name, tensor in saved.items()}
    loaded = load_state(path, rooms)
    torch.testing.assert_close(loaded, saved, rtol=0, atol=0)
    assert loaded["table"] is rooms["table"]

    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(DamagedFile, match="checksum"):
        load_state(path, rooms)

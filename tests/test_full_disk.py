"""A file that has no room is named in the message."""

import re
from contextlib import contextmanager

import numpy as np
import polars as pl
import pytest

from subspan.kg.io.save import save_answers
from subspan.runs import arrays, storage
from subspan.runs.journal import Journal
from subspan.tables.save import save_blocks

resource = pytest.importorskip("resource")
NAMES = [f"a:{number**3}" for number in range(2000)]
TABLE = pl.DataFrame({"head": NAMES, "relation": "a:r", "tail": NAMES})
LISTS = ["csv", "tsv", "parquet", "json", "jsonl", "nt", "cypher"]


def journal(path):
    opened = Journal(path, 0)
    try:
        opened.write(names=NAMES)
    finally:
        opened.close()


WRITERS = {
    **{f"list.{kind}": lambda path: save_answers(TABLE, path) for kind in LISTS},
    "vectors.parquet": lambda path: save_blocks(iter([TABLE]), path, "parquet"),
    "rows.npy": lambda path: arrays.write(path, np.zeros(9999)),
    "weights.safetensors": lambda path: storage.save_state(path, {"rows": np.zeros(9999)}, "numpy"),
    "metrics.jsonl": journal,
}


@contextmanager
def small_files():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(("name", "write"), WRITERS.items(), ids=WRITERS)
def test_each_writer_names_its_file(name, write, tmp_path):
    message = re.escape(f"Cannot write {tmp_path / name}: File too large. Free")
    with pytest.raises(OSError, match=message), small_files():
        write(tmp_path / name)
    assert not list(tmp_path.glob("*.partial"))


def test_so_does_a_split(cli, tmp_path):
    TABLE.write_csv(tmp_path / "facts.csv")
    with small_files():
        outcome = cli("kg", "split", tmp_path / "facts.csv", "--out", tmp_path / "out", "--format", "openke")
    assert outcome.code == 1
    assert "entity2id.txt: File too large" in outcome.err

"""Public benchmarks by name. Each is downloaded once, from a fixed commit, and checksummed."""

# ruff: noqa: E501  (a checksum cannot be wrapped)

import logging
import os
from pathlib import Path
from typing import NamedTuple

import platformdirs

from subspan.runtime.errors import RunError

log = logging.getLogger(__name__)
_HOST = "https://raw.githubusercontent.com"


class Benchmark(NamedTuple):
    """A folder of a GitHub repository, and the SHA-256 of each file in it."""

    folder: str
    files: dict[str, str]


_OPENKE = "thunlp/OpenKE/64c4ec8157abfc39112772e9825a349091da45f1/benchmarks"
BENCHMARKS = {
    "fb15k-237": Benchmark(
        f"{_OPENKE}/FB15K237",
        {
            "entity2id.txt": "e4546cfdcd0b9bd0151cc0f6ef2edee29eb2bb55a3d47e668194999c036fba0d",
            "relation2id.txt": "fefd26d6cd5ff9d360efe5360c11bf112d019f42b3acf165a5c04aa2b66a42d9",
            "test2id.txt": "6027e649c1716ac9c1ef2f24672a416aa277aff3e14850ef915ac5a21df70417",
            "train2id.txt": "5f44223a02b39b8e398e77a787feb4f06e9ffccf1ae87047bbf38fcc8cc08bd2",
            "type_constrain.txt": "84aa5f35c0dd51e7f5928778e14462c5a0f31db5d9cbf4e722a4da7e2c438249",
            "valid2id.txt": "7d21e778de4369d5348f5cff23a08dc847ab5fce4b5f07c80113297d2dc60a86",
        },
    ),
    "wn18rr": Benchmark(
        f"{_OPENKE}/WN18RR",
        {
            "entity2id.txt": "f527c42d07034357ab44f358c645a5da539f62010931c9a06129c88b3b5f8b87",
            "relation2id.txt": "72d6dc150ac943c07d1b4fd00fb1cf4baa9d5d3fea3064da5ab2a44497299988",
            "test2id.txt": "3a0017f54a2c375922e44433e4ffe65a88b633efaf7aa6cf570c02648c60c38d",
            "train2id.txt": "5bc06b8ff99cc6792a4fb455371de3b2ea7d5564d4da8e8ea34cdc81d70fd013",
            "type_constrain.txt": "deff64425c284bd8fd00ce6d4c177e17efbefd35f95a9719dee45573e7f23baf",
            "valid2id.txt": "5cf2dc67befb085ff06677440845bac6f12b20238d2bd49eb5b158c30d718725",
        },
    ),
    "codex-s": Benchmark(
        "tsafavi/codex/3132e426c2a6b643b70bad679905a3a6270be440/data/triples/codex-s",
        {
            "test.txt": "27127fcb34688c4778e88a39ef3c9b540807da846021e9d9685660ac1838aca1",
            "test_negatives.txt": "d3fb32c41f3be26d09484ace571965806f1ade0ca712551b0de684c283cdbb22",
            "train.txt": "64f93b7f314f3936a6f65739721429db3f6a7c8f5a1e1104ec3bb544f7434f59",
            "valid.txt": "3831c0e57daef03c3a18cdd1a72e370b496f696c5218883d35c7d2ab8a6a772c",
            "valid_negatives.txt": "c1d84860d6ee786419f1f118d0e9479c6614283b3e267afc158734389036901f",
        },
    ),
    "umls": Benchmark(
        "pykeen/pykeen/05c7bbb20c952f3e5e958e694344ace4005b1bbb/src/pykeen/datasets/umls",
        {
            "test.txt": "a7eb529a3d2810fcc96341ccc97c625a5e202f8389673aa6bd317eeebbb79014",
            "train.txt": "873ef4925516b83e7f6f8cc02b4be51d848828710a7f65a956f0ac4a9e452f35",
            "valid.txt": "025c98f8a4891e2a6582ec5b40ee0d904031edad9c52554522f4b7904820c98e",
        },
    ),
}


def fetch(name: str) -> Path:
    """Return a benchmark's folder. First download any file that is missing or damaged."""
    import pooch

    benchmark = BENCHMARKS[name]
    folder = Path(platformdirs.user_cache_dir("subspan"), "data", name)
    address = f"{os.environ.get('SUBSPAN_MIRROR', _HOST).rstrip('/')}/{benchmark.folder}/"
    if not all((folder / file).exists() for file in benchmark.files):
        log.info("Downloading %s from %s to %s...", name, address, folder)
    pooch.get_logger().setLevel(logging.WARNING)
    for file, sha in benchmark.files.items():
        try:
            pooch.retrieve(address + file, f"sha256:{sha}", file, folder)
        except (OSError, ValueError) as error:
            cause = "its checksum is wrong" if type(error) is ValueError else str(error)[:300]
            raise RunError(
                f"Cannot download {address + file}: {cause}. "
                "Try again, set SUBSPAN_MIRROR to a server "
                "with the same paths, or copy the files yourself and give their folder."
            ) from None
    return folder

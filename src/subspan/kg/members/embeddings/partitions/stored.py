"""What a task needs in order to keep its entities in the files of shards."""

import shutil
import uuid
from pathlib import Path
from typing import Any

from subspan.cluster.group import Group
from subspan.kg.members.embeddings.partitions.buffer import Files
from subspan.kg.members.embeddings.vectors import OPTIMIZER
from subspan.runs import scratch
from subspan.runtime.errors import InputError

_COPIES = 3  # on disk at once, at least: two checkpoints, and the working files


def working_folder(group: Group) -> Path:
    """Return a new scratch folder that all workers see. This is a collective call."""

    def make() -> str:
        path = scratch.folder() / uuid.uuid4().hex
        path.mkdir()
        return str(path)

    def look() -> None:
        if not path.is_dir():
            raise InputError(
                f"Partitions pass through the run's folder, and a worker cannot see {path}. "
                "Give an --out that has the same path on every machine, such as one on NFS."
            )

    path = Path(group.lead(make))
    group.agree(look)
    return path


def require_disk(folder: Path, table_bytes: int) -> None:
    """Refuse a run whose shards will not fit."""
    free = shutil.disk_usage(folder).free
    if free < _COPIES * table_bytes:
        raise InputError(
            f"The partitions need {_COPIES * table_bytes / 1e9:,.1f} GB of disk, and that of "
            f"--out has {free / 1e9:,.1f} GB free. Choose another --out, or lower task.dim."
        )


def as_weights(files: Files) -> dict[str, Any]:
    """Return the part of a run's weights that names the shards."""
    state = {table: paths for table, paths in files.items() if table != "entities"}
    return {"entities": files["entities"], OPTIMIZER: state}

"""TensorBoard's event files."""

import re
import tempfile
from pathlib import Path

import polars as pl

from subspan.experiments.results import Sweep, label
from subspan.experiments.tabulate import name_of
from subspan.runtime import files
from subspan.runtime.errors import InputError


def write_events(sweep: Sweep, points: pl.DataFrame, folder: Path) -> None:
    """Write a subfolder for each run, replacing what an earlier call wrote. Its relative time is training time."""
    from torch.utils.tensorboard import SummaryWriter

    for run in sweep.runs:
        own = folder / re.sub(
            r"[^\w=. -]|^\.", "_", f"{label(run.settings)} {name_of(run)}".strip()[-120:]
        )
        if not files.can_write(own):
            raise InputError(f"Cannot write in {own}. Choose another place.")
        rows = points.filter(run=name_of(run)).with_columns(
            pl.col("seconds").forward_fill().fill_null(0)
        )
        with tempfile.TemporaryDirectory(dir=own) as scratch:
            with SummaryWriter(scratch, max_queue=10_000) as writer:
                for step, seconds, metric, value in rows.select(
                    "step", "seconds", "metric", "value"
                ).iter_rows():
                    writer.add_scalar(metric.replace(".", "/"), value, step, walltime=1 + seconds)
            next(Path(scratch).iterdir()).replace(own / "events.out.tfevents.subspan")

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
    """Write or replace a subfolder for each run. TensorBoard's relative time is training time."""
    from torch.utils.tensorboard import SummaryWriter

    for run in sweep.runs:
        title = f"{label(run.settings)} {name_of(run)}".strip()[-120:]
        subfolder = folder / re.sub(r"[^\w=. -]|^\.", "_", title)
        if not files.can_write(subfolder):
            raise InputError(f"Cannot write in {subfolder}. Choose another place.")
        time = pl.col("seconds").forward_fill().fill_null(0)
        rows = points.filter(run=name_of(run)).select("step", time, "metric", "value")
        with tempfile.TemporaryDirectory(dir=subfolder) as scratch:
            with SummaryWriter(scratch, max_queue=10_000) as writer:
                for step, seconds, metric, value in rows.iter_rows():
                    writer.add_scalar(metric.replace(".", "/"), value, step, walltime=1 + seconds)
            next(Path(scratch).iterdir()).replace(subfolder / "events.out.tfevents.subspan")

"""`subspan.fit`."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from torch import nn

from subspan.cluster.group import Group
from subspan.cluster.launch import launch
from subspan.engine.epoch import OnEpoch
from subspan.engine.run import Result, run_task
from subspan.engine.settings import RunSettings
from subspan.optim.updater import OptimizerChoice
from subspan.runs.folder import RunFolder
from subspan.runs.settings import PathLike, merge
from subspan.runtime.errors import InputError
from subspan.runtime.progress import OnProgress
from subspan.tasks.problem import Problem, ProblemTask
from subspan.tasks.stepper import Loss


def fit(
    model: nn.Module,
    loss: Loss,
    data: Any,
    *,
    valid: Any = None,
    test: Any = None,
    out: PathLike | None = None,
    optimizer: OptimizerChoice | None = None,
    settings: Mapping[str, Any] | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    seed: int | None = None,
    threads: int | None = None,
    device: str | None = None,
    workers: int | None = None,
    budget: float | str | None = None,
    force: bool = False,
    debug: bool = False,
    on_progress: OnProgress | None = None,
    on_epoch: OnEpoch | None = None,
) -> Result:
    """Train any model in place, and leave it with the weights that were best on `valid`, or else the last.

    `loss` is as for `Stepper`. Data is tensors or arrays (alone, or in a tuple or dict), a map-style data
    set, an iterable of batches such as a DataLoader, or a one-pass iterator. With `out`, the same call
    resumes an interrupted run. `settings` holds any other, such as `{"stop.patience": 3}`.

    >>> import torch
    >>> x = torch.randn(256, 3)
    >>> result = fit(nn.Linear(3, 1), nn.MSELoss(), (x, x[:, :1]), optimizer={"name": "sgd", "lr": 0.1})
    >>> result.reason, result.epochs
    ('epochs', 10)
    """
    train = {
        "epochs": epochs,
        "batch_size": batch_size,
        "seed": seed,
        "threads": threads,
        "device": device,
        "workers": workers,
        "budget": budget,
    }
    chosen = RunSettings.parse(merge(settings, {"optimizer": optimizer, "train": train}))
    if chosen.train.spark:
        raise InputError(
            "fit trains the model in this process. For Spark, give subspan.train a task function."
        )
    if isinstance(data, Iterator) and (chosen.train.workers or 1) > 1:
        raise InputError(
            "Workers cannot share a one-pass iterator. Use torchrun, and give each worker its own."
        )

    def work(group: Group, on_progress: OnProgress | None) -> Result:
        task = ProblemTask(
            Problem(model, loss, data, valid=valid, test=test), chosen.train, group, debug
        )
        was_evaluating = not model.training
        was_trainable = [p.requires_grad for p in model.parameters()]
        try:
            if was_evaluating:  # otherwise layers that the caller has frozen with eval() stay so
                model.train()
            return run_task(
                task, chosen, out, force=force, on_progress=on_progress, on_epoch=on_epoch
            )
        finally:
            if was_evaluating:
                model.eval()
            for parameter, requires_grad in zip(model.parameters(), was_trainable, strict=True):
                parameter.requires_grad_(requires_grad)

    return launch(work, chosen.train, on_progress)


def load_weights(run: PathLike, model: nn.Module) -> None:
    """Give `model` the weights that a run folder serves."""
    folder = RunFolder(Path(run))
    folder.description()
    try:
        model.load_state_dict(folder.served_weights())
    except RuntimeError as error:
        raise InputError(f"The weights in {run} do not fit this model. {error}") from None

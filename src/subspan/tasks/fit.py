"""`subspan.fit`."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from subspan.cluster.group import Group
from subspan.cluster.launch import launch
from subspan.engine.hooks import OnEpoch, OnStep, StepHooks
from subspan.engine.run import Result, run_task
from subspan.engine.settings import RunSettings
from subspan.optim.own import Interval, OwnOptimizer
from subspan.optim.updater import OptimizerChoice
from subspan.runs.folder import RunFolder
from subspan.runs.settings import PathLike, merge
from subspan.runtime.errors import InputError
from subspan.runtime.progress import OnProgress
from subspan.runtime.turns import taking_turns
from subspan.tasks.metrics import MetricChoice, checked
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
    optimizer: OptimizerChoice | Optimizer | Callable[..., Optimizer] | None = None,
    scheduler: LRScheduler | Callable[[Optimizer], LRScheduler] | None = None,
    scheduler_interval: Interval | None = None,
    metrics: MetricChoice | None = None,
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
    before_step: OnStep | None = None,
    after_step: OnStep | None = None,
) -> Result:
    """Train any PyTorch model in place, with validation, early stopping and exact resume.

    The model is left with the weights that were best on `valid`, or without `valid` the last ones.
    Named arguments win over `settings`. docs/settings.md lists every setting and its default.

    Args:
        model: The module to train.
        loss: A loss in torch's style, such as `nn.CrossEntropyLoss()`, or a function
            `loss(model, batch)`. `Stepper` says how each is called.
        data: The training data: tensors or arrays (alone, or in a tuple or dict), a map-style data
            set, an iterable of batches such as a DataLoader, or a one-pass iterator of batches.
        valid: Validation data, in any of those forms. It picks the best weights.
        test: Test data, on which the best weights are evaluated at the end.
        out: The run folder. The same call resumes an interrupted run from it. By default a
            temporary folder is used and removed.
        optimizer: As for `Updater`, and by default Adam. Or your own: a torch optimizer with any
            parameter groups, or a function that makes one. The function is given the parameters,
            or the model if its first argument is called `model`.
        scheduler: One of torch's for your own optimizer, or a function that makes one from it.
        scheduler_interval: Step the scheduler after each `step` or each `epoch`. By default
            `OneCycleLR` and `CyclicLR` go by steps. `ReduceLROnPlateau` hears each validation.
        metrics: Figures of the whole validation or test set, as for `Stepper`: `{"f1": ...}`.
        settings: Any other settings, nested or under dotted keys: `{"stop.patience": 3}`.
        epochs: Passes over the data, at most. By default 10.
        batch_size: Examples in each step, unless the data comes in batches. By default 128.
        seed: Decides shuffling, dropout and noise, but not the starting weights. By default 0.
        threads: CPU threads for each worker. By default the usable cores, divided among workers.
        device: `cpu`, `cuda`, `cuda:N` or `mps`. By default the model stays where it is.
        workers: Processes that split the work. By default one, or those of torchrun.
        budget: Stop after this long: seconds, or text such as `"5m"`.
        force: Start over, discarding the run in `out`.
        debug: Print the shape and type of each input.
        on_progress: Called with a `Progress` after each step.
        on_epoch: Called with an `Epoch` before the first epoch and after each.
        before_step: Called with a `Step` before each forward pass.
        after_step: Called with a `Step` after each batch, once its gradients are applied or
            accumulated, and cleared. Any of the last three may `stop()`.

    Returns:
        Why the run ended, and the metrics of its best weights.

    Raises:
        InputError: If an argument, a setting or the data is invalid, or `out` holds another run.
        RunError: If training diverges, or a worker is lost.

    Example:
        >>> import torch
        >>> x = torch.randn(256, 3)
        >>> y = x[:, :1]
        >>> result = fit(
        ...     nn.Linear(3, 1),
        ...     nn.MSELoss(),
        ...     (x[:200], y[:200]),
        ...     valid=(x[200:], y[200:]),
        ...     optimizer={"name": "sgd", "lr": 0.2},
        ... )
        >>> result.reason, result.epochs
        ('epochs', 10)
        >>> result.valid["loss"] < 0.01
        True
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
    own = _own_optimizer(model, optimizer, scheduler, scheduler_interval)
    if own and merge(settings).get("optimizer"):
        raise InputError(
            "Your own optimizer has its settings. Take the section optimizer out of `settings`."
        )
    named = own.settings() if own else optimizer
    chosen = RunSettings.parse(merge(settings, {"optimizer": named, "train": train}))
    chosen = _with_goal(chosen, checked(metrics))
    if own:
        own.require_goal(chosen.stop.goal_for(chosen.stop.metric or "loss"))
    if chosen.train.spark:
        raise InputError(
            "fit trains the model in this process. For Spark, give subspan.train a task function."
        )
    if isinstance(data, Iterator) and (chosen.train.workers or 1) > 1:
        raise InputError(
            "Workers cannot share a one-pass iterator. Use torchrun, and give each worker its own."
        )

    def work(group: Group, on_progress: OnProgress | None) -> Result:
        problem = Problem(model, loss, data, valid=valid, test=test, metrics=metrics)
        with taking_turns() as turns:
            task = ProblemTask(problem, chosen.train, group, debug)
            task.optimizer = own
            hooks = StepHooks(*(hook and turns.between(hook) for hook in (before_step, after_step)))
            with _training(model):
                return run_task(
                    task,
                    chosen,
                    out,
                    force=force,
                    on_progress=turns.between(on_progress),
                    on_epoch=on_epoch and turns.between(on_epoch),
                    hooks=hooks,
                )

    return launch(work, chosen.train, on_progress, out)


@contextmanager
def _training(model: nn.Module) -> Iterator[None]:
    """Train in a block, and then give the model back in its mode, with the same parts frozen."""
    was_evaluating = not model.training
    was_trainable = [p.requires_grad for p in model.parameters()]
    try:
        if was_evaluating:  # otherwise layers that the caller has frozen with eval() stay so
            model.train()
        yield
    finally:
        if was_evaluating:
            model.eval()
        for parameter, requires_grad in zip(model.parameters(), was_trainable, strict=True):
            parameter.requires_grad_(requires_grad)


def _with_goal(settings: RunSettings, metrics: MetricChoice) -> RunSettings:
    """Let a torchmetrics object say that lower is better, where no goal is given."""
    watched = metrics.get(settings.stop.metric or "")
    if settings.stop.goal or getattr(watched, "higher_is_better", None) is not False:
        return settings
    return settings.model_copy(update={"stop": settings.stop.model_copy(update={"goal": "min"})})


def _own_optimizer(
    model: nn.Module, optimizer: Any, scheduler: Any, interval: Interval | None
) -> OwnOptimizer | None:
    """Return the user's optimizer and scheduler, made if they were given as functions."""
    if callable(optimizer) and not isinstance(optimizer, type):
        optimizer = _make_optimizer(optimizer, model)
    is_scheduled = scheduler is not None or interval is not None
    if isinstance(scheduler, str) or (is_scheduled and not isinstance(optimizer, Optimizer)):
        raise InputError(
            "The scheduler is one of torch's, and needs your own optimizer. "
            "For one of subspan's, set schedule.name."
        )
    if not isinstance(optimizer, Optimizer):
        return None
    if callable(scheduler) and (scheduler := scheduler(optimizer)) is None:
        raise InputError("The scheduler function returned None. Let it return the scheduler.")
    return OwnOptimizer(optimizer, scheduler, interval)


def _make_optimizer(make: Callable[..., Any], model: nn.Module) -> Optimizer:
    wants_model = next(iter(inspect.signature(make).parameters), "") == "model"
    try:
        optimizer = make(model if wants_model else model.parameters())
    except (AttributeError, TypeError) as error:
        if not wants_model:
            error.add_note("To get the model, and not its parameters, name the argument `model`.")
        raise
    if not isinstance(optimizer, Optimizer):
        raise InputError(
            f"The optimizer function returned a {type(optimizer).__name__}. "
            "Let it return one torch optimizer."
        )
    return optimizer


def load_weights(run: PathLike, model: nn.Module) -> None:
    """Load a run's best weights into a model.

    An unfinished run gives its best weights so far, with a warning.

    Args:
        run: The folder that training wrote.
        model: A module with the same parameters and buffers as the one that was trained.

    Raises:
        InputError: If the folder holds no run, or its weights are damaged or do not fit the model.

    Example:
        >>> import tempfile, torch
        >>> x = torch.randn(64, 3)
        >>> trained = nn.Linear(3, 1)
        >>> fresh = nn.Linear(3, 1)
        >>> with tempfile.TemporaryDirectory() as run:
        ...     result = fit(trained, nn.MSELoss(), (x, x[:, :1]), out=run, epochs=1)
        ...     load_weights(run, fresh)
        >>> torch.equal(fresh.weight, trained.weight)
        True
    """
    folder = RunFolder(Path(run))
    folder.description()
    try:
        model.load_state_dict(folder.served_weights())
    except RuntimeError as error:
        raise InputError(f"The weights in {run} do not fit this model. {error}") from None

"""`fit` and `load`, and the model that they return."""

import io
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from subspan.kg.audit.audit import audit
from subspan.kg.evaluation.evaluate import evaluate
from subspan.kg.evaluation.quality import quality_of
from subspan.kg.families.given import user_settings
from subspan.kg.io.decisions import Decisions
from subspan.kg.io.options import Tables
from subspan.kg.queries.duplicates import duplicates
from subspan.kg.queries.explain import explain, rules
from subspan.kg.queries.export import export, nearest
from subspan.kg.queries.predict import predict
from subspan.kg.queries.score import score
from subspan.kg.queries.suggest import suggest
from subspan.kg.review.corrections import write_corrections
from subspan.kg.review.decide import decide
from subspan.kg.review.serve import serve
from subspan.kg.run import Run, RunLike
from subspan.runs.folder import RunFolder
from subspan.runs.notebook import metrics_as_html
from subspan.runs.settings import PathLike
from subspan.runtime import machine
from subspan.runtime.errors import InputError

_Temporary = tempfile.TemporaryDirectory[str]


class TrainedModel(Run):
    """A model of a graph, which `fit` and `load` return.

    Its methods are the functions of `subspan.kg` that take a run: `model.suggest(top=5)` is
    `kg.suggest(model, top=5)`. A model without a folder of its own lives in a temporary one, which
    is deleted with the model. Call `save` to keep it.
    """

    suggest = suggest
    predict = predict
    score = score
    explain = explain
    rules = rules
    nearest = nearest
    audit = audit
    duplicates = duplicates
    evaluate = evaluate
    decide = decide
    write_corrections = write_corrections
    export = export
    serve = serve

    def __init__(
        self, path: PathLike, device: str | None = None, temporary: _Temporary | None = None
    ) -> None:
        super().__init__(path, device)
        self._temporary = temporary

    @property
    def result(self) -> dict[str, Any]:
        """How training ended, as `subspan kg train --json` prints it. Empty if it has not."""
        result = self.folder.result() or {}
        return {key: value for key, value in result.items() if key not in ("weights", "elapsed")}

    @property
    def quality(self) -> dict[str, Any]:
        """How far to trust `suggest`. The first use takes about twice as long as that does.

        `review` is None until 30 suggestions have been decided. It then says how many of the
        `recent` ones were accepted, which is the best measure of the real list.

        `list` says how many of its `top` 100 and 1,000 are `expected` to be true. The rest is a
        trial: the same search, with the `hidden` test facts left out. `suggestions` says how many
        of them it `found`, and how many it `expected`. `test` and `baseline` are ranking metrics.
        """
        return quality_of(self)

    def update(
        self, new: Tables | None = None, *, out: PathLike | None = None, **options: Any
    ) -> "TrainedModel":
        """Return a new model that has learned new facts and the decisions. This one is unchanged.

        The arguments are those of `subspan.kg.update`, but the folder `out` is optional.
        """
        from subspan.kg.update import update

        path, temporary = folder_for(out)
        update(self, new, out=path, **options)
        return TrainedModel(path, self.device, temporary)

    def save(self, out: PathLike, *, force: bool = False) -> None:
        """Write the model and its decisions to a run folder, which it uses from then on.

        Args:
            out: A new or empty folder, or one that holds this same model.
            force: Replace another run in that folder. Its decisions are kept.
        """
        target = RunFolder(Path(out))
        self.folder.copy_to(target, force)
        no_facts = self.graph.named(self.graph.train[:0])
        Decisions(target.decisions).inherit(self.decisions, no_facts)
        TrainedModel.__init__(self, target.path, self.device)

    def __reduce__(self) -> tuple[Any, ...]:
        """A model in a temporary folder is pickled whole, so that the copy outlives it."""
        if not self._temporary:
            return super().__reduce__()
        with tempfile.TemporaryDirectory() as scratch:
            archive = shutil.make_archive(f"{scratch}/run", "zip", self.folder.path)
            return _unpacked, (Path(archive).read_bytes(), self.device)

    def __repr__(self) -> str:
        counts = ", ".join(f"{count:,} {name}" for name, count in self.graph.sizes().items())
        place = ", not saved" if self._temporary else f" in {self.folder.path}"
        return f"{self.settings.model}{place}: {counts}"

    def _repr_html_(self) -> str:
        metrics = {split: self.result.get(split, {}) for split in ("valid", "test", "baseline")}
        return metrics_as_html(repr(self), metrics)


def fit(data: Tables, out: PathLike | None = None, **options: Any) -> TrainedModel:
    """Train a model of a graph, and return it. It is a blend, unless `model` says otherwise.

    Args:
        data: The facts, in any form that `train` takes.
        out: A run folder to write, or to resume. Without one, call `save` to keep the model.
        **options: Any options of `train`, such as `model`, `preset`, `seed` or `labels`.

    Example:
        >>> from subspan import kg
        >>> facts = [(f"n{i}", f"plus{k}", f"n{i + k}") for i in range(200) for k in (1, 2)]
        >>> facts.remove(("n7", "plus2", "n9"))
        >>> model = kg.fit(facts, model="rules")
        >>> model.suggest(head="n7", top=1).row(0)[:3]
        ('n7', 'plus2', 'n9')
        >>> model.save("runs/gap")
    """
    from subspan.kg.train import train

    given = user_settings(options.get("config"), options.get("settings"), {})
    options["model"] = options.get("model") or given["task"].get("model", "blend")
    path, temporary = folder_for(out)
    train(data, path, **options)
    return TrainedModel(path, None, temporary)


def load(run: RunLike, device: str | None = None) -> TrainedModel:
    """Open a run folder as a model.

    The folder holds the names, the facts and the weights. So the input files are not needed, and on
    the CPU neither is torch.

    Args:
        run: A folder that training or `save` wrote. An unfinished run gives its best weights yet.
        device: Where to score: `cpu` (the default), `cuda`, `cuda:N` or `mps`.

    Raises:
        InputError: The folder holds no graph's run, is damaged, or is from a newer release.

    Example:
        >>> from subspan import kg
        >>> facts = [(f"n{i}", f"plus{k}", f"n{i + k}") for i in range(50) for k in (1, 2, 3)]
        >>> _ = kg.train(facts, "runs/line", epochs=5)
        >>> kg.load("runs/line").predict(head=["n1", "n2"], relation="plus1", top=3).height
        6
    """
    if not isinstance(run, TrainedModel):
        return TrainedModel(run.folder.path if isinstance(run, Run) else run, device)
    return run if run.is_on(device) else TrainedModel(run.folder.path, device, run._temporary)


def folder_for(out: PathLike | None) -> tuple[PathLike, _Temporary | None]:
    """Return the folder for a run, which without `out` is a temporary one."""
    if out is not None:
        return out, None
    if machine.is_under_torchrun():
        raise InputError(
            "Under torchrun, a temporary folder will not do. Name one that all workers see."
        )
    temporary = tempfile.TemporaryDirectory(prefix="subspan-", ignore_cleanup_errors=True)
    return temporary.name, temporary


def _unpacked(archive: bytes, device: str | None) -> TrainedModel:
    temporary = tempfile.TemporaryDirectory(prefix="subspan-", ignore_cleanup_errors=True)
    zipfile.ZipFile(io.BytesIO(archive)).extractall(temporary.name)
    return TrainedModel(temporary.name, device, temporary)

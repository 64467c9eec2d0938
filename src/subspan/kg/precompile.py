"""On first use, compile some of a model's kernels in a second process.

That process trains on a tiny graph, which puts the kernels in the cache. It leaves out the kernels
that the real run needs first, so the two processes compile different ones.
"""

import gc
import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue

from subspan.cluster.children import Child
from subspan.compiled.cache import cache_folder
from subspan.kg.families.registry import model_in
from subspan.kg.members.embeddings.specs import SPECS
from subspan.runs.settings import Table, flatten
from subspan.runtime import machine

_FACTS = [(f"n{i}", f"plus{k}", f"n{i + k}") for i in range(200) for k in (1, 2, 3)]


@contextmanager
def precompiling(given: Table) -> Iterator[None]:
    """Compile beside the block, unless a run of the model that is `given` has finished before."""
    model = model_in(given) or "transe"
    threads = flatten(given).get("train.threads") or machine.usable_cores()
    marker = cache_folder() / f"{model}.used"
    if model not in (*SPECS, "blend") or threads == 1 or marker.exists():
        yield
        return
    with tempfile.TemporaryDirectory() as folder, Child(SimpleQueue()) as child:
        child.call(f"{__name__}:_rehearse", model, Path(folder, "run"))
        yield
    with suppress(OSError):
        marker.touch()


def _rehearse(model: str, folder: Path) -> None:
    logging.disable()
    gc.disable()  # compiling makes millions of objects
    # A failure here costs only time. The real run meets it too, and reports it.
    with suppress(Exception), machine.using_threads(1):
        if model == "blend":
            _rehearse_rules(folder)
        else:
            _rehearse_steps(model, folder)


def _rehearse_rules(folder: Path) -> None:
    """Use all of a blend but its embeddings, which the real run trains first."""
    from subspan import kg

    kg.fit(_FACTS, folder, model="rules", settings={"blend.folds": 1, "blend.steps": 5}).suggest()


def _rehearse_steps(model: str, folder: Path) -> None:
    """Train without validating, which the real run does before its first step."""
    from subspan.cluster.group import ALONE
    from subspan.engine.run import run_task
    from subspan.kg.families.plan import planned
    from subspan.kg.io.read import read_graph
    from subspan.kg.members.embeddings.choose import training_task

    graph = read_graph(_FACTS, {})
    given = {"task": {"model": model}, "train": {"epochs": 1}, "stop": {"metric": "epoch_loss"}}
    settings = planned(graph, given, 1)
    task = training_task(graph, settings, ALONE, is_tested=False)
    task.is_validated = False
    run_task(task, settings, folder)

"""A blend's run, stage by stage: vectors, rules, evidence, the weigher, and the test.

The stages that learn by gradient are runs of their own, in the folder's `stages`, so each resumes
exactly. The others follow from those and the seed, and are computed again after an interruption.
"""

import logging
import math
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path

import numpy as np
import torch

from subspan.cluster.group import Group
from subspan.cluster.launch import Placement
from subspan.engine.epoch import OnEpoch
from subspan.engine.run import Result, claimed, run_task
from subspan.engine.settings import MAY_CHANGE, RunSettings
from subspan.engine.task import Metrics
from subspan.kg.blend.definition import Weigher
from subspan.kg.blend.examples import Examples, gather_examples
from subspan.kg.blend.members import Members
from subspan.kg.blend.predictor import BlendPredictor
from subspan.kg.blend.presets import FOLD_SHARE, member_defaults
from subspan.kg.blend.settings import FIRST_MEMBER, BlendSettings, BlendTaskSettings
from subspan.kg.blend.task import BATCH, WeigherTask
from subspan.kg.blend.validation import Validation, fit_scaling
from subspan.kg.graph.adjacency import adjacency_of
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.split import hold_out
from subspan.kg.predictor.metrics import baseline_ranks, summarize
from subspan.kg.predictor.ranker import Ranker
from subspan.kg.predictor.ranks import filtered_ranks
from subspan.kg.rules.mine import mine_rules
from subspan.kg.rules.settings import RuleSettings
from subspan.kg.vectors.memory import device_with_room
from subspan.kg.vectors.task import GraphRunSettings, GraphTask, SideTask
from subspan.kg.vectors.vectors import Vectors
from subspan.runs.folder import RunFolder
from subspan.runs.settings import Table, merge
from subspan.runtime import clock, machine, seeds
from subspan.runtime.progress import OnProgress, labelled

log = logging.getLogger(__name__)
_FEWEST_ANSWERS = 100  # among the candidates, for a weigher to be learned
_MOST_PASSES = 6  # over the examples; more would only overfit


class BlendRunSettings(GraphRunSettings):
    """The whole configuration of `blend` or `rules`. The usual sections are those of ComplEx."""

    # The weigher's steps are spread over the epochs, and the budget over the members.
    may_change = MAY_CHANGE - {"train.epochs", "train.budget"}

    task: BlendTaskSettings
    rules: RuleSettings = RuleSettings()
    blend: BlendSettings = BlendSettings()

    @property
    def members(self) -> tuple[str, ...]:
        """The names of the models with vectors."""
        return (FIRST_MEMBER, *self.blend.members) if self.task.model == "blend" else ()

    def of_member(self, model: str, graph: Graph, workers: int) -> GraphRunSettings:
        """Return the settings that train one of the `members`."""
        table = self.model_dump(include=set(GraphRunSettings.model_fields))
        if model != FIRST_MEMBER:
            table = member_defaults("fast", model, graph, workers=workers)
        budget = self.train.budget and self.train.budget / len(self.members) / (
            1 + self.blend.folds
        )
        given = {"task.model": model, "train.budget": budget}
        return GraphRunSettings.parse(merge(table, self.common(), given))

    def common(self) -> Table:
        """Return the settings that all stages have in common."""
        keys = {"seed", "checkpoint_every", *Placement.model_fields}
        return {"train": self.train.model_dump(include=keys)}


@dataclass(frozen=True)
class BlendResult(Result):
    """How a run of `blend` or `rules` ended. `valid` is out of fold, and `test` is the blend's."""

    parts: dict[str, Metrics]
    """The test metrics of each member alone. Those of `rules` are without any weigher."""


class BlendRun:
    """Takes a blend from wherever its folder stands to its result. Every worker calls `run`."""

    def __init__(
        self,
        graph: Graph,
        settings: BlendRunSettings,
        out: Path,
        group: Group,
        on_progress: OnProgress | None = None,
        on_epoch: OnEpoch | None = None,
    ) -> None:
        self.graph = graph
        self.settings = settings
        self.folder = RunFolder(out)
        self.group = group
        self.on_progress = on_progress
        self._on_epoch = on_epoch
        self._seconds = 0.0
        self._is_cut_short = False

    def fingerprint(self) -> Table:
        """Describe the data, so that a run is not resumed on other data."""
        return self.graph.fingerprint()

    def run(self, defaults: Table, force: bool = False, kind: type[Result] = BlendResult) -> Result:
        """Train and test, unless that is done. The arguments are as for `run_task`."""
        folder = self.folder
        group = self.group
        with claimed(folder, group, "kg", self.settings, defaults, self.fingerprint(), force):
            if earlier := None if force else group.lead(folder.result):  # sync
                stored = {field.name: earlier[field.name] for field in fields(kind)}
                return replace(kind(**stored), status="already_finished")
            group.lead(lambda: folder.begin(self.graph.to_state(), afresh=force))  # sync
            blend, trained = self._learn()  # sync
            ending = asdict(trained) | self.summary(blend)  # sync
            ending |= {"train_seconds": self._seconds}
            if self._is_cut_short:
                ending["reason"] = "budget"
            return kind(**group.lead(lambda: self._record(blend, ending)))  # sync

    def _learn(self) -> tuple[BlendPredictor, Result]:
        graph = self.graph
        seed = self.settings.train.seed
        fixed = self._fixed_blend(graph, self.member_task, "")
        own = self._examples(fixed, 0)
        taught = [own]
        for number in range(1, self.settings.blend.folds + 1):
            shares = FOLD_SHARE, 0.0
            rest, held, _ = hold_out(graph.train, seed + number, shares, trained_on=graph.valid)
            if held:
                fold = graph.with_splits((rest + graph.valid).index(), held)
                blend = self._fixed_blend(fold, self._fresh_task, f"Fold {number}")
                taught.append(self._examples(blend, number))
        validation = Validation(fixed, own, self.settings.task.valid_facts, self.group)  # sync
        return self._learn_weigher(fixed, Examples.join(taught), validation)

    def _fresh_task(self, model: str, graph: Graph) -> tuple[GraphTask, GraphRunSettings]:
        settings = self.settings.of_member(model, graph, self.group.size)
        device = device_with_room(graph, settings, self.group)  # sync
        return SideTask(graph, settings, device, self.group), settings

    def member_task(self, model: str, graph: Graph) -> tuple[GraphTask, GraphRunSettings]:
        """Return the task that gives the run one of its members, and that task's settings."""
        return self._fresh_task(model, graph)

    def _fixed_blend(
        self,
        graph: Graph,
        task_for: Callable[[str, Graph], tuple[GraphTask, GraphRunSettings]],
        fold: str,
    ) -> BlendPredictor:
        """Train a graph's members, and return them under a weigher that has learned nothing."""
        settings = self.settings
        on_progress = labelled(self.on_progress, fold) if fold else self.on_progress
        vectors: dict[str, Vectors] = {}
        for model in settings.members:
            task, member = task_for(model, graph.with_splits(graph.train, graph.valid))
            out = self.folder.stages / fold.lower().replace(" ", "-") / model
            progress = labelled(self.on_progress, f"{fold}, {model}" if fold else f"Member {model}")
            result = run_task(task, member, out, on_progress=progress)  # sync
            self._seconds += result.train_seconds
            self._is_cut_short |= result.reason == "budget"
            vectors[model] = task.model.vectors()
        with self._timed():
            evidence = graph.with_splits(graph.train)
            adjacency = adjacency_of(evidence.directed_train)
            seed = settings.train.seed
            rules = mine_rules(
                evidence.directed_train, adjacency, settings.rules, seed, on_progress
            )
            members = Members(evidence, vectors, rules, settings.blend, adjacency)
        weigher = self._new_weigher(torch.zeros(1, members.shape[1]), networks=1)
        return BlendPredictor(graph, members, weigher.weights(), [0.0, 1.0])

    def _new_weigher(self, sample: torch.Tensor, networks: int) -> Weigher:
        random = seeds.generator(self.settings.train.seed, "weigher")
        relations = 2 * len(self.graph.relations)
        return Weigher(sample, relations, networks, self.settings.blend.width, random)

    def _examples(self, blend: BlendPredictor, fold: int) -> Examples:
        random = np.random.default_rng([self.settings.train.seed, fold])
        on_progress = labelled(self.on_progress, f"Fold {fold}") if fold else self.on_progress
        with self._timed():
            return gather_examples(blend, blend.graph.valid, random, self.group, on_progress)

    def _learn_weigher(
        self, fixed: BlendPredictor, examples: Examples, validation: Validation
    ) -> tuple[BlendPredictor, Result]:
        graph = self.graph
        settings = self._weigher_settings(examples)
        # No weight may depend on the test facts, so their number is used only in the scaling.
        lacking = len(graph.valid) or len(graph.train) / 20
        truly_lacking = len(graph.test) or lacking
        threads = machine.thread_count()
        with machine.using_threads(threads):  # which puts torch's count back afterwards
            torch.set_num_threads(1)
            sample = examples.features[::17][examples.candidates[::17] >= 0]
            model = self._new_weigher(
                torch.from_numpy(sample).float(), self.settings.blend.networks
            )
            task = WeigherTask(model, examples, validation, lacking, settings.train, self.group)
            progress = labelled(self.on_progress, "Weigher")
            out = self.folder.stages / "weigher"
            result = run_task(task, settings, out, on_progress=progress, on_epoch=self._on_epoch)
            rows = np.flatnonzero(examples.parts() < model.networks)
            scaling = fit_scaling(
                task.out_of_fold(rows),
                examples.is_answer[rows],
                examples.weights[rows, None],
                examples.held_out[rows, None] / truly_lacking,
                math.log(truly_lacking / lacking),
            )
            result = replace(result, status="finished", valid=task.evaluate("valid"))
        self._seconds += result.train_seconds
        return BlendPredictor(graph, fixed.members, model.weights(), scaling), result

    def _weigher_settings(self, examples: Examples) -> RunSettings:
        steps = min(self.settings.blend.steps, _MOST_PASSES * len(examples.heads) // BATCH)
        if (answers := int(examples.is_answer.sum())) < _FEWEST_ANSWERS:
            log.warning(
                "Only %d held-out answers were proposed, too few to learn a weigher from. "
                "A fixed one is used, and its probabilities are rough.",
                answers,
            )
            steps = 0
        epochs = self.settings.train.epochs if steps else 0
        table = {
            "train": {"epochs": epochs, "batches": max(1, round(steps / max(epochs, 1)))},
            "optimizer": {"name": "adamw", "lr": 0.01, "weight_decay": 0.01},
            "schedule": {"name": "linear", "warmup": steps // 20},
            # Validation ranks are filtered by the test facts, so they may choose nothing.
            "stop": {"metric": "epoch_loss", "every": max(1, epochs // 5)},
            "outer": {"every": 4},
        }
        return RunSettings.parse(merge(self.settings.common(), table))

    def summary(self, blend: BlendPredictor) -> Table:
        """Return the fields of the result that take the finished blend."""
        graph = self.graph
        test = graph.test.with_inverses()

        def ranks(ranker: Ranker, name: str) -> np.ndarray:
            progress = labelled(self.on_progress, name)
            return filtered_ranks(ranker.on(graph), test, progress, self.group)  # sync

        members = blend.members
        parts = dict(zip(members.vectors, members.scorers, strict=False)) | {"rules": members.rules}
        self.test_ranks = ranks(blend, "Test")
        return {
            "test": summarize(self.test_ranks),
            "parts": {
                name: summarize(ranks(part, f"Test of {name}")) for name, part in parts.items()
            },
            "baseline": summarize(baseline_ranks(graph, test)),
        }

    def _record(self, blend: BlendPredictor, ending: Table) -> Table:
        folder = self.folder
        name, sha = folder.save_weights(0, blend.to_state(), "numpy")
        calibrated = blend.calibrated(self.graph.valid or self.graph.train, None, self.on_progress)
        folder.save_calibration(vars(calibrated.calibration), sha)
        shutil.copyfile(RunFolder(folder.stages / "weigher").metrics, folder.metrics)
        ending = ending | {"weights_sha256": sha}
        folder.save_result(ending | {"weights": name, "elapsed": self._seconds})
        for stage in [*folder.stages.glob("fold-*"), folder.stages / "weigher"]:
            shutil.rmtree(stage, ignore_errors=True)  # the members stay, for updates
        return ending

    @contextmanager
    def _timed(self) -> Iterator[None]:
        start = clock.now()
        yield
        self._seconds += clock.now() - start

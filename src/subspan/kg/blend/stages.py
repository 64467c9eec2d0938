"""A blend's run, stage by stage: text, vectors, rules, evidence, the weigher, and the test.

The stages that learn by gradient are runs of their own, in the folder's `stages`, so each resumes
exactly. The others follow from those and the seed, and are computed again after an interruption.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path

import numpy as np

from subspan.cluster.group import Group
from subspan.engine.hooks import OnEpoch
from subspan.engine.run import Result, claimed, run_task
from subspan.engine.settings import RunSettings
from subspan.engine.task import Metrics
from subspan.kg.blend.examples import Examples, gather_examples
from subspan.kg.blend.learn import fixed_blend, train_reranker
from subspan.kg.blend.members import Members
from subspan.kg.blend.predictor import BlendPredictor
from subspan.kg.blend.presets import FOLD_SHARE
from subspan.kg.blend.run_settings import BlendRunSettings
from subspan.kg.blend.validation import Validation
from subspan.kg.graph.adjacency import adjacency_of
from subspan.kg.graph.attributes import Attributes
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.split import hold_out
from subspan.kg.members.attributes import Content
from subspan.kg.members.embeddings.choose import training_task
from subspan.kg.members.embeddings.evaluation import EvaluatedTask
from subspan.kg.members.rules.mine import mine_rules
from subspan.kg.members.text.encoder import Encodings, encode, require_encoder
from subspan.kg.ranking.kernels import Ranks
from subspan.kg.ranking.metrics import baseline_ranks, summarize
from subspan.kg.ranking.ranker import Ranker
from subspan.kg.ranking.ranks import filtered_ranks
from subspan.runs.folder import RunFolder
from subspan.runs.settings import Table
from subspan.runs.storage import load_state, save_state
from subspan.runtime import clock, machine
from subspan.runtime.errors import InputError
from subspan.runtime.progress import OnProgress, labelled

MAX_QUERIES = 2 * 10**9
"""Entities times relations. The index has two bits for each, and several steps visit them all."""


@dataclass(frozen=True)
class BlendResult(Result):
    """How a run of `blend` or `rules` ended. `valid` is out of fold, and `test` is the blend's."""

    parts: dict[str, Metrics]
    """The test metrics of each member alone. Those of `rules` are without any weigher."""

    def _rows(self) -> dict[str, Metrics]:
        return super()._rows() | {f"test, {name} alone": row for name, row in self.parts.items()}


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
        if len(graph.entities) * len(graph.relations) > MAX_QUERIES:
            raise InputError(
                f"{len(graph.entities):,} entities and {len(graph.relations):,} relations are past "
                f"the limit of a blend, which is that their product is at most {MAX_QUERIES:,}. "
                "Use --model complex."
            )
        self.graph = graph
        self.settings = settings
        self.folder = RunFolder(out)
        self.group = group
        self.on_progress = on_progress
        self._on_epoch = on_epoch
        self.tested = graph.test
        self.test_ranks: Ranks = np.empty(0)
        """Set by `summary`."""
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
            group.lead(self.check_encoder)  # sync
            group.lead(lambda: folder.begin(self.graph.to_state(), afresh=force))  # sync
            blend, trained = self._learn()  # sync
            ending = asdict(trained) | self.summary(blend)  # sync
            ending |= {"train_seconds": self._seconds}
            if self._is_cut_short:
                ending["reason"] = "budget"
            return kind(**group.lead(lambda: self._record(blend, ending)))  # sync

    def _learn(self) -> tuple[BlendPredictor, Result]:
        graph = self.graph
        settings = self.settings
        with self._timed(0):
            content = Content.relevant(graph, self.group.lead(self._encodings))  # sync
        fixed = fixed_blend(graph, self._members(graph, content, 0))  # sync
        taught = [self._examples(fixed, 0)]  # sync
        validation = Validation(fixed, taught[0], settings.task.valid_facts, self.group)  # sync
        for fold in range(1, settings.blend.folds + 1):
            seed = settings.train.seed + fold
            rest, held, _ = hold_out(graph.train, seed, (FOLD_SHARE, 0), trained_on=graph.valid)
            if held:
                other = graph.with_splits(rest.union(graph.valid), held)
                members = self._members(other, content, fold)  # sync
                taught.append(self._examples(fixed_blend(other, members), fold))  # sync
        examples = Examples.join(taught)
        taught.clear()
        out = self.folder.stages / "weigher"
        on_progress = labelled(self.on_progress, "Weigher")
        blend, result = train_reranker(  # sync
            fixed, examples, validation, settings, out, self.group, on_progress, self._on_epoch
        )
        self._seconds += result.train_seconds
        return blend, result

    def member_task(self, model: str, graph: Graph, fold: int) -> tuple[EvaluatedTask, RunSettings]:
        """Return the task that trains one member, and its settings. Fold 0 is the run itself."""
        settings = self.settings.of_member(model, graph, self.group.size)
        settings = self.settings.as_begun(settings, self._stage(model, fold), self.group)  # sync
        return training_task(graph, settings, self.group, is_tested=False), settings  # sync

    def _stage(self, model: str, fold: int) -> Path:
        return self.folder.stages / (f"fold-{fold}" if fold else "") / model

    def check_encoder(self) -> None:
        """Refuse a mistaken `--text-model`, before the folder records it or loses a run."""
        if model := self.settings.blend.text_model:
            require_encoder(self.graph, model)

    def encode(self, model: str) -> Encodings:
        """Return the vectors of the entities' text."""
        return encode(self.graph, model, self.on_progress)

    def _encodings(self) -> Encodings | None:
        """Encode the text once. It is slow, and its last bits may depend on the threads."""
        model = self.settings.blend.text_model
        path = self.folder.encodings
        if model and not path.exists():
            with machine.using_threads(self.settings.train.threads):
                save_state(path, self.encode(model)._asdict(), "numpy")
        return Encodings(**load_state(path, "numpy")) if model else None

    def _members(self, graph: Graph, content: Content, fold: int) -> Members:
        settings = self.settings
        untested = graph.with_splits(graph.train, graph.valid).described_by(Attributes())
        vectors = {}
        for model in settings.members:
            task, member = self.member_task(model, untested, fold)  # sync
            label = f"Fold {fold}, {model}" if fold else f"Member {model}"
            progress = _without_detail(labelled(self.on_progress, label))
            result = run_task(task, member, self._stage(model, fold), on_progress=progress)  # sync
            self._seconds += result.train_seconds
            self._is_cut_short |= result.reason == "budget"
            vectors[model] = task.vectors().whole()
        with self._timed(fold) as on_progress:
            evidence = graph.with_splits(graph.train)
            facts = evidence.directed_train
            adjacency = adjacency_of(facts)
            rules = mine_rules(facts, adjacency, settings.rules, settings.train.seed, on_progress)
            return Members(evidence, vectors, rules, content, settings.blend, adjacency)

    def _examples(self, blend: BlendPredictor, fold: int) -> Examples:
        random = np.random.default_rng([self.settings.train.seed, fold])
        with self._timed(fold) as on_progress:
            return gather_examples(blend, random, self.group, on_progress)  # sync

    def summary(self, blend: BlendPredictor) -> Table:
        """Return the fields of the result that take the finished blend."""
        graph = self.graph
        test = self.tested.with_inverses()

        def ranks(ranker: Ranker, name: str) -> Ranks:
            progress = labelled(self.on_progress, name)
            return filtered_ranks(ranker.with_known(graph), test, progress, self.group)  # sync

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
        folder.encodings.unlink(missing_ok=True)  # they are among the weights now
        for stage in [*folder.stages.glob("fold-*"), folder.stages / "weigher"]:
            shutil.rmtree(stage, ignore_errors=True)  # the members stay, for updates
        return ending

    @contextmanager
    def _timed(self, fold: int) -> Iterator[OnProgress | None]:
        """Count a block as training time, and give it the callback for its progress."""
        start = clock.now()
        yield labelled(self.on_progress, f"Fold {fold}") if fold else self.on_progress
        self._seconds += clock.now() - start


def _without_detail(on_progress: OnProgress | None) -> OnProgress | None:
    """A member is validated only before and after, so its bar would show the untrained MRR."""
    return (lambda done: on_progress(done._replace(detail=""))) if on_progress else None

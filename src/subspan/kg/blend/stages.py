"""Train a blend, stage by stage: the members, the reranker, and the test.

A stage that learns by gradient is a run of its own in the folder's `stages`, so it resumes exactly.
The rules and the examples of each fold are stored there too, until the blend is finished.
"""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, fields, replace
from functools import partial
from pathlib import Path

import numpy as np

from subspan.cluster.stored import sync_stored
from subspan.engine.run import Result, claimed, run_task
from subspan.engine.settings import RunSettings
from subspan.kg.blend.ensemble import Ensemble
from subspan.kg.blend.examples import Examples, gather_examples
from subspan.kg.blend.learn import train_reranker, untrained_blend
from subspan.kg.blend.predictor import BlendPredictor
from subspan.kg.blend.presets import FOLD_SHARE
from subspan.kg.blend.run_settings import BlendRunSettings
from subspan.kg.blend.validation import Validation
from subspan.kg.graph.attributes import Attributes
from subspan.kg.graph.facts import Facts
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.split import hold_out, latest
from subspan.kg.job import Job
from subspan.kg.members.embeddings.choose import training_task
from subspan.kg.members.embeddings.evaluation import EvaluatedTask, announce_sample
from subspan.kg.members.embeddings.vectors import Vectors
from subspan.kg.members.evidence import Evidence
from subspan.kg.members.member import Training
from subspan.kg.members.registry import MEMBERS
from subspan.kg.members.text.encoder import Encodings, encode, require_encoder
from subspan.kg.ranking.kernels import Ranks
from subspan.kg.ranking.metrics import baseline_ranks, summarize
from subspan.kg.ranking.ranker import Ranker
from subspan.kg.ranking.ranks import filtered_ranks
from subspan.kg.results import BlendResult
from subspan.runs.folder import RunFolder
from subspan.runs.settings import Table
from subspan.runtime import clock, machine, progress
from subspan.runtime.progress import OnProgress, labelled
from subspan.runtime.version import __version__

_OTHERS = 3000  # queries without a held-out answer, that the reranker learns from in each fold
_OTHERS_IN_ALL = 4500  # unless the folds together would have more than this


class BlendTraining:
    """Takes a blend from wherever its folder stands to its result. Every worker calls `run`."""

    result_type: type[Result] = BlendResult

    def __init__(self, graph: Graph, settings: BlendRunSettings, job: Job) -> None:
        self.graph = graph
        self.settings = settings
        self.job = job
        self.folder = job.folder
        self.group = job.group
        self.tested = graph.test.sample(settings.task.test_facts or len(graph.test))
        self.test_ranks: Ranks = np.empty(0)
        """Set by `summary`."""
        self._seconds = 0.0
        self._is_out_of_time = False

    def fingerprint(self) -> Table:
        """Describe the data, so that a run is not resumed on other data."""
        return self.graph.fingerprint()

    def run(self, defaults: Table) -> Result:
        """Train and test, unless that is done. The folder records the preset's `defaults`."""
        folder = self.folder
        group = self.group
        force = self.job.force
        kind = self.result_type
        with claimed(folder, group, "kg", self.settings, defaults, self.fingerprint(), force):
            if earlier := None if force else group.lead(folder.result):  # sync
                stored = {field.name: earlier[field.name] for field in fields(kind)}
                return replace(kind(**stored), status="already_finished")
            group.lead(self.check_encoder)  # sync
            group.lead(lambda: folder.begin(self.graph.to_state(), afresh=force))  # sync
            blend, trained = self._train_reranker(self._fit_members())  # sync
            ending = asdict(trained) | self.summary(blend)  # sync
            ending["train_seconds"] = self._seconds
            if self._is_out_of_time:
                ending["reason"] = "budget"
            return kind(**group.lead(lambda: self._save(blend, ending)))  # sync

    def _fit_members(self) -> Ensemble:
        with self._timed():
            encodings = self._sync_encodings()
            training = self._training(self.graph, 0)._replace(encodings=encodings)
            evidence = Evidence(self.graph, self.settings.blend)
            members = [each for kind in MEMBERS for each in kind.fit(evidence, training)]  # sync
            return Ensemble(evidence, members)

    def _train_reranker(self, ensemble: Ensemble) -> tuple[BlendPredictor, Result]:
        progress.announce("Training the reranker")
        settings = self.settings
        blend = untrained_blend(self.graph, ensemble)
        parts = self._sync_examples(0, partial(self._examples, blend, 0))
        sizes = settings.task.valid_facts, settings.blend.networks
        validation = Validation(blend, parts[0], *sizes, self.group)  # sync
        for fold in range(1, settings.blend.folds + 1):
            parts += self._sync_examples(fold, partial(self._examples_of_fold, ensemble, fold))
        examples = Examples.join(parts)
        parts.clear()
        stage = RunFolder(self.folder.stages / "reranker")
        job = self.job._replace(
            folder=stage, on_progress=labelled(self.job.on_progress, "Reranker")
        )
        blend, result = train_reranker(blend, examples, validation, settings, job)  # sync
        self._seconds += result.train_seconds
        return blend, result

    def _examples_of_fold(self, ensemble: Ensemble, fold: int) -> list[Examples]:
        """Hold out other facts, and fit all members again without them."""
        graph = fold_of(self.graph, fold, self.settings.train.seed)
        if not graph.valid:
            return []
        with self._timed():
            training = self._training(graph, fold)
            evidence = Evidence(graph, self.settings.blend)
            members = [member.refit(evidence, training) for member in ensemble.members]  # sync
        return self._examples(untrained_blend(graph, Ensemble(evidence, members)), fold)  # sync

    def _sync_examples(self, fold: int, gather: Callable[[], list[Examples]]) -> list[Examples]:
        """Return a fold's examples. Once they are stored, its members are not needed again."""
        before = self._seconds

        def compute() -> Table:
            parts = gather()  # sync
            return {"parts": parts, "seconds": self._seconds - before, "late": self._is_out_of_time}

        stored = self._sync_stage(fold, "examples", compute)
        self._seconds = before + stored["seconds"]
        self._is_out_of_time |= stored["late"]
        return [Examples(*part) for part in stored["parts"]]

    def _sync_stage(self, fold: int, name: str, compute: Callable[[], Table]) -> Table:
        # Another version may have other features, so it does not take these.
        path = self.folder.fold(fold) / f"{name}-{__version__}.safetensors"
        return sync_stored(path, compute, self.group)

    def _training(self, graph: Graph, fold: int) -> Training:
        settings = self.settings
        without_test = graph.with_splits(graph.train, graph.valid)
        return Training(
            graph=without_test,
            seed=settings.train.seed,
            rules=settings.rules,
            embedding_models=settings.embedding_models,
            train_embeddings=partial(self._train_embeddings, without_test, fold),
            encodings=None,
            on_progress=self._progress_of(fold),
            group=self.group,
            stage=partial(self._sync_stage, fold),
        )

    def _train_embeddings(self, graph: Graph, fold: int, model: str) -> Vectors:
        label = f"Fold {fold}, {model}" if fold else f"Member {model}"
        on_progress = labelled(self.job.on_progress, label)
        if not fold:
            progress.announce("Training embeddings")
        start = clock.now()
        bare = replace(graph.with_attributes(Attributes()), ontology=(), given_ontology=None)
        task, settings = self.member_task(model, bare, fold)  # sync
        task.is_validated = False
        result = run_task(task, settings, self._stage(model, fold), on_progress=on_progress)  # sync
        # The stage's own time, which covers all its resumes, replaces what `_timed` will count.
        self._seconds += result.train_seconds - (clock.now() - start)
        self._is_out_of_time |= result.reason == "budget"
        return task.vectors().whole()

    def member_task(self, model: str, graph: Graph, fold: int) -> tuple[EvaluatedTask, RunSettings]:
        """Return the task that trains one embedding model, and its settings. Fold 0 is the run."""
        settings = self.settings.of_member(model, graph, self.group.size)
        settings = self.settings.as_begun(settings, self._stage(model, fold), self.group)  # sync
        return training_task(graph, settings, self.group, is_tested=False), settings  # sync

    def _stage(self, model: str, fold: int) -> Path:
        return (self.folder.fold(fold) if fold else self.folder.stages) / model

    def check_encoder(self) -> None:
        """Refuse a wrong `text_model`, before the folder records it or discards an earlier run."""
        if model := self.settings.blend.text_model:
            require_encoder(self.graph, model)

    def encode(self, model: str) -> Encodings:
        """Return the vectors of the entities' text."""
        return encode(self.graph, model, self.job.on_progress)

    def _sync_encodings(self) -> Table | None:
        """Encode the text only once. It is slow, and its last bits may depend on the threads."""
        if not (model := self.settings.blend.text_model):
            return None

        def compute() -> Table:
            encodings: Table = {}
            with machine.using_threads(self.settings.train.threads):
                self.group.lead(lambda: encodings.update(self.encode(model)._asdict()))  # sync
            return self.group.gather_arrays(encodings)[0]  # sync

        return sync_stored(self.folder.encodings, compute, self.group)

    def _examples(self, blend: BlendPredictor, fold: int) -> list[Examples]:
        random = np.random.default_rng([self.settings.train.seed, fold])
        most = self.settings.blend.queries
        others = min(_OTHERS_IN_ALL // (1 + self.settings.blend.folds), _OTHERS)
        with self._timed():
            on_progress = self._progress_of(fold)
            return [gather_examples(blend, most, others, random, self.group, on_progress)]  # sync

    def summary(self, blend: BlendPredictor) -> Table:
        """Test the finished blend, and return those fields of the result."""
        progress.announce("Testing")
        graph = self.graph
        test = self.tested.with_inverses()
        announce_sample(self.tested, graph)

        def ranks(ranker: Ranker, label: str) -> Ranks:
            on_progress = labelled(self.job.on_progress, label)
            return filtered_ranks(ranker.with_known(graph), test, on_progress, self.group)  # sync

        self.test_ranks = ranks(blend, "Test")
        parts = {}
        for member in blend.ensemble.members:
            if ranker := member.ranker():
                parts[member.name] = summarize(ranks(ranker, f"Test of {member.name}"))
        baseline = summarize(baseline_ranks(graph, test))
        return {"test": summarize(self.test_ranks), "parts": parts, "baseline": baseline}

    def _save(self, blend: BlendPredictor, ending: Table) -> Table:
        folder = self.folder
        name, sha = folder.save_weights(0, blend.to_state(), "numpy")
        facts = self.graph.valid or self.graph.train
        folder.save_calibration(vars(blend.fit_calibration(facts, None, self.job.on_progress)), sha)
        shutil.copyfile(RunFolder(folder.stages / "reranker").metrics, folder.metrics)
        ending = ending | {"weights_sha256": sha}
        folder.save_result(ending | {"weights": name, "elapsed": self._seconds})
        folder.encodings.unlink(missing_ok=True)  # they are among the weights now
        for stage in folder.stages.iterdir():
            if stage.name not in self.settings.embedding_models:  # an update continues those
                shutil.rmtree(stage, ignore_errors=True)
        return ending

    def _progress_of(self, fold: int) -> OnProgress | None:
        return labelled(self.job.on_progress, f"Fold {fold}") if fold else self.job.on_progress

    @contextmanager
    def _timed(self) -> Iterator[None]:
        """Count a block as training time."""
        start = clock.now()
        yield
        self._seconds += clock.now() - start


def fold_of(graph: Graph, fold: int, seed: int) -> Graph:
    """Return a graph whose validation facts are some of the training facts. Folds count from 1.

    With dates, each fold is an earlier window of time, and has only what came before to train on.
    """
    dates = graph.dates
    if dates and graph.time_cut is not None:
        past: Facts = graph.train.select(dates.of(graph.train) <= graph.time_cut)
        window = past[:0]
        for _ in range(fold):
            past, window, _ = latest(past, dates, round(FOLD_SHARE * len(past)), seed)
        return graph.with_splits(past.index(), window.index())
    rest, held_out, _ = hold_out(graph.train, seed + fold, (FOLD_SHARE, 0), trained_on=graph.valid)
    return graph.with_splits(rest.union(graph.valid), held_out)

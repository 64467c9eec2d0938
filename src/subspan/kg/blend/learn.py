"""Train the reranker on examples, and fit the scaling of its logits."""

import logging
import math
from dataclasses import replace

import numpy as np
import torch

from subspan.cluster.group import Group
from subspan.engine.run import Result
from subspan.engine.settings import RunSettings
from subspan.kg.blend.ensemble import GUESS, Ensemble
from subspan.kg.blend.examples import Examples
from subspan.kg.blend.predictor import BlendPredictor
from subspan.kg.blend.reranker import Reranker, fixed_weights
from subspan.kg.blend.run_settings import BlendRunSettings
from subspan.kg.blend.task import BATCH, RerankerModel, RerankerTask
from subspan.kg.blend.validation import Validation
from subspan.kg.calibration.blend import Scaling
from subspan.kg.graph.facts import Flags, Ids
from subspan.kg.graph.graph import Graph
from subspan.kg.job import Job
from subspan.kg.matching.finder import UNDECIDED, Finder
from subspan.runs.settings import merge
from subspan.runtime import machine

log = logging.getLogger(__name__)
_FEWEST_ANSWERS = 100  # among the candidates, for a reranker to be learned
_MOST_PASSES = 6  # over the examples; more would only overfit


def untrained_blend(graph: Graph, ensemble: Ensemble) -> BlendPredictor:
    """Return the members with a reranker that has learned nothing, and gives the fixed guess."""
    reranker = Reranker([GUESS], fixed_weights(1, 2 * len(graph.relations)))
    return BlendPredictor(graph, ensemble, reranker, Scaling())


def train_reranker(
    untrained: BlendPredictor,
    examples: Examples,
    validation: Validation,
    settings: BlendRunSettings,
    job: Job,
) -> tuple[BlendPredictor, Result]:
    """Train in the job's folder, and return the finished blend. This is a collective call."""
    graph = untrained.graph
    training = settings.as_begun(
        _training_settings(settings, examples), job.folder.path, job.group
    )  # sync
    # No weight may depend on the test facts, so their number is used only in the scaling.
    assumed = graph.with_splits(graph.train, graph.valid).lacking
    with machine.using_threads(None):  # which puts torch's count back afterwards
        torch.set_num_threads(1)
        sizes = 2 * len(graph.relations), settings.blend.networks, settings.blend.width
        model = RerankerModel(examples, *sizes, settings.train.seed)
        task = RerankerTask(model, examples, validation, assumed, training.train, job.group)
        result = job._replace(force=False).run_task(task, training)  # sync
        result = replace(result, status="finished", valid=task.evaluate("valid"))
        rows = np.flatnonzero(examples.parts() < settings.blend.networks)
        logits = task.logits(rows, True)  # sync
        # The networks' mean is less extreme than any one of them, and ranks at least as well. So
        # the scaling is fitted to the mean's values, in the order that was found out of fold.
        together = task.logits(rows, False)  # sync
        logits.flat[np.argsort(logits, None, "stable")] = np.sort(together, None)
    # Candidates that could not be held out would all count as false.
    is_eligible = graph.can_be_held_out
    weights = (examples.weights * is_eligible[examples.heads])[rows, None]
    weights = weights * is_eligible[examples.candidates[rows]]
    weights = weights * ~_sync_given_away(graph, examples, rows, job.group)
    ratios = examples.held_out[rows, None] / graph.lacking
    offset = math.log(graph.lacking / assumed)
    scaling = Scaling.fit(logits, examples.is_answer[rows], weights, ratios, offset)
    if not (graph.test and result.epochs):  # then nothing shows how many facts the graph lacks
        scaling = scaling._replace(others=0.0)
    _, features = untrained.ensemble.layout
    reranker = Reranker(features, model.weights())
    return BlendPredictor(graph, untrained.ensemble, reranker, scaling), result


def _sync_given_away(graph: Graph, examples: Examples, rows: Ids, group: Group) -> Flags:
    """Find the candidates that a duplicate states. They are easy, and are never suggested."""
    if graph.train.is_on_disk:  # too large to search for duplicates
        return np.zeros(examples.candidates[rows].shape, np.bool_)
    graph = graph.with_splits(graph.train, graph.valid)
    candidates = examples.candidates[rows].clip(0)
    ends = examples.heads[rows, None], examples.relations[rows, None], candidates.astype(np.int64)
    facts = graph.facts_of(*ends).converted(np.ravel)
    twins = Finder(graph, group=group).twins(UNDECIDED, None)  # sync
    return twins.are_repeats(facts, graph.known).reshape(candidates.shape)


def _training_settings(settings: BlendRunSettings, examples: Examples) -> RunSettings:
    steps = min(settings.blend.steps, _MOST_PASSES * len(examples.heads) // BATCH)
    if (answers := int(examples.is_answer.sum())) < _FEWEST_ANSWERS:
        log.warning(
            "Only %d held-out answers were proposed, too few to train the reranker. "
            "A fixed formula is used, and its probabilities are rough.",
            answers,
        )
        steps = 0
    epochs = settings.train.epochs if steps else 0
    table = {
        "train": {"epochs": epochs, "batches": max(1, round(steps / max(epochs, 1)))},
        "optimizer": {"name": "adamw", "lr": 0.01, "weight_decay": 0.01},
        "schedule": {"name": "linear", "warmup": steps // 20},
        # Validation ranks are filtered by the test facts, so they may choose nothing.
        "stop": {"metric": "epoch_loss", "every": max(3, epochs // 4)},
        "outer": {"every": 4},
    }
    return RunSettings.parse(merge(settings.common(), table))

"""Preset settings. They depend only on the graph's numbers of facts, entities and relations.

The constants were chosen on the validation facts of graphs from 560 to 272,000 facts.
"""

import math
from typing import NamedTuple

from subspan.kg.graph.graph import Graph
from subspan.kg.members.embeddings.specs import SPECS, ModelSpec
from subspan.runs.settings import Table, merge

_NUMBERS = 2**29  # floats in the entity table (2 GB), above which `task.dim` shrinks
_WORK_PER_VISIT = 400  # the cost of training on a fact, apart from its negatives, in scores
_TESTED_NUMBERS = 10**13  # floats that a partitioned run's test compares: minutes on two cores


class _Size(NamedTuple):
    entities: int
    relations: int  # inverses included
    visits: int  # training examples in an epoch: each fact and its inverse
    valid: int

    @property
    def is_sparse(self) -> bool:
        """Whether entities have few facts. Then their neighbours matter more than their type."""
        return self.visits < 12 * self.entities

    def epochs(self, effort: float, least: float = 1e6) -> int:
        """Return the epochs that visit an entity 150 times per unit of effort, within bounds."""
        visits = min(max(150 * effort * self.entities, least), 2e8 * effort)
        return min(max(round(visits / self.visits), 2), 200)

    def dim(self, spec: ModelSpec, is_best: bool) -> int:
        """Return the model's usual `task.dim`, or less for a small graph or a huge one."""
        numbers_each, point_numbers, _ = spec.widths(1, 1)
        wanted = (spec.best_width if is_best else 256) // point_numbers
        wanted //= 2 if self.entities < 1500 else 1
        room = max(64, _NUMBERS // self.entities // 32 * 32)  # kernels work in units of 32 numbers
        return min(wanted, room // numbers_each)


def _size_of(graph: Graph) -> _Size:
    visits = 2 * len(graph.train)
    return _Size(len(graph.entities), 2 * len(graph.relations), visits, len(graph.valid))


def usual_dim(preset: str, model: str, graph: Graph) -> int:
    """Return the `task.dim` of `fast` or `best`, before any reduction for speed."""
    return _size_of(graph).dim(SPECS[model], preset == "best")


def defaults(
    preset: str,
    model: str,
    graph: Graph,
    optimizer: str | None = None,
    workers: int = 1,
    norm: int = 1,
) -> Table:
    """Return a preset's settings for this model, graph, optimizer and norm."""
    spec = SPECS[model]
    size = _size_of(graph)
    visits = size.visits
    if preset == "openke":
        table = _classic(spec, size)
        visits //= 2
    else:
        family = _bilinear if spec.is_bilinear else _distance
        table = family(spec, size, preset == "best")
        table = merge(table, _batches(size, 2048), {"schedule.name": "linear"})
        table = merge(table, {"task.quantize": preset == "fast"})
        if preset == "fast" and not (size.is_sparse or spec.projects):
            table = merge(table, _short_run(spec, size, table))
        if norm == 2:
            table = merge(table, _euclidean(size))
    if optimizer not in (None, table["optimizer"]["name"]):
        table = _with_optimizer(table, str(optimizer), spec.is_bilinear)
    outer = {"outer": rounds(size.entities, visits, table, workers)}
    named = {"task": {"model": model, "preset": preset}}
    return merge(table, _validation(spec, size, table), outer, named)


def epoch_cost(graph: Graph, table: Table) -> int:
    """Return a number proportional to the time of one epoch with these settings."""
    return int(table["task"]["dim"]) * _visit_cost(len(graph.entities), table)


def _visit_cost(entities: int, table: Table) -> int:
    negatives = table["task"]["negatives"]
    return _WORK_PER_VISIT + (entities if negatives == "all" else int(negatives))


def rounds(entities: int, visits: int, table: Table, workers: int) -> Table:
    """Return the `outer` settings. Each round visits an entity about 12 / (workers − 1) times."""
    count = max(1, round(visits / entities * max(workers - 1, 1) / 12))
    every = math.ceil(visits / table["train"]["batch_size"] / max(workers, 2) / count)
    # Adagrad's sums grow more slowly with several workers, which makes its steps too large.
    scaling = -0.25 if "adagrad" in str(table["optimizer"]["name"]) else 0
    return {"every": max(1, every), "merge": "adaptive", "scaling": scaling}


def in_partitions(graph: Graph, partitions: int, width: int) -> Table:
    """Return the settings that override any preset when the graph is partitioned."""
    # Only the relations are merged. That is cheap, and each entity has one optimizer state.
    # Workers wait for each other at each round's end, so on a large graph rounds are long.
    outer = {"every": min(max(len(graph.train) // 10_000, 32), 256), "scaling": 0}
    facts = max(_TESTED_NUMBERS // (2 * len(graph.entities) * width), 500)
    task = {"partitions": partitions, "test_facts": facts if facts < len(graph.test) else 0}
    return {"task": task, "outer": outer}


def _with_optimizer(table: Table, name: str, is_bilinear: bool) -> Table:
    """Switch to another optimizer, and choose its learning rate if it is a known one."""
    batch = table["train"]["batch_size"]
    # The loss is a mean, so a non-adaptive optimizer needs a rate that grows with the batch.
    plain = batch * (0.1 if is_bilinear else 0.01)
    raw = {"sgd": plain, "momentum": plain / 5, "nesterov": plain / 5, "adadelta": 10}
    # An adaptive one needs a lower rate for more steps. Larger batches mean a larger graph.
    adaptive = round(0.1 / math.sqrt(batch), 4)
    rates = raw | dict.fromkeys(("adam", "adamw", "nadam", "rmsprop"), adaptive)
    rates |= dict.fromkeys(("adagrad", "row_adagrad"), 0.15 if is_bilinear else 0.05)
    scales = table["optimizer"].get("lr_scale")
    table = table | {"optimizer": {"name": name, "lr": rates.get(name), "lr_scale": scales}}
    # A product of three small numbers has almost no gradient, so start with larger weights.
    return merge(table, {"task.init_scale": 0.1} if is_bilinear and name in raw else None)


def _batches(size: _Size, most: int) -> Table:
    batch = min(max(_power_of_two(size.visits / 64), 64), most)
    task = {"chunk": min(max(batch // 8, 32), 256)}
    if size.visits > 4e6:  # grouping sorts each epoch's facts, which takes several copies of them
        task["group"] = 1
    return {"train": {"batch_size": batch}, "task": task}


def _distance(spec: ModelSpec, size: _Size, is_best: bool) -> Table:
    """Settings for distance models. Self-adversarial loss beats softmax by far for TransE."""
    # Projections learn slowly, and only dense graphs give them much to learn.
    effort = 1 if size.is_sparse else spec.effort
    task = {
        "dim": size.dim(spec, is_best),
        "loss": "self_adversarial",
        "margin": 3 if size.is_sparse else 5,
        "sharpness": 3 if size.is_sparse else 1.5,
        "negatives": min(256, _power_of_two(size.entities / 4)),
        "filter_negatives": True,
        "group": 2,
        "thinning": 8,
    }
    least = 1.6e6 if spec.projects else 1e6  # the minimum number of visits, even for a small graph
    scales = {"relations": 0.3 if size.is_sparse and spec.is_translation else 2}
    if spec.projects:
        # Each chunk then has one relation. So the same few negatives are hard for all its facts,
        # and a relation's gradient comes in bursts.
        task |= {"negatives": min(512, _power_of_two(size.entities / 8)), "thinning": 16}
        scales["projections"] = spec.projection_rate / (5 if size.is_sparse else 1)
    elif spec.is_translation and not size.is_sparse:
        # A translation is short, so the query's own head is the closest competitor.
        task["self_negative"] = True
    return {
        "task": task,
        "train": {"epochs": size.epochs(6 * effort if is_best else effort, least)},
        "optimizer": {"name": "row_adagrad", "lr": 0.05, "lr_scale": scales},
    }


def _bilinear(spec: ModelSpec, size: _Size, is_best: bool) -> Table:
    """Settings for bilinear models: softmax loss with N3 regularization (Lacroix et al. 2018).

    A few thousand negatives are as good as all entities, and faster.
    """
    negatives = 4096 if is_best else 512
    task = {
        "dim": size.dim(spec, is_best),
        "init_scale": 0.001,
        "n3": round(min(max(size.entities / 250_000, 0.005), 0.08), 3),
        "negatives": "all" if size.entities <= negatives else negatives,
        "self_negative": size.is_sparse,
        "group": 4,
        "thinning": 64 if is_best else 32,
    }
    return {
        "task": task,
        "train": {"epochs": size.epochs(6 if is_best and not size.is_sparse else 1)},
        "optimizer": {"name": "adagrad", "lr": 0.3 if size.is_sparse else 0.15},
    }


def _short_run(spec: ModelSpec, size: _Size, table: Table) -> Table:
    """Return the overrides that train a dense graph in fewer epochs."""
    dim = table["task"]["dim"]
    narrow = dim * 3 // 4 if size.entities > 10_000 else dim  # a larger table overflows the cache
    if spec.is_bilinear:
        # A short run has little time to overfit, so use a low penalty and a high learning rate.
        task = {"dim": narrow, "n3": min(table["task"]["n3"], 0.035), "group": 2, "thinning": 16}
        changes = {"task": task, "train.epochs": size.epochs(0.8), "optimizer.lr": 0.4}
        return merge(changes, _batches(size, 4096))
    task = {"sharpness": 2, "group": 1}
    if spec.is_translation:
        task["dim"] = narrow
        return {"task": task, "train.epochs": size.epochs(0.8), "optimizer.lr_scale.relations": 1}
    epochs = size.epochs(0.9 * spec.effort)
    changes = {"task": task, "train.epochs": epochs, "optimizer.lr_scale.relations": 3}
    return merge(_batches(size, 4096), changes)


def _euclidean(size: _Size) -> Table:
    """Return the overrides for the L2 norm, where the same step changes a score less."""
    margin, sharpness = (2, 4) if size.is_sparse else (4, 3)
    return {"task": {"margin": margin, "sharpness": sharpness}, "optimizer.lr": 0.25}


def _classic(spec: ModelSpec, size: _Size) -> Table:
    """OpenKE's settings: an epoch shows each fact once, in 100 batches."""
    task = {"dim": 100, "init_scale": 0.1, "inverses": "tied", "loss": "margin", "margin": 5}
    task |= {"negatives": 25, "chunk": 1, "sides": "bernoulli", "filter_negatives": True}
    optimizer = {"name": "sgd", "lr": 1} if spec.is_translation else {"name": "adam", "lr": 0.003}
    return {
        "task": task | {"normalize": "normalize" in spec.options},
        "train": {"epochs": 100, "batch_size": math.ceil(size.visits / 200)},
        "optimizer": optimizer,
    }


def _validation(spec: ModelSpec, size: _Size, table: Table) -> Table:
    """Limit validation to about a tenth of the work.

    A small sample would pick the best epoch by chance. So validate less often first, and shrink the
    sample only if that leaves too few validations.
    """
    if not size.valid:
        return {}
    epochs = table["train"]["epochs"]
    allowance = size.visits * _visit_cost(size.entities, table) / 10
    per_fact = 2 * size.entities
    facts = min(size.valid, 1500)
    projecting = size.relations * size.entities * table["task"]["dim"] if spec.changes_space else 0
    every = min(math.ceil((facts * per_fact + projecting) / allowance), max(2, epochs // 5))
    facts = min(facts, max(200, int(1.5 * every * allowance / per_fact)))
    # The learning rate decays to zero and the gains come late, so patience is long.
    stop = {"every": every, "patience": max(3, epochs // every // 4)}
    return {"task": {"valid_facts": facts}, "stop": stop}


def _power_of_two(value: float) -> int:
    return 1 << max(0, round(math.log2(value)))

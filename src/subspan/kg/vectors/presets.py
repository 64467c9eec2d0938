"""Recipes, sized to the graph. They look at counts of facts, entities and relations, and at nothing else.

The constants were chosen on the validation facts of graphs from 560 to 272,000 facts.
"""

import math
from typing import NamedTuple

from subspan.kg.graph.graph import Graph
from subspan.kg.vectors.settings import BILINEAR, GraphRunSettings
from subspan.runs.settings import Table, merge

_NUMBERS = 2**29  # the entity table's, 2 GB, past which widths shrink
_WORK_PER_VISIT = 400  # what training on a fact costs beyond its negatives, counted in scores
# Adagrad moves every number by about the rate, which is too much for numbers that act on every entity.
_PROJECTION_RATES = {"transh": 0.1, "transd": 0.25, "transr": 0.015}


class _Size(NamedTuple):
    entities: int
    relations: int  # inverses included
    visits: int  # in an epoch: each fact from both ends
    valid: int

    @property
    def is_sparse(self) -> bool:
        """Entities have few facts, so their neighbours say more of them than their kind does."""
        return self.visits < 12 * self.entities

    def epochs(self, effort: int) -> int:
        """Return the epochs that visit an entity 150 times for each unit of effort, within bounds on all visits."""
        visits = min(max(150 * effort * self.entities, 1e6), 2e8 * effort)
        return min(max(round(visits / self.visits), 2), 200)

    def dim(self, wanted: int, numbers_each: int) -> int:
        """Return the wanted width, or less for a small graph or a huge one. Kernels work in units of 32 numbers."""
        wanted //= 2 if self.entities < 1500 else 1
        return min(wanted, max(64, _NUMBERS // self.entities // 32 * 32) // numbers_each)


def recipe(
    preset: str, model: str, graph: Graph, optimizer: str | None = None, workers: int = 1
) -> Table:
    """Return the settings that a preset gives a model on this graph, adapted to `optimizer` if one is chosen."""
    size = _Size(
        len(graph.entities), 2 * len(graph.relations), 2 * len(graph.train), len(graph.valid)
    )
    if preset == "openke":
        table = _classic(model, size)
    else:
        family = _bilinear if model in BILINEAR else _distance
        table = merge(
            family(model, size, preset == "best"), _batches(size), {"schedule.name": "linear"}
        )
    if optimizer not in (None, table["optimizer"]["name"]):
        table = _with_optimizer(table, str(optimizer), model in BILINEAR)
    outer = rounds(size.entities, size.visits // (2 if preset == "openke" else 1), table, workers)
    named = {"task": {"model": model, "preset": preset}}
    return merge(table, _validation(model, size, table), {"outer": outer}, named)


def recipe_for(graph: Graph, given: Table, workers: int) -> Table:
    """Return the recipe for the preset, the model and the optimizer that the user's settings name."""
    chosen = GraphRunSettings.parse(given)
    optimizer = (
        str(chosen.optimizer.name).lower() if "name" in chosen.optimizer.model_fields_set else None
    )
    return recipe(chosen.task.preset, chosen.task.model, graph, optimizer, workers)


def work(graph: Graph, table: Table) -> int:
    """Return a number in proportion to the time that one model takes for an epoch of a recipe."""
    task = table["task"]
    return int(
        task["dim"]
        * (
            _WORK_PER_VISIT
            + (len(graph.entities) if task["negatives"] == "all" else task["negatives"])
        )
    )


def rounds(entities: int, visits: int, table: Table, workers: int) -> Table:
    """Return the `outer` section. Rounds are of one length, in which an entity has about 12 / (workers − 1) visits."""
    count = max(1, round(visits / entities * max(workers - 1, 1) / 12))
    every = math.ceil(visits / table["train"]["batch_size"] / max(workers, 2) / count)
    # Adagrad's sums grow more slowly in each worker than they would in one, which makes its steps too long.
    scaling = -0.25 if "adagrad" in str(table["optimizer"]["name"]) else 0
    return {"every": max(1, every), "merge": "adaptive", "scaling": scaling}


def _with_optimizer(table: Table, name: str, is_bilinear: bool) -> Table:
    """Choose a rate for a named rule. Any other gets its own default."""
    batch = table["train"]["batch_size"]
    # The loss is a mean, so rules that follow the gradient's size need a rate that grows with the batch.
    plain = batch * (0.1 if is_bilinear else 0.01)
    raw = {"sgd": plain, "momentum": plain / 5, "nesterov": plain / 5, "adadelta": 10}
    # The others need a lower one the more steps there are, and larger graphs have larger batches.
    rates = raw | dict.fromkeys(
        ("adam", "adamw", "nadam", "rmsprop"), round(0.1 / math.sqrt(batch), 4)
    )
    rates |= dict.fromkeys(("adagrad", "row_adagrad"), 0.15 if is_bilinear else 0.05)
    optimizer = {
        "name": name,
        "lr": rates.get(name),
        "lr_scale": table["optimizer"].get("lr_scale"),
    }
    # A product of three small numbers has next to no gradient.
    return merge(
        table | {"optimizer": optimizer},
        {"task.init_scale": 0.1} if is_bilinear and name in raw else None,
    )


def _batches(size: _Size) -> Table:
    batch = min(max(_power_of_two(size.visits / 64), 64), 2048)
    task = {"chunk": min(max(batch // 8, 32), 256)}
    if size.visits > 4e6:  # grouping sorts each epoch's facts, which takes several copies of them
        task["group"] = 1
    return {"train": {"batch_size": batch}, "task": task}


def _distance(model: str, size: _Size, is_best: bool) -> Table:
    """Distances learn best from the self-adversarial loss. A softmax leaves TransE far behind."""
    # Projections are slow to learn, and it is in dense graphs that there is much for them to learn.
    effort = (1 if size.is_sparse else {"transe": 1, "transr": 7}.get(model, 3)) * (
        6 if is_best else 1
    )
    width = 512 if is_best and model != "transr" else 256
    task = {
        "dim": size.dim(
            width // 2 if model == "rotate" else width, 2 if model in ("rotate", "transd") else 1
        ),
        "loss": "self_adversarial",
        "margin": 3 if size.is_sparse else 5,
        "sharpness": 3 if size.is_sparse else 1.5,
        "negatives": min(256, _power_of_two(size.entities / 4)),
        "filter_negatives": True,
        "group": 2,
        "thinning": 8,
    }
    scales = {"relations": 0.3 if size.is_sparse and model != "rotate" else 2}
    if rate := _PROJECTION_RATES.get(model):
        # These models' chunks have one relation each. So all facts of a chunk want the same few of its
        # negatives, and a relation's gradient comes in bursts.
        task |= {"negatives": min(512, _power_of_two(size.entities / 8)), "thinning": 16}
        scales["projections"] = rate / 5 if size.is_sparse else rate
    optimizer = {"name": "row_adagrad", "lr": 0.05, "lr_scale": scales}
    return {"task": task, "train": {"epochs": size.epochs(effort)}, "optimizer": optimizer}


def _bilinear(model: str, size: _Size, is_best: bool) -> Table:
    """A softmax with N3 (Lacroix et al. 2018). Thousands of sampled negatives do as well as all, far sooner."""
    effort, negatives = (1 if size.is_sparse else 6, 4096) if is_best else (1, 512)
    numbers_each = 2 if model == "complex" else 1
    task = {
        "dim": size.dim((512 if is_best else 256) // numbers_each, numbers_each),
        "init_scale": 0.001,
        "n3": round(min(max(size.entities / 250_000, 0.005), 0.08), 3),
        "negatives": "all" if size.entities <= negatives else negatives,
        "self_negative": size.is_sparse,
        "group": 4,
        "thinning": 64 if is_best else 32,
    }
    return {
        "task": task,
        "train": {"epochs": size.epochs(effort)},
        "optimizer": {"name": "adagrad", "lr": 0.3 if size.is_sparse else 0.15},
    }


def _classic(model: str, size: _Size) -> Table:
    """OpenKE's recipe: an epoch shows each fact once, in 100 batches."""
    task = {"dim": 100, "init_scale": 0.1, "inverses": "tied", "loss": "margin", "margin": 5}
    task |= {"negatives": 25, "chunk": 1, "sides": "bernoulli", "filter_negatives": True}
    is_translational = model not in (*BILINEAR, "rotate")
    return {
        "task": task | {"normalize": is_translational},
        "train": {"epochs": 100, "batch_size": math.ceil(size.visits / 200)},
        "optimizer": {"name": "sgd", "lr": 1}
        if is_translational
        else {"name": "adam", "lr": 0.003},
    }


def _validation(model: str, size: _Size, table: Table) -> Table:
    """Keep validation to about a tenth of the work. A small sample would pick the best epoch by chance, so
    where a large one is dear it is ranked less often, and it shrinks only if that leaves too few checks."""
    if not size.valid:
        return {}
    epochs = table["train"]["epochs"]
    negatives = table["task"]["negatives"]
    allowance = (
        size.visits * (_WORK_PER_VISIT + (size.entities if negatives == "all" else negatives)) / 10
    )
    per_fact = 2 * size.entities
    facts = min(size.valid, 1500)
    projecting = size.relations * size.entities * table["task"]["dim"] if model == "transr" else 0
    every = min(math.ceil((facts * per_fact + projecting) / allowance), max(1, epochs // 5))
    facts = min(facts, max(200, int(1.5 * every * allowance / per_fact)))
    # The rate decays to zero, and the gains of that come late, so patience is long.
    return {
        "task": {"valid_facts": facts},
        "stop": {"every": every, "patience": max(3, epochs // every // 4)},
    }


def _power_of_two(value: float) -> int:
    return 1 << max(0, round(math.log2(value)))

"""The presets of `blend` and `rules`. Like those of vectors, they look at counts alone."""

import math

from subspan.kg.blend.settings import FIRST_MEMBER
from subspan.kg.graph.graph import Graph
from subspan.kg.members.embeddings import presets
from subspan.runs.settings import Table, merge

FOLD_SHARE = 0.1
_AT_THE_END = {"metric": "epoch_loss", "every": 10**9, "patience": 0}
_MOST_EPOCHS = 60  # on a small graph, more folds help more than more epochs do
_MOST_VISITS = 3 * 10**7  # of facts; a graph that needs more is sparse, and rules carry it
_SCORES = 4 * 10**9  # that the vectors may spend on the weigher's queries
_FOLD_VISITS = 17 * 10**6  # of facts by ComplEx, in all the folds of `best`
_FOLD_FACTS = 50_000  # in all the folds of `rules`


def defaults(
    preset: str, model: str, graph: Graph, optimizer: str | None = None, workers: int = 1
) -> Table:
    """Return the settings that a preset gives one of those models on this graph."""
    is_best = preset == "best"
    facts = len(graph.train)
    is_small = facts < 50_000  # then the weigher and the evidence take little of the time
    is_sparse = facts < 6 * len(graph.entities)
    # A large, dense graph shows its rules in few facts, and gives the weigher many examples.
    is_hurried = model == "blend" and not (is_best or is_small or is_sparse)
    # In a sparse graph the rules matter most, and the time is better spent on folds.
    strength = "best" if is_best and not is_sparse else "fast"
    table = member_defaults(strength, FIRST_MEMBER, graph, optimizer, workers)
    visits = 2 * facts * table["train"]["epochs"] * (3 if strength == "best" else 1)
    if model == "rules":
        table = {"train": {"epochs": 5}, "schedule": {"name": "linear"}}

    # In a sparse graph few paths are short, and long ones are cheap to follow.
    effort = (3 if is_sparse else 1) * (3 if is_best else 1)
    rules = {
        "longest": (6 if is_best else 5) if is_sparse else 3,
        "bodies": 100 * effort,
        "mined": 30 if is_hurried else 40 * effort,
        "paths": 200 + 100 * effort,
        "counted": 80 if is_hurried else 200 * effort,
        "floor": round(0.002 / effort, 6),
    }
    wanted = math.ceil(((40_000 if is_best else 8000) - len(graph.valid)) / (FOLD_SHARE * facts))
    affordable = min(_FOLD_VISITS // visits, 5) if is_best else 3 if facts < 5000 else 1
    if model == "rules":  # with no vectors to train, a fold of a small graph takes a second
        affordable = max(affordable, min(_FOLD_FACTS // facts, 8))
    blend = {
        "members": ["transe", "rotate"] if is_best and model == "blend" else [],
        "proposals": 64 if model == "blend" else 32,
        "rule_proposals": 32 if model == "blend" and not is_best else 64,
        "text_proposals": 48 if is_best else 32,
        "peers": 256 if is_best else 128 if is_small else 64,
        "folds": min(max(wanted, 0), affordable),
        "queries": max(2000, min(40_000 if is_best else 12_000, _SCORES // len(graph.entities))),
        "networks": 4 if is_best or is_small else 2,
        "width": 64 if is_best else 48,
        "steps": 2000 if is_best else 300 if is_hurried else 400,
    }
    named = {"task": {"model": model, "preset": preset}}
    return merge(table, {"rules": rules, "blend": blend}, named)


def member_defaults(
    preset: str, model: str, graph: Graph, optimizer: str | None = None, workers: int = 1
) -> Table:
    """Return a preset of vectors that serves its last weights, whose rate has reached zero."""
    table = presets.defaults(preset, model, graph, optimizer, workers)
    epochs = min(table["train"]["epochs"], _MOST_EPOCHS)
    if preset == "fast":
        epochs = min(epochs, max(_MOST_VISITS // (2 * len(graph.train)), 2))
    dim = presets.usual_dim(preset, model, graph)
    return merge(table, {"task.dim": dim, "train.epochs": epochs, "stop": _AT_THE_END})

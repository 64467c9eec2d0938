"""The presets of `blend` and `rules`. They depend only on the graph's counts."""

import math

from subspan.kg.graph.graph import Graph
from subspan.kg.members.embeddings import presets
from subspan.kg.members.settings import LEAD_MODEL, sample_scale
from subspan.runs.settings import Table, merge

FOLD_SHARE = 0.1
_SMALL = 50_000  # facts; with fewer, features and the reranker take little of the time
_TINY = 10_000  # facts
_MANY_ENTITIES = 20_000  # in a dense graph; then narrower embeddings lose little
_FEWEST_TESTED = 3000  # facts
_VERY_SPARSE = 3  # facts for each entity
_HUGE = 10**6  # facts
_AT_THE_END = {"metric": "epoch_loss", "every": 10**9, "patience": 0}
_MOST_EPOCHS = 60  # on a small graph, more folds help more than more epochs do
_MOST_VISITS = 3 * 10**7  # of facts; a graph that needs more is sparse, and rules carry it
_SCORES = 4 * 10**9  # that the lead may compute for the reranker's queries
_TESTED_SCORES = 12 * 10**10  # that the test may cost
_COUNTED_FACTS = 150_000  # for the rules of all relations
_FOLD_VISITS = 17 * 10**6  # of facts by ComplEx, in all the folds of `best`
_FOLD_FACTS = 50_000  # in all the folds of `rules`


def blend_defaults(preset: str, graph: Graph, optimizer: str | None, workers: int) -> Table:
    """Return the settings that a preset gives `blend` on this graph."""
    is_best = preset == "best"
    # In a sparse graph the rules matter most, and the time is better spent on folds.
    strength = "best" if is_best and not _is_sparse(graph) else "fast"
    table = member_defaults(strength, LEAD_MODEL, graph, optimizer, workers)
    table = merge(table, _common_defaults(preset, graph, _affordable_folds(preset, graph)))
    changes: Table = {"task.model": "blend", "blend.proposals": 64}
    if len(graph.train) > _HUGE:
        changes["blend.common_proposals"] = 16
    if is_best:
        return merge(table, changes, {"blend.members": ["transe", "rotate"]})
    return merge(table, changes, {"blend.rule_proposals": 32}, _savings(graph, table))


def _savings(graph: Graph, table: Table) -> Table:
    """Return what `fast` can do without on a graph of this size and density."""
    facts = len(graph.train)
    density = facts / len(graph.entities)
    if facts < _TINY:
        return _few_steps(table, 2 * facts) | {"blend.proposals": 32}
    if density <= _VERY_SPARSE:
        return {}
    savings: Table = {"blend.steps": 300} if facts >= _SMALL else {}
    if _is_sparse(graph):
        # Only the sparsest graphs need all the visits that ComplEx would get alone.
        epochs = math.ceil(table["train"]["epochs"] * _VERY_SPARSE / density)
        return savings | {"train.epochs": epochs, "task.negatives": 256}
    if facts >= _SMALL:  # a large, dense graph shows its rules in few facts
        rules = table["rules"]
        savings["rules"] = {"mined": min(rules["mined"], 30), "counted": min(rules["counted"], 80)}
    if len(graph.entities) > _MANY_ENTITIES:
        savings["task.negatives"] = 256
    return savings


def _few_steps(table: Table, visits: int) -> Table:
    """Return overrides that train ComplEx in about 500 steps. On a tiny graph, more add nothing."""
    batch = min(max(2 ** round(math.log2(visits / 16)), 64), 512)
    task = {"chunk": max(batch // 4, 32), "group": 1}
    if table["task"]["negatives"] != "all":
        task["negatives"] = 256
    return {"task": task, "train": {"batch_size": batch, "epochs": 30}}


def rules_defaults(preset: str, graph: Graph) -> Table:
    """Return the settings that a preset gives `rules` on this graph."""
    # With no embeddings to train, a fold of a small graph takes a second.
    folds = max(_affordable_folds(preset, graph), min(_FOLD_FACTS // len(graph.train), 8))
    own = {"task.model": "rules", "train.epochs": 5, "schedule.name": "linear"}
    return merge(own, _common_defaults(preset, graph, folds))


def _is_sparse(graph: Graph) -> bool:
    return len(graph.train) < 6 * len(graph.entities)


def _affordable_folds(preset: str, graph: Graph) -> int:
    facts = len(graph.train)
    if preset != "best":
        return 3 if facts < 2500 else 2 if facts < 5000 else 1
    strength, cost = ("fast", 1) if _is_sparse(graph) else ("best", 3)
    epochs: int = member_defaults(strength, LEAD_MODEL, graph)["train"]["epochs"]
    return min(_FOLD_VISITS // (2 * facts * epochs * cost), 5)


def _affordable_share(graph: Graph, counted: int, effort: int) -> float:
    """Return the share of the usual samples for rules that a graph of many relations can afford."""
    sizes = (len(graph.train.of_relations(each)) for each in range(len(graph.relations)))
    total = 2 * sum(min(size, sample_scale(size) * counted) for size in sizes)
    return min(effort * max(_COUNTED_FACTS, len(graph.train) / 100) / total, 1)


def _ranked_facts(graph: Graph) -> Table:
    """Return how many facts validation and the test can afford to rank."""
    # A query that the members miss is ranked among all entities, one relation at a time.
    most = max(_TESTED_SCORES // (len(graph.entities) * min(len(graph.relations), 128)), 500)
    sizes = {"valid_facts": most // 8} if most < len(graph.valid) else {}
    if not graph.is_split_given:  # a given split is tested whole, to compare with others
        most = min(most, max(len(graph.train) // 100, _FEWEST_TESTED))
    return sizes | {"test_facts": most if most < len(graph.test) else 0}


def _common_defaults(preset: str, graph: Graph, affordable_folds: int) -> Table:
    is_best = preset == "best"
    is_small = len(graph.train) < _SMALL
    is_tiny = len(graph.train) < _TINY and not is_best
    # In a sparse graph few paths are short, and long ones are cheap to follow.
    effort = (3 if _is_sparse(graph) else 1) * (3 if is_best else 1)
    rules = {
        "longest": (6 if is_best else 5) if _is_sparse(graph) else 3,
        "bodies": 100 * effort,
        "mined": 40 * effort,
        "paths": 200 + 100 * effort,
        "counted": 200 * effort,
        "floor": round(0.002 / effort, 6),
    }
    share = _affordable_share(graph, int(rules["counted"]), 3 if is_best else 1)
    rules |= {key: math.ceil(share * rules[key]) for key in ("mined", "counted")}
    lacking_examples = max((40_000 if is_best else 8000) - len(graph.valid), 0)
    wanted_folds = math.ceil(lacking_examples / (FOLD_SHARE * len(graph.train)))
    blend = {
        "members": [],
        "proposals": 32,
        "rule_proposals": 64,
        "text_proposals": 48 if is_best else 32,
        "peers": 256 if is_best else 128 if is_small else 64,
        "folds": min(wanted_folds, affordable_folds),
        "queries": max(2000, min(40_000 if is_best else 12_000, _SCORES // len(graph.entities))),
        "networks": 4 if is_best or is_small else 2,
        "width": 32 if is_tiny else 64,
        "steps": 2000 if is_best else 250 if is_tiny else 400,
    }
    task = {"preset": preset, **_ranked_facts(graph)}
    return {"task": task, "rules": rules, "blend": blend}


def member_defaults(
    preset: str, model: str, graph: Graph, optimizer: str | None = None, workers: int = 1
) -> Table:
    """Return an embedding model's preset, changed to keep its last weights and not its best."""
    table = presets.defaults(preset, model, graph, optimizer, workers)
    epochs = min(table["train"]["epochs"], _MOST_EPOCHS)
    if preset == "fast":
        epochs = min(epochs, max(_MOST_VISITS // (2 * len(graph.train)), 2))
    if len(graph.entities) <= _MANY_ENTITIES:
        table = merge(table, {"task.dim": presets.usual_dim(preset, model, graph)})
    return merge(table, {"train.epochs": epochs, "stop": _AT_THE_END})

"""Small graphs, and a naive ranking to check against."""

import numpy as np
import torch

from subspan.kg.graph.graph import Graph, pack, unpack
from subspan.kg.vectors.settings import GraphRunSettings
from subspan.kg.vectors.task import GraphTask
from subspan.runs.settings import merge

# Every combination of projection, query and metric that a preset uses, and both distances.
VARIANTS = {
    "transe": {"model": "transe"},
    "transe-l2": {"model": "transe", "norm": 2},
    "transh": {"model": "transh"},
    "transr": {"model": "transr", "relation_dim": 19},
    "transd": {"model": "transd", "relation_dim": 19},
    "distmult": {"model": "distmult"},
    "complex": {"model": "complex"},
    "rotate": {"model": "rotate"},
}


def random_graph(seed=0, entities=23, relations=3, facts=220):
    random = np.random.default_rng(seed)
    keys = random.choice(entities**2 * relations, facts, replace=False)
    train, valid, test = (np.sort(part) for part in np.split(keys, [facts * 7 // 10, facts * 8 // 10]))
    return Graph([f"e{i}" for i in range(entities)], [f"r{i}" for i in range(relations)], train, valid, test)


def learnable_facts(size=60):
    """Numbers on a line, with relations that any model can learn."""
    return [(f"n{i}", f"plus{k}", f"n{i + k}") for k in (1, 2, 3, 5, 8) for i in range(size - k)]


def make_task(graph, task, train=None):
    """Return a task whose every table is random, so that no term of a gradient vanishes."""
    settings = GraphRunSettings.parse(merge({"task": {"dim": 12}}, {"task": task, "train": train}))
    made = GraphTask(graph, settings, torch.device("cpu"))
    random = torch.Generator().manual_seed(1)
    for table in made.model.parameters():
        table.data.normal_(0, 0.3, generator=random)
    return made


def naive_ranks(graph, keys, score):
    """Rank by the definition. `score(head, relation)` gives every entity's score."""
    size, count = len(graph.entities), len(graph.relations)

    def both_ways(keys):
        facts = list(zip(*(part.tolist() for part in unpack(keys, size)), strict=True))
        return {*facts, *((t, r + count, h) for h, r, t in facts)}

    train = both_ways(graph.train)
    known = train | both_ways(graph.valid) | both_ways(graph.test)
    ranks = []
    for head, relation, tail in zip(*unpack(keys, size), strict=True):
        scores, typed = score(head, relation), {t for _, r, t in train if r == relation}
        free = set(range(size)) - {tail}
        unknown = {e for e in free if (head, relation, e) not in known}
        ranks.append(
            [
                1 + sum(1 if scores[e] > scores[tail] else 0.5 * (scores[e] == scores[tail]) for e in rivals)
                for rivals in (free, free & typed, unknown, unknown & typed)
            ]
        )
    return np.array(ranks)


def keys_of(facts, entities):
    return np.sort(pack(*np.array(facts, np.int64).T, entities))


def named(graph, split):
    parts = zip(*unpack(getattr(graph, split), len(graph.entities)), strict=True)
    return [(graph.entities[h], graph.relations[r], graph.entities[t]) for h, r, t in parts]


def write_facts(path, facts):
    path.write_text("".join("\t".join(fact) + "\n" for fact in facts), encoding="utf-8")
    return path

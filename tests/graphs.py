"""Small graphs, and a naive ranking to check against."""

import numpy as np
import torch
import toy_model  # noqa: F401

from subspan.kg.graph.facts import Facts
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.names import Names
from subspan.kg.members.embeddings.evaluation import GraphRunSettings
from subspan.kg.members.embeddings.task import GraphTask
from subspan.kg.ranking.kernels import RankCounts
from subspan.kg.ranking.ranks import rank_remaining
from subspan.runs.settings import merge

# Every combination of projection, query and metric that a preset uses, both distances, and a model from outside.
VARIANTS = {
    "transe": {"model": "transe"},
    "transe-l2": {"model": "transe", "norm": 2},
    "transh": {"model": "transh"},
    "transr": {"model": "transr", "relation_dim": 19},
    "transd": {"model": "transd", "relation_dim": 19},
    "distmult": {"model": "distmult"},
    "complex": {"model": "complex"},
    "rotate": {"model": "rotate"},
    "toy": {"model": "toy"},
}


def random_graph(seed=0, entities=23, relations=3, facts=220):
    random = np.random.default_rng(seed)
    numbers = random.choice(entities**2 * relations, facts, replace=False)
    relation, head, tail = np.unravel_index(numbers, (relations, entities, entities))
    splits = np.split(np.stack([head, relation, tail], 1), [facts * 7 // 10, facts * 8 // 10])
    return graph_of(entities, relations, *splits)


def graph_of(entities, relations, train, valid=(), test=()):
    """Return a graph of rows of ids."""
    splits = (np.array(rows, np.int64).reshape(-1, 3).T for rows in (train, valid, test))
    names = (
        Names("entity", map("e{}".format, range(entities))),
        Names("relation", map("r{}".format, range(relations))),
    )
    return Graph(*names, *(Facts.of(*ids, entities, relations).index() for ids in splits))


def triples(facts):
    return list(zip(*(ids.tolist() for ids in facts.ids()), strict=True))


def learnable_facts(size=60):
    """Numbers on a line, with relations that any model can learn."""
    return [(f"n{i}", f"plus{k}", f"n{i + k}") for k in (1, 2, 3, 5, 8) for i in range(size - k)]


def family_facts(families=40, seed=0):
    """Couples and their children, who live in towns. Rules explain most of it, and a few facts are noise."""
    random = np.random.default_rng(seed)
    facts = [(f"town{t}", "in_country", f"country{t % 3}") for t in range(9)]
    for f in range(families):
        parents = f"a{f}", f"b{f}"
        children = [f"c{f}_{i}" for i in range(random.integers(1, 4))]
        town = random.integers(9)
        facts += [(parents[i], "married_to", parents[1 - i]) for i in (0, 1)]
        facts += [(parent, "parent_of", child) for parent in parents for child in children]
        for person in (*parents, *children):
            facts += [(person, "lives_in", f"town{town}"), (person, "citizen_of", f"country{town % 3}")]
        facts += [(f"town{town}", "home_of", person) for person in parents]
        facts.append((parents[0], "knows", f"b{random.integers(families)}"))
    return facts


QUICK_BLEND = {"blend.folds": 1, "blend.steps": 60, "train.epochs": 10, "task.dim": 16}


def make_task(graph, task, train=None):
    """Return a task whose every table is random, so that no term of a gradient vanishes."""
    settings = GraphRunSettings.parse(merge({"task": {"dim": 12}}, {"task": task, "train": train}))
    made = GraphTask(graph, settings, torch.device("cpu"))
    random = torch.Generator().manual_seed(1)
    for table in made.model.parameters():
        table.data.normal_(0, 0.3, generator=random)
    return made


def naive_ranks(graph, asked, score):
    """Rank by the definition. `score(head, relation)` gives every entity's score."""
    size, count = len(graph.entities), len(graph.relations)

    def both_ways(facts):
        return {*triples(facts), *((t, r + count, h) for h, r, t in triples(facts))}

    train = both_ways(graph.train)
    known = train | both_ways(graph.valid) | both_ways(graph.test)
    ranks = []
    for head, relation, tail in triples(asked):
        scores, typed = score(head, relation), {t for _, r, t in train if r == relation}
        free = set(range(size)) - {tail}
        unknown = {e for e in free if (head, relation, e) not in known}
        ranks.append(
            [
                1 + sum(1 if scores[e] > scores[tail] else 0.5 * (scores[e] == scores[tail]) for e in competitors)
                for competitors in (free, free & typed, unknown, unknown & typed)
            ]
        )
    return np.array(ranks)


def all_ranks(predictor, facts):
    rank_remaining(predictor, facts, rank_counts := RankCounts.blank(len(facts)))
    return rank_counts.ranks


def named(graph, split):
    return [(graph.entities[h], graph.relations[r], graph.entities[t]) for h, r, t in triples(getattr(graph, split))]


def write_facts(path, facts):
    path.write_text("".join("\t".join(fact) + "\n" for fact in facts), encoding="utf-8")
    return path

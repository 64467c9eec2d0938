"""Recipes, sized to the graph. They look at counts of facts, entities and relations, and at nothing else."""

from subspan.kg.graph.graph import Graph
from subspan.settings import Table


def recipe(preset: str, model: str, graph: Graph) -> Table:
    """Return the settings that a preset gives a model on this graph."""
    return {
        "task": {"dim": 256, "thinning": 32},
        "train": {"batch_size": 1024, "epochs": 10},
        "optimizer": {"name": "row_adagrad", "lr": 0.02},
    }


def under(given: Table, defaults: Table) -> Table:
    """Temp."""
    from subspan.settings import over_defaults

    return over_defaults(defaults, given)

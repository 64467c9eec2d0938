"""An update's settings, sized to the share of the graph that has changed.

The constants were chosen on the validation facts of a graph that grew sevenfold in four updates.
"""

from subspan.kg.graph.change import Change
from subspan.kg.graph.graph import Graph
from subspan.kg.vectors import presets
from subspan.kg.vectors.settings import BILINEAR, UpdateRunSettings
from subspan.runs.settings import Table, merge

_STEPS = 12  # at least, since a new entity needs them however few facts it brings


def recipe(
    origin: Table, chosen: UpdateRunSettings, earlier: Graph, change: Change, workers: int
) -> Table:
    """Return the settings for this `update`, and the `origin` that would now train the graph from the start."""
    task = chosen.task
    changed = (len(change.train), len(change.retracted))
    before, now = (
        presets.recipe(task.preset, task.model, graph) for graph in (earlier, change.graph)
    )
    if origin["task"]["n3"] == before["task"].get(
        "n3"
    ):  # the preset's own choice, which follows the graph's size
        origin = merge(origin, {"task.n3": now["task"]["n3"]})

    ends = 2 if task.sides == "both" else 1
    share = min(sum(changed) / len(change.graph.train), 1)
    batch = chosen.train.size_of_batch(len(earlier.train) * ends)
    steps = max((changed[0] + chosen.update.replayed(*changed, batch)) / batch, 1)
    epochs = max(
        round(ends * now["train"]["epochs"] * min(0.25 + 1.25 * share, 1)), round(_STEPS / steps), 1
    )
    # Distances are easily shaken. Bilinear models have such large accumulators that they hardly move.
    rate = min(1 + 2 * share, 2) if task.model in BILINEAR else min(0.2 + share, 1)
    optimizer = origin["optimizer"]
    if (name := chosen.optimizer.model_dump()["name"]) != optimizer["name"]:
        optimizer = presets.recipe(task.preset, task.model, change.graph, name)["optimizer"]
    update = {
        # One end of twice as many facts keeps more than both ends do.
        "task": origin["task"] | {"sides": "even" if ends == 2 else task.sides},
        "train": {"epochs": epochs, "batch_size": batch, "seed": chosen.train.seed},
        "optimizer": optimizer | {"lr": optimizer.get("lr", chosen.optimizer.rate) * rate},
        "schedule": {"name": "linear"},
        # Validation is mostly of old facts, and would often favour the weights that had learned nothing new.
        "stop": {"metric": "epoch_loss", "every": epochs},
    }
    # The sums that Adagrad inherits are a whole run's, so its steps need no scaling.
    rounds = presets.rounds(len(change.graph.entities), round(steps * batch), update, workers)
    update["outer"] = origin["outer"] | rounds | {"scaling": 0}
    return {"update": origin | update, "origin": origin}

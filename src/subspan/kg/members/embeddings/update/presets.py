"""An update's settings, sized to the share of the graph that has changed.

The constants were chosen on the validation facts of a graph that grew sevenfold in four updates.
"""

from subspan.kg.graph.change import Change
from subspan.kg.graph.graph import Graph
from subspan.kg.members.embeddings import presets
from subspan.kg.members.embeddings.evaluation import UpdateRunSettings
from subspan.runs.settings import Table, merge, over_defaults

_STEPS = 12  # at least, since a new entity needs them however few facts it brings


def update_defaults(
    origin: Table, given: Table, earlier: Graph, change: Change, workers: int
) -> tuple[Table, Table]:
    """Return an update's settings, and those that would now train its graph from the start."""
    chosen = UpdateRunSettings.parse(over_defaults(origin, given))
    task = chosen.task
    before = presets.defaults(task.preset, task.model, earlier)
    now = presets.defaults(task.preset, task.model, change.graph)
    # If the penalty was the preset's choice, it follows the graph's size.
    if origin["task"]["n3"] == before["task"].get("n3"):
        origin = merge(origin, {"task.n3": now["task"]["n3"]})

    new = len(change.train)
    retracted = len(change.retracted)
    share = min((new + retracted) / len(change.graph.train), 1)
    batch = chosen.train.size_of_batch(len(earlier.train) * task.ends)
    steps = max((new + chosen.update.replayed(new, retracted, batch)) / batch, 1)
    epochs = round(task.ends * now["train"]["epochs"] * min(0.25 + 1.25 * share, 1))
    epochs = max(epochs, round(_STEPS / steps), 1)
    # Distance models need a low rate. Bilinear ones have large accumulators, and need a high one.
    rate = min(1 + 2 * share, 2) if task.spec.is_bilinear else min(0.2 + share, 1)
    optimizer = origin["optimizer"]
    name = chosen.optimizer.model_dump()["name"]
    if name != optimizer["name"]:
        optimizer = presets.defaults(task.preset, task.model, change.graph, name)["optimizer"]
    update = {
        # Training one end of twice as many facts forgets less than training both ends.
        "task": origin["task"] | {"sides": "even" if task.ends == 2 else task.sides},
        "train": {"epochs": epochs, "batch_size": batch, "seed": chosen.train.seed},
        "optimizer": optimizer | {"lr": optimizer.get("lr", chosen.optimizer.rate) * rate},
        "schedule": {"name": "linear"},
        # Validation is mostly of old facts, and would often favour weights that learned nothing.
        "stop": {"metric": "epoch_loss", "every": epochs},
    }
    # The sums that Adagrad inherits are a whole run's, so its steps need no scaling.
    rounds = presets.rounds(len(change.graph.entities), round(steps * batch), update, workers)
    update["outer"] = origin["outer"] | rounds | {"scaling": 0}
    return origin | update, origin


def update_settings(defaults: Table, given: Table, change: Change) -> UpdateRunSettings:
    """Return the user's settings over an update's defaults. With nothing to learn, it is idle."""
    idle = None if change.train or change.retracted else {"train.epochs": 0}
    return UpdateRunSettings.parse(merge(over_defaults(defaults, given), idle))

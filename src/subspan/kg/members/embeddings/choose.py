"""Choose the task that trains or updates embeddings: in memory, or in partitions."""

from subspan.cluster.group import Group
from subspan.kg.graph.change import Change
from subspan.kg.graph.graph import Graph
from subspan.kg.members.embeddings.device import TorchPredictor
from subspan.kg.members.embeddings.evaluation import (
    EvaluatedTask,
    GraphRunSettings,
    UpdateRunSettings,
)
from subspan.kg.members.embeddings.partitions.memory import checked_device, require_partitionable
from subspan.kg.members.embeddings.partitions.task import PartitionedTask
from subspan.kg.members.embeddings.partitions.update import PartitionedUpdate
from subspan.kg.members.embeddings.predictor import VectorPredictor
from subspan.kg.members.embeddings.task import GraphTask
from subspan.kg.members.embeddings.update.task import UpdateTask
from subspan.runs.folder import RunFolder
from subspan.runtime.progress import OnProgress


def training_task(
    graph: Graph,
    settings: GraphRunSettings,
    group: Group,
    on_progress: OnProgress | None = None,
    is_tested: bool = True,
) -> EvaluatedTask:
    """Return the task that trains from the start, if there is room. This is a collective call."""
    device = checked_device(graph, settings, group)  # sync
    task: EvaluatedTask
    if settings.task.is_partitioned:
        task = PartitionedTask(graph, settings, group, on_progress)  # sync
    else:
        task = GraphTask(graph, settings, device, group, on_progress)
    task.is_tested = is_tested
    return task


def update_task(
    folder: RunFolder,
    earlier: VectorPredictor,
    change: Change,
    settings: UpdateRunSettings,
    group: Group,
    on_progress: OnProgress | None = None,
    is_tested: bool = True,
) -> EvaluatedTask:
    """Like `training_task`, to continue the model in `folder`."""
    task: EvaluatedTask
    if settings.task.is_partitioned:
        require_partitionable(settings, workers=1)
        task = PartitionedUpdate(folder, earlier, change, settings, group, on_progress)  # sync
    else:
        device = checked_device(change.graph, settings, group)  # sync
        if device.type != "cpu" and is_tested:  # the report ranks with it
            earlier = TorchPredictor.of(earlier.vectors, earlier.graph, str(device))
        task = UpdateTask(folder, earlier, change, settings, device, group, on_progress)
    task.is_tested = is_tested
    return task

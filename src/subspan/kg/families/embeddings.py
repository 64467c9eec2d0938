"""The family of the embedding models, each used alone."""

import logging
from typing import TYPE_CHECKING

from subspan.cluster.launch import is_cpu
from subspan.kg.families.family import Family
from subspan.kg.graph.graph import Graph
from subspan.kg.members.embeddings import presets
from subspan.kg.members.embeddings.predictor import VectorPredictor
from subspan.kg.members.embeddings.settings import GraphSettings
from subspan.kg.members.embeddings.tiled import predictor_of
from subspan.kg.members.embeddings.vectors import Vectors
from subspan.runs.folder import RunFolder
from subspan.runs.settings import Table, flatten
from subspan.runtime.errors import InputError

if TYPE_CHECKING:
    from subspan.engine.run import Result
    from subspan.kg.job import Job, Update
    from subspan.kg.members.embeddings.evaluation import GraphRunSettings

log = logging.getLogger(__name__)


class EmbeddingsFamily(Family):
    """TransE, ComplEx and the others."""

    task_settings = GraphSettings

    def parse(self, table: Table, is_update: bool = False) -> "GraphRunSettings":
        from subspan.kg.members.embeddings.evaluation import GraphRunSettings, UpdateRunSettings

        if "blend.text_model" in flatten(table):
            raise InputError('Only a blend uses `text_model`. Add `model="blend"`.')
        return (UpdateRunSettings if is_update else GraphRunSettings).parse(table)

    def defaults(
        self, task: GraphSettings, graph: Graph, optimizer: str | None, workers: int
    ) -> Table:
        return presets.defaults(task.preset, task.model, graph, optimizer, workers, task.norm)

    def train(
        self, graph: Graph, settings: "GraphRunSettings", defaults: Table, job: "Job"
    ) -> "Result":
        from subspan.kg.members.embeddings.choose import training_task
        from subspan.kg.results import AutoResult

        if job.is_tested and (graph.attributes.text.height or graph.attributes.numbers.height):
            log.info('Embeddings alone do not learn from text or numbers. `model="blend"` does.')
        task = training_task(graph, settings, job.group, job.on_progress, job.is_tested)  # sync
        if "choice" not in defaults:
            return job.run_task(task, settings, defaults=defaults)
        task.extras = {"choice": defaults["choice"]}
        return job.run_task(task, settings, AutoResult, defaults)

    def update(self, update: "Update", job: "Job") -> "Result":
        from subspan.kg.members.embeddings.choose import update_task
        from subspan.kg.members.embeddings.update.presets import update_defaults, update_settings
        from subspan.kg.results import UpdateResult

        folder, earlier, _, change, origin, given = update
        assert isinstance(earlier, VectorPredictor)
        recorded = job.recorded_defaults()  # sync
        if "update" not in recorded:
            defaults, grown = update_defaults(origin, given, earlier.graph, change, job.group.size)
            recorded = {"update": defaults, "origin": grown}
        settings = update_settings(recorded["update"], given, change)
        task = update_task(folder, earlier, change, settings, job.group, job.on_progress)  # sync
        return job.run_task(task, settings, UpdateResult, recorded)

    def load(
        self,
        folder: RunFolder,
        task: GraphSettings,
        weights: Table,
        graph: Graph,
        device: str | None,
    ) -> VectorPredictor:
        result = folder.result() or {}
        if result.get("best_epoch") == 0 and "added" not in result:
            message = "%s holds its starting weights, so its answers are random. Train it longer."
            log.warning(message, folder.path)
        vectors = Vectors.of(task, weights, graph)
        if is_cpu(device) and (task.kernels or task.is_partitioned):
            return predictor_of(vectors, graph)
        if task.is_partitioned:
            raise InputError(
                f"{folder.path} is partitioned, and answers only on the CPU. Leave out `device`."
            )
        from subspan.kg.members.embeddings.gpu.choose import stored_predictor

        return stored_predictor(vectors, graph, device)

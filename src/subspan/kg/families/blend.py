"""The families that have members and a reranker: the blend, and rules without embeddings."""

from typing import TYPE_CHECKING

from subspan.kg.blend import presets
from subspan.kg.blend.settings import BlendSettings, BlendTaskSettings
from subspan.kg.families.family import Family
from subspan.kg.graph.graph import Graph
from subspan.kg.members.embeddings.settings import GraphSettings
from subspan.kg.predictor import Predictor
from subspan.runs import migrations
from subspan.runs.folder import RunFolder
from subspan.runs.settings import Table

if TYPE_CHECKING:
    from subspan.engine.run import Result
    from subspan.kg.blend.run_settings import BlendRunSettings
    from subspan.kg.job import Job, Update
    from subspan.kg.members.embeddings.evaluation import GraphRunSettings


class BlendFamily(Family):
    """Embeddings, rules and the members for attributes, combined by a reranker."""

    task_settings = BlendTaskSettings
    tests_suggestions = True
    steps: tuple[str, ...] = (
        "Training embeddings",
        "Mining rules",
        "Training the reranker",
        "Testing",
    )

    def parse(self, table: Table, is_update: bool = False) -> "BlendRunSettings":
        from subspan.kg.blend.run_settings import BlendRunSettings, BlendUpdateSettings

        return (BlendUpdateSettings if is_update else BlendRunSettings).parse(table)

    def defaults(
        self, task: GraphSettings, graph: Graph, optimizer: str | None, workers: int
    ) -> Table:
        return presets.blend_defaults(task.preset, graph, optimizer, workers)

    def train(
        self, graph: Graph, settings: "GraphRunSettings", defaults: Table, job: "Job"
    ) -> "Result":
        from subspan.kg.blend.run_settings import BlendRunSettings
        from subspan.kg.blend.stages import BlendTraining

        assert isinstance(settings, BlendRunSettings)
        return BlendTraining(graph, settings, job).run(defaults)

    def update(self, update: "Update", job: "Job") -> "Result":
        from subspan.kg.blend.update import BlendUpdate

        return BlendUpdate(update, job).run({"update": update.origin, "origin": update.origin})

    def load(
        self,
        folder: RunFolder,
        task: GraphSettings,
        weights: Table,
        graph: Graph,
        device: str | None,
    ) -> Predictor:
        """Rules are applied on the CPU, so `device` has no effect."""
        from subspan.kg.blend.predictor import BlendPredictor

        settings = BlendSettings.parse(folder.description()["settings"].get("blend", {}), "blend")
        return BlendPredictor.from_state(graph, migrations.upgrade_blend(weights), settings)


class RulesFamily(BlendFamily):
    """A blend without embeddings. Nothing that it learns is tied to an entity."""

    steps = BlendFamily.steps[1:]
    is_inductive = True

    def defaults(
        self, task: GraphSettings, graph: Graph, optimizer: str | None, workers: int
    ) -> Table:
        return presets.rules_defaults(task.preset, graph)

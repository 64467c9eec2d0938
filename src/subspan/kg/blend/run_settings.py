"""The whole configuration of a blend, and that of each of its members."""

from pathlib import Path
from typing import TypeVar

from subspan.cluster.group import Group
from subspan.cluster.launch import Placement
from subspan.engine.settings import RunSettings
from subspan.kg.blend.presets import member_defaults
from subspan.kg.blend.settings import BlendSettings, BlendTaskSettings
from subspan.kg.graph.graph import Graph
from subspan.kg.members.embeddings.evaluation import GraphRunSettings
from subspan.kg.members.embeddings.presets import in_partitions
from subspan.kg.members.embeddings.settings import UpdateSettings
from subspan.kg.members.settings import LEAD_MODEL, RuleSettings
from subspan.runs.compare import LENGTH
from subspan.runs.folder import RunFolder
from subspan.runs.settings import Table, merge

_Stage = TypeVar("_Stage", bound=RunSettings)


class BlendRunSettings(GraphRunSettings):
    """The whole configuration of `blend` or `rules`. The usual sections are those of ComplEx."""

    # The reranker's steps are spread over the epochs, and the budget over the members.
    may_change = GraphRunSettings.may_change - LENGTH

    task: BlendTaskSettings
    rules: RuleSettings = RuleSettings()
    blend: BlendSettings = BlendSettings()

    def stored_format(self) -> int:
        return 3

    @property
    def embedding_models(self) -> tuple[str, ...]:
        """The models that are trained as members. A run of `rules` has none."""
        return (LEAD_MODEL, *self.blend.members) if self.task.model == "blend" else ()

    def of_member(self, model: str, graph: Graph, workers: int) -> GraphRunSettings:
        """Return the settings that train one of the `embedding_models`."""
        table = self.model_dump(include=set(GraphRunSettings.model_fields))
        if model != LEAD_MODEL:
            table = member_defaults("fast", model, graph, workers=workers)
            if self.task.is_partitioned:
                table = merge(table, in_partitions(graph, self.task.partitions, self.task.dim))
        trainings = len(self.embedding_models) * (1 + self.blend.folds)
        budget = self.train.budget and self.train.budget / trainings
        given = {"task.model": model, "train.budget": budget}
        return GraphRunSettings.parse(merge(table, self.common(), given))

    def as_begun(self, stage: _Stage, out: Path, group: Group) -> _Stage:
        """Return a stage's stored settings if it was begun, since presets change with versions.

        This is a collective call.
        """
        folder = RunFolder(out)
        stored = group.lead(lambda: folder.description()["settings"] if folder.exists() else None)
        return type(stage).parse(merge(stored, self.common())) if stored else stage

    def common(self) -> Table:
        """Return the settings that all stages have in common."""
        keys = {"seed", "checkpoint_every", *Placement.model_fields}
        return {"train": self.train.model_dump(include=keys)}


class BlendUpdateSettings(BlendRunSettings):
    """The whole configuration of a blend's update."""

    update: UpdateSettings = UpdateSettings()

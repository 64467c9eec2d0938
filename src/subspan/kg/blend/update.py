"""A blend's update. Its vectors go on from where they were, and the rest is learned again."""

import logging
from pathlib import Path

from subspan.cluster.group import Group
from subspan.engine.hooks import OnEpoch
from subspan.engine.settings import RunSettings
from subspan.kg.blend.predictor import BlendPredictor
from subspan.kg.blend.run_settings import BlendRunSettings
from subspan.kg.blend.settings import FIRST_MEMBER
from subspan.kg.blend.stages import BlendRun
from subspan.kg.graph.change import Change
from subspan.kg.graph.graph import Graph
from subspan.kg.members.embeddings.choose import update_task
from subspan.kg.members.embeddings.evaluation import EvaluatedTask
from subspan.kg.members.embeddings.predictor import VectorPredictor
from subspan.kg.members.embeddings.settings import UpdateSettings
from subspan.kg.members.embeddings.update.presets import update_defaults, update_settings
from subspan.kg.members.embeddings.update.task import UpdateRunSettings
from subspan.kg.members.text.encoder import Encodings, encode_again
from subspan.kg.ranking.comparison import compare, movement
from subspan.runs.folder import RunFolder
from subspan.runs.settings import Table, merge, over_defaults
from subspan.runs.storage import digest, digest_of
from subspan.runtime.progress import OnProgress

log = logging.getLogger(__name__)


class BlendUpdateSettings(BlendRunSettings):
    """The whole configuration of a blend's update."""

    update: UpdateSettings = UpdateSettings()


class BlendUpdate(BlendRun):
    """Continues the blend that is in `folder` on a changed graph."""

    def __init__(
        self,
        folder: RunFolder,
        earlier: BlendPredictor,
        change: Change,
        settings: BlendUpdateSettings,
        given: Table,
        out: Path,
        group: Group,
        on_progress: OnProgress | None,
        on_epoch: OnEpoch | None,
    ) -> None:
        """`given` is what the user set, which wins over the settings of ComplEx's update."""
        super().__init__(change.graph, settings, out, group, on_progress, on_epoch)
        self.tested = settings.update.tested(change.graph)
        self._stages = folder.stages
        self._earlier = earlier
        self._change = change
        self._given = {key: given[key] for key in given.keys() & UpdateRunSettings.model_fields}
        self._replay = {"update": settings.update.model_dump()}

    def fingerprint(self) -> Table:
        retracted = digest({"": self._change.retracted.to_array()})
        weights = digest_of(self._earlier.to_state())
        return super().fingerprint() | {"retracted": retracted[:16], "earlier_weights": weights}

    def _stored_encodings(self) -> Encodings | None:
        stored = self._earlier.members.content.encodings
        return stored if stored and stored.model == self.settings.blend.text_model else None

    def check_encoder(self) -> None:
        if not self._stored_encodings():  # which may well be all that is needed
            super().check_encoder()

    def encode(self, model: str) -> Encodings:
        if not (stored := self._stored_encodings()):
            return super().encode(model)
        return encode_again(self.graph, self._earlier.graph, stored, self.on_progress)

    def member_task(self, model: str, graph: Graph, fold: int) -> tuple[EvaluatedTask, RunSettings]:
        if fold:
            return super().member_task(model, graph, fold)
        folder = RunFolder(self._stages / model)
        vectors = self._earlier.members.vectors.get(model)
        if vectors is None or not self.group.lead(folder.exists):  # sync
            log.warning("%s holds no run, so that member is trained from the start.", folder.path)
            return super().member_task(model, graph, fold)
        workers = self.group.size
        origin = self.settings.of_member(model, graph, workers).model_dump(mode="json")
        origin["task"] = vectors.settings.model_dump(mode="json")
        given = merge(self._given if model == FIRST_MEMBER else None, self.settings.common())
        given = merge(given, self._replay, {"task.model": model})
        chosen = UpdateRunSettings.parse(over_defaults(origin, given))
        change = self._change._replace(graph=graph)
        defaults, _ = update_defaults(origin, chosen, self._earlier.graph, change, workers)
        settings = update_settings(defaults, given, change)
        earlier = VectorPredictor(vectors, self._earlier.graph)
        return update_task(folder, earlier, change, settings, self.group, is_tested=False), settings

    def summary(self, blend: BlendPredictor) -> Table:
        summary = super().summary(blend)  # sync
        tested = self.tested, self.test_ranks
        summary |= compare(self._earlier, blend, self._change, *tested, self.on_progress)
        old = self._earlier.members.first
        new = blend.members.first
        return summary | {"moved": movement(old, new) if old and new else {}}

"""Update a blend. Its embeddings go on from where they were, and the rest is learned again."""

import logging

from subspan.engine.settings import RunSettings
from subspan.kg.blend.predictor import BlendPredictor
from subspan.kg.blend.run_settings import BlendUpdateSettings
from subspan.kg.blend.stages import BlendTraining
from subspan.kg.graph.graph import Graph
from subspan.kg.job import Job, Update
from subspan.kg.members.embeddings.choose import update_task
from subspan.kg.members.embeddings.evaluation import EvaluatedTask, UpdateRunSettings
from subspan.kg.members.embeddings.member import Embeddings
from subspan.kg.members.embeddings.predictor import VectorPredictor
from subspan.kg.members.embeddings.update.presets import update_defaults, update_settings
from subspan.kg.members.embeddings.vectors import Vectors
from subspan.kg.members.settings import LEAD_MODEL
from subspan.kg.members.text.encoded import EncoderMember
from subspan.kg.members.text.encoder import Encodings, encode_again
from subspan.kg.ranking.comparison import compare
from subspan.kg.results import BlendUpdateResult
from subspan.runs.folder import RunFolder
from subspan.runs.settings import Table, merge, over_defaults
from subspan.runs.storage import digest

log = logging.getLogger(__name__)


class BlendUpdate(BlendTraining):
    """Continues an earlier blend on a changed graph."""

    result_type = BlendUpdateResult
    settings: BlendUpdateSettings

    def __init__(self, update: Update, job: Job) -> None:
        settings = BlendUpdateSettings.parse(over_defaults(update.origin, update.given))
        super().__init__(update.change.graph, settings, job)
        assert isinstance(update.predictor, BlendPredictor)
        self.tested = settings.update.tested(self.graph)
        self._update = update
        self._earlier = update.predictor

    def fingerprint(self) -> Table:
        retracted = digest({"": self._update.change.retracted.to_array()})
        own = {"retracted": retracted[:16], "earlier_weights": self._update.weights_sha256}
        return super().fingerprint() | own

    def _earlier_encodings(self) -> Encodings | None:
        members = self._earlier.ensemble.members
        found = (each.index.encodings for each in members if isinstance(each, EncoderMember))
        return next((each for each in found if each.model == self.settings.blend.text_model), None)

    def check_encoder(self) -> None:
        if not self._earlier_encodings():  # with those, the encoder is needed only for new text
            super().check_encoder()

    def encode(self, model: str) -> Encodings:
        if not (earlier := self._earlier_encodings()):
            return super().encode(model)
        return encode_again(self.graph, self._earlier.graph, earlier, self.job.on_progress)

    def member_task(self, model: str, graph: Graph, fold: int) -> tuple[EvaluatedTask, RunSettings]:
        if fold:
            return super().member_task(model, graph, fold)
        folder = RunFolder(self._update.folder.stages / model)
        vectors = _embeddings_of(self._earlier).get(model)
        if vectors is None or not self.group.lead(folder.exists):  # sync
            log.warning("%s holds no run, so that member is trained from the start.", folder.path)
            return super().member_task(model, graph, fold)
        workers = self.group.size
        origin = self.settings.of_member(model, graph, workers).model_dump(mode="json")
        origin["task"] = vectors.settings.model_dump(mode="json")
        given = self._given_to(model)
        change = self._update.change._replace(graph=graph)
        defaults, _ = update_defaults(origin, given, self._earlier.graph, change, workers)
        settings = update_settings(defaults, given, change)
        earlier = VectorPredictor(vectors, self._earlier.graph)
        return update_task(folder, earlier, change, settings, self.group, is_tested=False), settings

    def _given_to(self, model: str) -> Table:
        """Return the user's settings for one model. The usual sections are only for the lead."""
        sections = UpdateRunSettings.model_fields if model == LEAD_MODEL else ()
        given = {key: value for key, value in self._update.given.items() if key in sections}
        own = {"update": self.settings.update.model_dump(), "task.model": model}
        return merge(given, self.settings.common(), own)

    def summary(self, blend: BlendPredictor) -> Table:
        summary = super().summary(blend)  # sync
        tested = self.tested, self.test_ranks
        summary |= compare(self._earlier, blend, self._update.change, *tested, self.job.on_progress)
        old = _embeddings_of(self._earlier).get(LEAD_MODEL)
        unused = self.graph.entities.unused
        moved = _embeddings_of(blend)[LEAD_MODEL].movement_from(old, unused) if old else {}
        return summary | {"moved": moved}


def _embeddings_of(blend: BlendPredictor) -> dict[str, Vectors]:
    members = blend.ensemble.members
    return {each.name: each.vectors for each in members if isinstance(each, Embeddings)}

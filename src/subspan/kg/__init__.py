"""Knowledge-graph completion: train a model of a graph, measure it, and ask it for missing and doubtful facts."""

from subspan.kg.answers.audit import audit
from subspan.kg.answers.evaluate import evaluate
from subspan.kg.answers.export import export, nearest
from subspan.kg.answers.load import TrainedModel, load
from subspan.kg.answers.predict import predict
from subspan.kg.answers.rows import BadRows
from subspan.kg.answers.score import score
from subspan.kg.auto import AutoResult
from subspan.kg.split import inspect, read, split
from subspan.kg.train import train
from subspan.kg.update import update
from subspan.kg.vectors.update.report import UpdateResult

__all__ = [
    "AutoResult",
    "BadRows",
    "TrainedModel",
    "UpdateResult",
    "audit",
    "evaluate",
    "export",
    "inspect",
    "load",
    "nearest",
    "predict",
    "read",
    "score",
    "split",
    "train",
    "update",
]

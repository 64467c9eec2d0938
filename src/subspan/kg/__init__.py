"""Knowledge-graph completion: train a model of a graph, measure it, and ask it for missing and doubtful facts."""

from subspan.kg.answers.auditing import audit
from subspan.kg.answers.evaluating import evaluate
from subspan.kg.answers.exporting import export, nearest
from subspan.kg.answers.predicting import predict
from subspan.kg.answers.scoring import score
from subspan.kg.choosing import AutoResult
from subspan.kg.preparing import inspect, read, split
from subspan.kg.rows import BadRows
from subspan.kg.trained import TrainedModel, load
from subspan.kg.training import train
from subspan.kg.updating.comparing import UpdateResult
from subspan.kg.updating.update import update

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

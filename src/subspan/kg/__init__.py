"""Knowledge-graph completion: train a model of a graph, and ask it for missing or doubtful facts.

The verbs that learn are modules of this package, and need torch. Those that only ask are in
`answers`, and do not.
"""

from typing import TYPE_CHECKING

from subspan.runtime.imports import export_lazily

if TYPE_CHECKING:
    from subspan.kg.answers.decide import decide
    from subspan.kg.answers.evaluate import evaluate
    from subspan.kg.answers.explain import explain, rules
    from subspan.kg.answers.export import export, nearest
    from subspan.kg.answers.load import TrainedModel, load
    from subspan.kg.answers.predict import predict
    from subspan.kg.answers.rows import BadRows
    from subspan.kg.answers.score import score
    from subspan.kg.answers.suggest import suggest
    from subspan.kg.audit import audit
    from subspan.kg.auto import AutoResult
    from subspan.kg.blend.run import BlendResult
    from subspan.kg.complete import complete
    from subspan.kg.inspect import inspect, read
    from subspan.kg.server.serve import serve
    from subspan.kg.split import split
    from subspan.kg.train import train
    from subspan.kg.update import UpdateResult, update

__all__ = [
    "AutoResult",
    "BadRows",
    "BlendResult",
    "TrainedModel",
    "UpdateResult",
    "audit",
    "complete",
    "decide",
    "evaluate",
    "explain",
    "export",
    "inspect",
    "load",
    "nearest",
    "predict",
    "read",
    "rules",
    "score",
    "serve",
    "split",
    "suggest",
    "train",
    "update",
]

export_lazily(
    __name__,
    {
        "AutoResult": "auto",
        "BadRows": "answers.rows",
        "BlendResult": "blend.run",
        "TrainedModel": "answers.load",
        "UpdateResult": "update",
        "audit": "audit",
        "complete": "complete",
        "decide": "answers.decide",
        "evaluate": "answers.evaluate",
        "explain": "answers.explain",
        "export": "answers.export",
        "inspect": "inspect",
        "load": "answers.load",
        "nearest": "answers.export",
        "predict": "answers.predict",
        "read": "inspect",
        "rules": "answers.explain",
        "score": "answers.score",
        "serve": "server.serve",
        "split": "split",
        "suggest": "answers.suggest",
        "train": "train",
        "update": "update",
    },
)

"""Knowledge-graph completion: train a model of a graph, measure it, and ask it for missing facts."""

from subspan.kg.answers.evaluating import evaluate
from subspan.kg.answers.predicting import predict
from subspan.kg.trained import TrainedModel, load
from subspan.kg.training import train

__all__ = ["TrainedModel", "evaluate", "load", "predict", "train"]

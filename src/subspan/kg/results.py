"""How the training of a graph model ended. The fields are the keys that `--json` prints."""

from dataclasses import dataclass

from subspan.engine.run import Result
from subspan.kg.ranking.metrics import Metrics
from subspan.runs.settings import Table


@dataclass(frozen=True)
class AutoResult(Result):
    """How a run with `model="auto"` ended. The other fields are those of the winner's run."""

    choice: Table
    """The `model`, `preset`, `budget` and `reason`, and the validation MRR of the `trials`."""


@dataclass(frozen=True)
class BlendResult(Result):
    """How a run of `blend` or `rules` ended. `valid` is out of fold, and `test` is the blend's."""

    parts: dict[str, Metrics]
    """The test metrics of each member alone, without the reranker."""

    def _rows(self) -> dict[str, Metrics]:
        return super()._rows() | {f"test, {name} alone": row for name, row in self.parts.items()}


@dataclass(frozen=True)
class UpdateResult(Result):
    """How an update ended."""

    added: dict[str, int]
    """New `entities` and `relations`, and new facts in `train`, `valid` and `test`."""
    retracted: int
    """Facts that the graph held, and no longer does."""
    before: dict[str, Metrics]
    """The earlier model's metrics on the `old` and `new` test facts, and the `retracted` ones."""
    after: dict[str, Metrics]
    """The same for the updated model."""
    moved: Metrics
    """The `mean`, `median` and `max` distance that old entities moved, over their mean length."""

    def _rows(self) -> dict[str, Metrics]:
        times = {"before": self.before, "after": self.after}
        rows = {
            f"{facts} facts, {time}": found[facts]
            for facts in self.after
            for time, found in times.items()
        }
        return super()._rows() | rows


@dataclass(frozen=True)
class BlendUpdateResult(BlendResult, UpdateResult):
    """How the update of a blend ended."""

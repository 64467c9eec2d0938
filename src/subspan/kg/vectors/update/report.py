"""What an update did: its effect on old, new and retracted facts, and on old vectors."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from subspan.engine.run import Result
from subspan.engine.task import Metrics
from subspan.kg.answers.load import TrainedModel
from subspan.kg.evaluation import ranker_for
from subspan.kg.evaluation.metrics import summarize
from subspan.kg.evaluation.ranks import FILTERED, Ranker, Ranks
from subspan.kg.graph.change import Change
from subspan.kg.graph.graph import SPLITS, Ids, evenly, is_among, pack, unpack
from subspan.kg.vectors.model import Model
from subspan.runs.settings import Table
from subspan.runtime.progress import OnProgress, labelled

_RETRACTED_RANKED = 2000


@dataclass(frozen=True)
class UpdateResult(Result):
    """How an update ended. The fields are the keys that `--json` prints."""

    added: dict[str, int]
    """New `entities` and `relations`, and new facts in `train`, `valid` and `test`."""
    retracted: int
    before: dict[str, Metrics]
    """The earlier model's filtered metrics on the `old` and the `new` test facts, and on the `retracted` facts."""
    after: dict[str, Metrics]
    moved: Metrics
    """The `mean`, `median` and `max` distance that old entities moved, as shares of their mean length."""


def compare(
    earlier: TrainedModel,
    ranker: Ranker,
    change: Change,
    test_ranks: Ranks,
    on_progress: OnProgress | None,
) -> Table:
    """Return the fields that `UpdateResult` adds. `test_ranks` are those of all test facts and their inverses."""
    graph = change.graph
    old = earlier.graph
    test = graph.with_inverses(graph.test)
    retracted = evenly(change.retracted, _RETRACTED_RANKED)

    def figures(test_ranks: Ranks, retracted_ranks: Ranks) -> dict[str, Metrics]:
        is_new = is_among(test, graph.with_inverses(change.test))
        parts = {
            "old": test_ranks[~is_new],
            "new": test_ranks[is_new],
            "retracted": retracted_ranks,
        }
        return {name: summarize(ranks) for name, ranks in parts.items()}

    def as_old(keys: Ids) -> tuple[Ids, np.typing.NDArray[np.bool_]]:
        """Return the keys that the earlier graph has names for, in its own numbering, and which those are."""
        head, relation, tail = unpack(keys, len(graph.entities))
        is_inverse, relation = np.divmod(relation, len(graph.relations))
        has_names = (np.maximum(head, tail) < len(old.entities)) & (relation < len(old.relations))
        return pack(head, relation + is_inverse * len(old.relations), tail, len(old.entities))[
            has_names
        ], has_names

    # The earlier model ranks its own entities, under today's filter, and can only guess at a name it never met.
    former = ranker_for(
        earlier.model, replace(old, train=as_old(graph.facts)[0], valid=test[:0], test=test[:0])
    )

    def ranks_before(keys: Ids) -> Ranks:
        ranks = np.full(len(keys), (len(graph.entities) + 1) / 2)
        (known, has_names) = as_old(keys)
        ranks[has_names] = former.ranks(known, labelled(on_progress, "Before"))[:, FILTERED]
        return ranks

    retracted = graph.with_inverses(retracted)
    names = {
        "entities": len(graph.entities) - len(old.entities),
        "relations": len(graph.relations) - len(old.relations),
    }
    return {
        "added": names | {split: len(getattr(change, split)) for split in SPLITS},
        "retracted": len(change.retracted),
        "before": figures(ranks_before(test), ranks_before(retracted)),
        "after": figures(test_ranks, ranker.ranks(retracted)[:, FILTERED]),
        "moved": _moved(earlier.model, ranker.model),
    }


@torch.no_grad()
def _moved(old: Model, new: Model) -> Metrics:
    blocks = zip(
        old.entities.split(2**14), new.entities[: len(old.entities)].split(2**14), strict=True
    )
    distances = torch.cat([(after - before).norm(dim=1) for before, after in blocks]).cpu().double()
    distances /= max(float(old.entities.norm(dim=1).mean()), 1e-30)
    return {
        "mean": float(distances.mean()),
        "median": float(distances.median()),
        "max": float(distances.max()),
    }

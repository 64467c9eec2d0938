"""`subspan kg evaluate`."""

from typing import Any

import numpy as np

from subspan import clock, hardware
from subspan.engine.task import Metrics
from subspan.errors import InputError
from subspan.kg.evaluation.figures import baseline_ranks, is_seen, summarize, warn_unless_above
from subspan.kg.evaluation.ranker import SETTINGS, Ranks
from subspan.kg.trained import Run, load
from subspan.progress import OnProgress


def evaluate(
    run: Run, *, threads: int | None = None, device: str | None = None, on_progress: OnProgress | None = None
) -> dict[str, Any]:
    """Rank the head and the tail of each test fact among all entities, and return what `--json` prints.

    `ranking[setting][side]` holds the metrics for each of raw, filtered, raw_typed and filtered_typed, and
    of head, tail and both. `baseline` ranks by frequency alone. docs/graphs.md explains the other keys.
    """
    trained = load(run, device)
    graph = trained.graph
    if not len(graph.test):
        raise InputError("This run has no test facts. Train on more facts, or on a folder with a test file.")
    keys = graph.with_inverses(graph.test)
    with hardware.using_threads(threads):
        start = clock.now()
        ranks = trained.ranker.ranks(keys, on_progress)
        seconds = clock.now() - start
    filtered = ranks[:, SETTINGS.index("filtered")]
    baseline = summarize(baseline_ranks(graph, keys))
    warn_unless_above(summarize(filtered), baseline)
    return {
        "ranking": {setting: _by_side(ranks[:, i]) for i, setting in enumerate(SETTINGS)},
        "seen_entities": summarize(filtered[is_seen(graph, keys)]),
        "baseline": baseline,
        "types_from": "training facts" if graph.given_types is None else "type_constrain.txt",
        "rank_seconds": seconds,
    }


def _by_side(ranks: Ranks) -> dict[str, Metrics]:
    tails, heads = np.split(ranks, 2)  # inverses sort last
    return {"head": summarize(heads), "tail": summarize(tails), "both": summarize(ranks)}

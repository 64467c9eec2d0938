"""Compare a model before and after an update, on old, new and retracted facts."""

import logging
from dataclasses import replace

import numpy as np

from subspan.kg.graph.change import Change
from subspan.kg.graph.facts import FactIndex, Facts, Flags, index_of
from subspan.kg.graph.graph import SPLITS
from subspan.kg.ranking.kernels import Ranks
from subspan.kg.ranking.metrics import Metrics, summarize
from subspan.kg.ranking.ranker import Ranker
from subspan.kg.ranking.ranks import filtered_ranks
from subspan.runs.settings import Table
from subspan.runtime.progress import OnProgress, labelled

log = logging.getLogger(__name__)
_RETRACTED_RANKED = 2000


def compare(
    earlier: Ranker,
    updated: Ranker,
    change: Change,
    tested: FactIndex,
    tested_ranks: Ranks,
    on_progress: OnProgress | None,
) -> Table:
    """Return what was added, and how facts ranked before and after.

    The updated model has ranked the `tested` facts, a sample in which the new ones may be too few.
    """
    graph = change.graph
    old = earlier.graph
    more = change.test.without(tested).sample(len(tested) // 4).with_inverses()
    test = tested.with_inverses() + more
    test_ranks = np.append(tested_ranks, filtered_ranks(updated, more))[test.order()]
    test = test.index()
    if len(tested) < len(graph.test):
        message = "The report ranks %s of the %s test facts. `kg evaluate` ranks them all."
        log.info(message, f"{len(test) // 2:,}", f"{len(graph.test):,}")
    retracted = change.retracted.sample(_RETRACTED_RANKED).with_inverses()
    is_new = change.test.with_inverses().holds(test)

    def metrics(test_ranks: Ranks, retracted_ranks: Ranks) -> dict[str, Metrics]:
        return {
            "old": summarize(test_ranks[~is_new]),
            "new": summarize(test_ranks[is_new]),
            "retracted": summarize(retracted_ranks),
        }

    def as_old(facts: Facts) -> tuple[Facts, Flags]:
        """Return the facts that the earlier graph has names for, by its ids, and which they are."""
        head, relation, tail = facts.ids()
        is_inverse, relation = np.divmod(relation, len(graph.relations))
        has_names = (np.maximum(head, tail) < len(old.entities)) & (relation < len(old.relations))
        renumbered = old.facts_of(head, relation + is_inverse * len(old.relations), tail)
        return renumbered[has_names], has_names

    # The earlier model ranks its own entities under today's filter, and guesses at new names.
    none = old.test.sample(0)
    today = index_of((as_old(block)[0] for block in graph.facts.blocks()), graph.train.is_on_disk)
    former = earlier.with_known(
        replace(old, train=today, valid=none, test=none, given_types=old.types)
    )

    def ranks_before(facts: Facts) -> Ranks:
        ranks = np.full(len(facts), (len(graph.entities) + 1) / 2)
        nameable, has_names = as_old(facts)
        ranks[has_names] = filtered_ranks(former, nameable, labelled(on_progress, "Before"))
        return ranks

    added = {
        "entities": len(graph.entities) - len(old.entities),
        "relations": len(graph.relations) - len(old.relations),
    }
    return {
        "added": added | {split: len(getattr(change, split)) for split in SPLITS},
        "retracted": len(change.retracted),
        "before": metrics(ranks_before(test), ranks_before(retracted)),
        "after": metrics(test_ranks, filtered_ranks(updated, retracted)),
    }

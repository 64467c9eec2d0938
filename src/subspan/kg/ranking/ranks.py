"""Run a ranker on threads and workers, and rank known answers with it."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from subspan.cluster.group import Group
from subspan.compiled.threads import for_each
from subspan.kg.graph.facts import Facts
from subspan.kg.ranking.kernels import FILTERED, RankCounts, Ranks
from subspan.kg.ranking.ranker import NotFinite, Ranker
from subspan.runtime import machine
from subspan.runtime.progress import OnProgress, Progress

_BLOCKS_PER_REPORT = 64
_SCORES_PER_REPORT = 2**28


def for_each_block(
    ranker: Ranker,
    work: Callable[[slice], None],
    blocks: Sequence[slice],
    label: str,
    on_progress: OnProgress | None,
) -> None:
    """Call `work` on each block of queries, side by side if that is quicker."""
    # On a large graph a block takes long, and fewer of them go between two reports.
    affordable = _SCORES_PER_REPORT // (ranker.block * len(ranker.everyone))
    count = min(max(affordable, 2 * machine.thread_count()), _BLOCKS_PER_REPORT)
    for first in range(0, len(blocks), count):
        some = blocks[first : first + count]
        for_each(work, some, ranker.threads_for(sum(each.stop - each.start for each in some)))
        if on_progress:
            on_progress(Progress(label, some[-1].stop, blocks[-1].stop))


def filtered_ranks(
    ranker: Ranker, facts: Facts, on_progress: OnProgress | None = None, group: Group | None = None
) -> Ranks:
    """Return the filtered rank of each fact's tail. The facts are in the order of an index."""
    rank_counts = RankCounts.blank(len(facts))
    rank_remaining(ranker, facts, rank_counts, on_progress, group)
    return rank_counts.ranks[:, FILTERED]


def rank_remaining(
    ranker: Ranker,
    facts: Facts,
    rank_counts: RankCounts,
    on_progress: OnProgress | None = None,
    group: Group | None = None,
) -> None:
    """Fill in the rank counts from the first fact that has none. A `group` divides the work."""
    if group is None or group.size == 1:
        _rank_here(ranker, facts, rank_counts, on_progress)
        return
    size = group.size * ranker.ranked_at_once * _BLOCKS_PER_REPORT
    for start in range(rank_counts.done(), len(facts), size):
        end = min(start + size, len(facts))
        # Not halves, since ranking heads may cost far more than ranking tails.
        step = min(ranker.ranked_at_once, -(-(end - start) // (4 * group.size)))
        chunks = np.split(np.arange(start, end), range(step, end - start, step))
        mine = np.concatenate([np.empty(0, np.int64), *group.share(chunks)])
        found = RankCounts.blank(len(mine), rank_counts.competitors.shape[1] > 0)
        group.agree(partial(_rank_here, ranker, facts[mine], found, None))  # sync
        places = group.concatenate(mine)  # sync
        rank_counts.competitors[places] = group.concatenate(found.competitors)  # sync
        # The ranks come last, since they mark the facts as done.
        rank_counts.ranks[places] = group.concatenate(found.ranks)  # sync
        if on_progress:
            on_progress(Progress("Ranking", end, len(facts)))


def _rank_here(
    ranker: Ranker, facts: Facts, rank_counts: RankCounts, on_progress: OnProgress | None
) -> None:
    start = rank_counts.done()
    first_fact = start + facts[start:].query_starts()

    def work(block: slice) -> None:
        span = slice(first_fact[block.start], first_fact[block.stop])
        ranker.rank(facts[span], rank_counts.part(span))
        if np.isnan(rank_counts.ranks[span]).any():
            raise NotFinite

    def report(progress: Progress) -> None:
        if on_progress:
            on_progress(progress._replace(done=int(first_fact[progress.done]), total=len(facts)))

    blocks = ranker.blocks_to_rank(facts[first_fact[:-1]].relation)
    for_each_block(ranker, work, blocks, "Ranking", report)

"""Put a predictor to work on threads and workers, and rank known answers with it."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from subspan.cluster.group import Group
from subspan.compiled.threads import run_on_threads
from subspan.kg.graph.facts import Facts, Ids
from subspan.kg.predictor.kernels import FILTERED, Ranks, Standings
from subspan.kg.predictor.predictor import NotFinite, Predictor
from subspan.runtime.progress import OnProgress, Progress

_BLOCKS_PER_REPORT = 64
_SCORES_PER_THREAD = 2**18  # for less, waking a thread costs more than it gains


def for_each_block(
    predictor: Predictor,
    work: Callable[[slice], None],
    blocks: Sequence[slice],
    label: str,
    on_progress: OnProgress | None,
) -> None:
    """Call `work` on each block of queries, side by side if that is quicker."""

    def job(_thread: int, _counter: Ids) -> None:
        try:
            for block in waiting:
                work(block)
        finally:
            list(waiting)  # after an error or Ctrl-C, the other threads should stop too

    for first in range(0, len(blocks), _BLOCKS_PER_REPORT):
        some = blocks[first : first + _BLOCKS_PER_REPORT]
        waiting = iter(some)
        scores = (some[-1].stop - some[0].start) * len(predictor.everyone)
        threads = min(len(some), 1 + scores // _SCORES_PER_THREAD)
        run_on_threads(job, threads if predictor.gains_from_threads else 1)
        if on_progress:
            on_progress(Progress(label, some[-1].stop, blocks[-1].stop))


def filtered_ranks(
    predictor: Predictor,
    facts: Facts,
    on_progress: OnProgress | None = None,
    group: Group | None = None,
) -> Ranks:
    """Return the filtered rank of each fact's tail. The facts are in the order of an index."""
    standings = Standings.blank(len(facts))
    rank_remaining(predictor, facts, standings, on_progress, group)
    return standings.ranks[:, FILTERED]


def rank_remaining(
    predictor: Predictor,
    facts: Facts,
    standings: Standings,
    on_progress: OnProgress | None = None,
    group: Group | None = None,
) -> None:
    """Fill in the standings from the first fact that has none. A `group` divides the work."""
    if group is None or group.size == 1:
        _rank_here(predictor, facts, standings, on_progress)
        return
    size = group.size * predictor.block * _BLOCKS_PER_REPORT
    for start in range(standings.done(), len(facts), size):
        portion = slice(start, min(start + size, len(facts)))
        mine = facts[portion][group.part(portion.stop - start)]
        found = Standings.blank(len(mine), standings.rivals.shape[1] > 0)
        group.agree(partial(_rank_here, predictor, mine, found, None))  # sync
        standings.rivals[portion] = group.concatenate(found.rivals)  # sync
        # The ranks come last, since they mark the facts as done.
        standings.ranks[portion] = group.concatenate(found.ranks)  # sync
        if on_progress:
            on_progress(Progress("Ranking", portion.stop, len(facts)))


def _rank_here(
    predictor: Predictor, facts: Facts, standings: Standings, on_progress: OnProgress | None
) -> None:
    start = standings.done()
    first_fact = start + facts[start:].query_starts()

    def work(block: slice) -> None:
        span = slice(first_fact[block.start], first_fact[block.stop])
        predictor.rank(facts[span], standings.part(span))
        if np.isnan(standings.ranks[span]).any():
            raise NotFinite

    def report(progress: Progress) -> None:
        if on_progress:
            on_progress(progress._replace(done=int(first_fact[progress.done]), total=len(facts)))

    blocks = predictor.blocks(facts[first_fact[:-1]].relation, mixed=True)
    for_each_block(predictor, work, blocks, "Ranking", report)

"""Pages of the long lists: missing facts and doubtful ones, less those that are decided."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from subspan.kg.answers.doubts import DOUBTS
from subspan.kg.answers.load import TrainedModel
from subspan.kg.answers.reasons import MAX_REASONS
from subspan.kg.answers.stored import stored
from subspan.kg.answers.suggest import relation_ids, suggest
from subspan.kg.server.desk import Desk
from subspan.kg.server.questions import Doubts, Suggest
from subspan.runtime.errors import InputError
from subspan.runtime.progress import OnProgress

Row = dict[str, Any]
_FIRST_SIZE = 1000


class NoAudit(InputError):
    """Nothing is stored that the doubts could come from."""


async def missing_facts(desk: Desk, asked: Suggest) -> list[Row]:
    """Return a page of what `suggest` would."""
    trained = desk.trained
    end = asked.offset + asked.top
    if asked.head is not None or asked.tail is not None:
        options = asked.model_dump(exclude={"offset", "top"})
        table = await desk.ask(lambda: suggest(trained, top=end, **options))
        return table[asked.offset :].to_dicts()

    relations = await desk.ask(lambda: relation_ids(trained.graph, asked.relation).tolist())
    options = asked.model_dump(include={"relation", "max_queries", "evidence"})
    size = _FIRST_SIZE
    while True:

        def search(on_progress: OnProgress, size: int = size) -> list[Row]:
            # Decisions come and go, so the stored list takes no notice of them.
            return suggest(
                trained.undecided(), top=size, on_progress=on_progress, **options
            ).to_dicts()

        rows = await desk.kept(
            ["suggest", relations, asked.max_queries, asked.evidence, size], search
        )
        likely = [row for row in rows if row["probability"] >= asked.min_probability]
        found = await desk.ask(partial(_undecided, trained, likely))
        if len(found) >= end or len(likely) < size or size == MAX_REASONS:
            return found[asked.offset : end]
        size = min(10 * size, MAX_REASONS)


def doubtful_facts(trained: TrainedModel, asked: Doubts) -> list[Row]:
    """Return a page of the latest audit."""
    rows = stored(trained, DOUBTS)
    if rows is None:
        raise NoAudit(
            f"This run has not been audited yet. Run: subspan kg audit {trained.folder.path}"
        )
    wanted = set(trained.graph.relations.of(relation_ids(trained.graph, asked.relation)))
    rows = [
        row
        for row in rows
        if row["relation"] in wanted and row["probability"] <= asked.max_probability
    ]
    return _undecided(trained, rows)[asked.offset :][: asked.top]


def _undecided(trained: TrainedModel, rows: Sequence[Row]) -> list[Row]:
    decided = set(trained.decisions.standing()[:, :3].iter_rows())
    return [row for row in rows if (row["head"], row["relation"], row["tail"]) not in decided]

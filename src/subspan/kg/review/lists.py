"""Pages of the long lists: suggestions and audit findings, without the decided facts."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import polars as pl

from subspan.kg.audit.findings import FINDINGS
from subspan.kg.io.roles import PARTS
from subspan.kg.queries.reasons import MAX_REASONS
from subspan.kg.queries.suggest import relation_ids, suggest
from subspan.kg.review.requests import MAX_EXPLAINED, Findings
from subspan.kg.review.service import Service
from subspan.kg.run import Run
from subspan.runtime.errors import InputError
from subspan.runtime.progress import OnProgress

Row = dict[str, Any]
_FIRST_SIZE = 1000


class NoAudit(InputError):
    """The run has no stored audit."""


async def missing_facts(service: Service, asked: Any) -> list[Row]:
    """Return a page of what `suggest` would."""
    trained = service.trained
    end = asked.offset + asked.top
    if asked.head is not None or asked.tail is not None:
        if end > MAX_EXPLAINED:
            raise InputError(f"The limit is {MAX_EXPLAINED:,} facts about one entity. Lower top.")
        options = asked.model_dump(exclude={"offset", "top"})
        table = await service.ask(
            lambda: suggest(trained, top=end, on_progress=service.check_running, **options)
        )
        return table[asked.offset :].to_dicts()

    relations = await service.ask(lambda: relation_ids(trained.graph, asked.relation).tolist())
    options = asked.model_dump(include={"relation", "max_queries", "evidence", "implied"})
    # Only the lists that the page offers go to disk, so that the folder cannot grow without end.
    is_stored = asked.max_queries is None and len(asked.relation or ()) <= 1
    size = _FIRST_SIZE
    while True:

        def search(on_progress: OnProgress, size: int = size) -> list[Row]:
            # Decisions come and go, so the stored list takes no notice of them.
            return suggest(
                trained.undecided(), top=size, on_progress=on_progress, **options
            ).to_dicts()

        rows = await service.cached(
            ["suggest", relations, asked.max_queries, asked.evidence, asked.implied, size],
            search,
            is_stored,
        )
        likely = [row for row in rows if row["probability"] >= asked.min_probability]
        found = await service.ask(partial(_undecided, trained, likely))
        if len(found) >= end or len(likely) < size or size == MAX_REASONS:
            return found[asked.offset : end]
        size = min(4 * size, MAX_REASONS)


def audit_findings(trained: Run, asked: Findings) -> list[Row]:
    """Return a page of the latest audit."""
    rows = trained.stored(FINDINGS)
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


def _undecided(trained: Run, rows: Sequence[Row]) -> list[Row]:
    facts = pl.DataFrame(
        [[row[part] for part in PARTS] for row in rows],
        dict.fromkeys(PARTS, pl.String),
        orient="row",
    )
    left = facts.with_row_index().join(trained.decisions.standing(), on=PARTS, how="anti")
    return [rows[index] for index in left["index"].sort()]

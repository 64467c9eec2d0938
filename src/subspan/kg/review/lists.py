"""Pages of the long lists: suggestions, audit findings and duplicates, without the decided ones."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from subspan.kg.evaluation.progress import review_progress, whole_pool
from subspan.kg.io.decided import is_decided
from subspan.kg.io.numbers import relations_named
from subspan.kg.io.roles import PARTS
from subspan.kg.queries.duplicates import duplicates
from subspan.kg.queries.pool import Pool
from subspan.kg.queries.suggest import relation_ids, suggest
from subspan.kg.queries.top_facts import Scope
from subspan.kg.review.requests import MAX_EXPLAINED, Duplicates, Findings
from subspan.kg.review.service import Service
from subspan.kg.run import FINDINGS, Run
from subspan.runtime.errors import InputError
from subspan.runtime.progress import OnProgress

Row = dict[str, Any]


class NoAudit(InputError):
    """The run has no stored audit."""


async def missing_facts(service: Service, asked: Any) -> list[Row]:
    """Return a page of what `suggest` would."""
    trained = service.trained
    end = asked.offset + asked.top
    if asked.head is None and asked.tail is None:
        relations = await service.ask(lambda: relation_ids(trained.graph, asked.relation))
        scope = Scope(relations, asked.max_queries, asked.implied)
        await _search_once(service, Pool(trained, scope, end, asked.evidence))
    elif end > MAX_EXPLAINED:
        raise InputError(f"The limit is {MAX_EXPLAINED:,} facts about one entity. Lower top.")
    options = asked.model_dump() | {"on_progress": service.check_running}
    return await service.ask(lambda: suggest(trained, **options).to_dicts())


async def progress(service: Service) -> Row:
    """Return how the review is going."""
    trained = service.trained
    await _search_once(service, whole_pool(trained))
    return await service.ask(lambda: review_progress(trained))


async def _search_once(service: Service, pool: Pool) -> None:
    if not await service.ask(lambda: service.trained.is_cached(pool.key)):
        await service.search(pool.search)


def duplicate_pairs(trained: Run, asked: Duplicates, on_progress: OnProgress) -> list[Row]:
    """Return a page of what `duplicates` would, in the order that is asked for."""
    is_uncertain = asked.order == "uncertain"
    least = asked.min_probability
    if least is None:
        least = 0 if is_uncertain else 0.5
    top = 0 if is_uncertain else asked.offset + asked.top
    table = duplicates(trained, top=top, min_probability=least, on_progress=on_progress)
    if is_uncertain:
        table = table.sort((pl.col("probability") - 0.5).abs(), maintain_order=True)
    return table.slice(asked.offset, asked.top).to_dicts()


def audit_findings(trained: Run, asked: Findings) -> list[Row]:
    """Return a page of the latest audit."""
    rows = trained.stored(FINDINGS)
    if rows is None:
        raise NoAudit(
            f"This run has not been audited yet. Run: subspan kg audit {trained.folder.path}"
        )
    wanted = relations_named(trained.graph, asked.relation or [])
    rows = [
        row
        for row in rows
        if (not wanted or row["relation"] in wanted) and row["probability"] <= asked.max_probability
    ]
    return _undecided(trained, rows)[asked.offset :][: asked.top]


def _undecided(trained: Run, rows: Sequence[Row]) -> list[Row]:
    facts = pl.DataFrame(
        [[row[part] for part in PARTS] for row in rows],
        dict.fromkeys(PARTS, pl.String),
        orient="row",
    )
    decided = is_decided(trained.decisions.standing(), trained.graph, facts)
    return [row for row, is_done in zip(rows, decided, strict=True) if not is_done]

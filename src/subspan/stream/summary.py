"""The most surprising events, and how scores compare with labels, in bounded memory."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
import torch

from subspan.runs.settings import Table

_LEVELS = 2**18  # distinct scores that are told apart; past that many, the lowest bits are dropped
_DAYS = 4000  # past that many, the earliest are closed
_WAITING = 2**17  # rows that are taken in at a time


class Summary:
    """Hears every row of the scores file, with its `_day` and whether it `_is_positive`."""

    def __init__(self, top: int, per_day: bool, daily_budget: int) -> None:
        self._top = top
        self._per_day = per_day
        self._budget = daily_budget
        self.rows = 0
        self.malformed = 0
        self.alerts = 0
        self._closed_hits = 0
        self._dropped_bits = 0
        self._unmerged = 0
        self._leaders: list[pl.DataFrame] = []  # the best of each day, then the rows since
        self._counts = pl.DataFrame(
            schema={"level": pl.Int64, "rows": pl.Int64, "positives": pl.Int64}
        )

    def add(self, block: pl.DataFrame) -> None:
        """Take in more rows."""
        self.rows += block.height
        self.malformed += block["score"].null_count()
        self.alerts += int(block["alert"].sum()) if block.schema.get("alert") == pl.Boolean else 0
        scored = block.drop_nulls("score")
        self._leaders += [scored] if scored.height else []
        self._unmerged += scored.height
        if self._unmerged > _WAITING or len(self._leaders) > 1000:
            self._merge()

    def _merge(self) -> None:
        if len(self._leaders) < 2 and not self._unmerged:
            return
        rows = pl.concat(self._leaders, how="diagonal_relaxed")
        new = rows.tail(self._unmerged).drop_nulls("_is_positive")
        self._unmerged = 0
        # No score is negative, so their bits are in the same order as they.
        levels = new["score"].abs().to_numpy().view(np.int32).astype(np.int64) >> self._dropped_bits
        counts = new.select(
            level=levels, rows=np.ones_like(levels), positives=pl.col("_is_positive").cast(int)
        )
        self._counts = pl.concat([self._counts, counts]).group_by("level").sum()
        while self._counts.height > _LEVELS:
            self._counts = self._counts.group_by(pl.col("level") // 2).sum()
            self._dropped_bits += 1

        best = rows.filter(_place().over("_day") <= max(self._top, self._budget))
        open_days = best["_day"].unique(maintain_order=True).tail(_DAYS)
        is_open = pl.col("_day").is_in(open_days.implode())
        self._closed_hits += self._hits(best.filter(~is_open))
        kept = best.filter(is_open | (_place() <= self._top))
        self._leaders = [kept.with_columns(pl.when(is_open).then("_is_positive"))]

    def _hits(self, rows: pl.DataFrame) -> int:
        return int(rows.filter(_place().over("_day") <= self._budget)["_is_positive"].sum())

    def result(self, has_label: bool) -> Table:
        """Return the fields of `StreamResult` that come of the scores."""
        self._merge()
        top = self._most_surprising(self._leaders[0]) if self._leaders else []
        found: Table = {"rows": self.rows, "malformed": self.malformed, "top": top}
        if not has_label:
            return found
        _, rows, true = self._counts.sort("level", descending=True).to_numpy().T.astype(np.float64)
        false = rows - true
        positives = int(true.sum())
        found["positives"] = positives
        if positives and false.any():
            pairs_in_order = (false * (true.cumsum() - true / 2)).sum()
            precisions = (true * true.cumsum() / rows.cumsum()).sum()
            hits = self._closed_hits + self._hits(self._leaders[0])
            found["auc"] = float(pairs_in_order / (positives * false.sum()))
            found["average_precision"] = float(precisions / positives)
            found["recall_in_budget"] = hits / positives
        return found

    def _most_surprising(self, rows: pl.DataFrame) -> list[Table]:
        score = pl.col("score")
        group = pl.col("_day") if self._per_day else pl.lit(0)
        best = rows.filter(_place().over(group) <= self._top, score > 0)
        best = best.sort(pl.col("line").min().over(group), -score, "line")
        if self._per_day and "day" not in best.columns:
            best = best.insert_column(0, best["_day"].alias("day"))
        as_written = pl.col(pl.Float32).cast(str).cast(pl.Float64)
        return best.with_columns(as_written).drop("_day", "_is_positive", "problem").to_dicts()

    def state_dict(self) -> dict[str, Any]:
        """Return the counts and the best rows."""
        self._merge()
        return {
            "totals": [self.rows, self.malformed, self._closed_hits, self._dropped_bits],
            "leaders": [rows.to_dict(as_series=False) for rows in self._leaders],
            "alerts": self.alerts,
            "counts": torch.from_numpy(self._counts.to_numpy(writable=True)),
        }

    def load_state_dict(self, state: Mapping[str, Any], added: Mapping[str, pl.DataType]) -> None:
        """Continue from what `state_dict` returned. `added` are the columns after `problem`."""
        self.rows, self.malformed, self._closed_hits, self._dropped_bits = state["totals"]
        self.alerts = state["alerts"]
        types = {"line": pl.Int64(), "score": pl.Float32(), "_is_positive": pl.Boolean(), **added}
        self._leaders = [
            pl.DataFrame(rows, {name: types.get(name, pl.String) for name in rows})
            for rows in state["leaders"]
        ]
        self._counts = pl.DataFrame(state["counts"].numpy(), self._counts.schema, orient="row")


def _place() -> pl.Expr:
    return pl.col("score").rank("ordinal", descending=True)

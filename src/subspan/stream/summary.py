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
        self.rows = self.malformed = self._closed_hits = self._dropped_bits = self._unmerged = 0
        self._leaders: list[
            pl.DataFrame
        ] = []  # the best of each day, and then the rows that have come since
        self._counts = pl.DataFrame(
            schema={"level": pl.Int64, "rows": pl.Int64, "positives": pl.Int64}
        )

    def add(self, block: pl.DataFrame) -> None:
        """Take in more rows."""
        self.rows = self.rows + block.height
        self.malformed = self.malformed + block["score"].null_count()
        self._leaders.append(scored := block.drop_nulls("score"))
        self._unmerged += scored.height
        if self._unmerged > _WAITING or len(self._leaders) > 1000:
            self._merge()

    def _merge(self) -> None:
        if not self._leaders:
            return
        rows = pl.concat(self._leaders, how="vertical_relaxed")
        new = rows.tail(self._unmerged).drop_nulls("_is_positive")
        self._unmerged = 0
        # No score is negative, so their bits are in the same order as they.
        levels = new["score"].abs().to_numpy().view(np.int32).astype(np.int64) >> self._dropped_bits
        counts = pl.DataFrame(
            {
                "level": levels,
                "rows": np.ones_like(levels),
                "positives": new["_is_positive"].cast(int),
            }
        )
        self._counts = pl.concat([self._counts, counts]).group_by("level").sum()
        while self._counts.height > _LEVELS:
            self._counts = self._counts.group_by(pl.col("level") // 2).sum()
            self._dropped_bits = self._dropped_bits + 1

        best = rows.filter(_place().over("_day") <= max(self._top, self._budget))
        is_open = pl.col("_day").is_in(
            best["_day"].unique(maintain_order=True).tail(_DAYS).implode()
        )
        self._closed_hits += self._hits(best.filter(~is_open))
        is_kept = is_open | (_place() <= self._top)
        self._leaders = [
            best.filter(is_kept).with_columns(
                pl.when(is_open).then("_is_positive").alias("_is_positive")
            )
        ]

    def _hits(self, rows: pl.DataFrame) -> int:
        return int(rows.filter(_place().over("_day") <= self._budget)["_is_positive"].sum())

    def result(self, has_label: bool) -> Table:
        """Return the fields of `StreamResult` that come of the scores."""
        self._merge()
        found: Table = {"rows": self.rows, "malformed": self.malformed, "top": []}
        if self._leaders:
            best = self._leaders[0].filter(
                (_place().over("_day") if self._per_day else _place()) <= self._top
            )
            best = best.filter(pl.col("score") > 0)
            first = [pl.col("line").min().over("_day")] * self._per_day
            best = best.sort(*first, -pl.col("score"), "line").with_columns(
                pl.col("score").cast(str).cast(pl.Float64)
            )
            day = [pl.col("_day").alias("day")] * (self._per_day and "day" not in best.columns)
            found["top"] = best.select(
                *day, pl.exclude("_day", "_is_positive", "problem")
            ).to_dicts()
        if not has_label:
            return found
        _, rows, true = self._counts.sort("level", descending=True).to_numpy().T.astype(np.float64)
        false = rows - true
        found["positives"] = int(true.sum())
        if true.sum() and false.sum():
            found["auc"] = float(
                (false * (true.cumsum() - true / 2)).sum() / (true.sum() * false.sum())
            )
            found["average_precision"] = float(
                (true * true.cumsum() / rows.cumsum()).sum() / true.sum()
            )
            found["recall_in_budget"] = (self._closed_hits + self._hits(self._leaders[0])) / found[
                "positives"
            ]
        return found

    def state_dict(self) -> dict[str, Any]:
        """Return the counts and the best rows."""
        self._merge()
        return {
            "totals": [self.rows, self.malformed, self._closed_hits, self._dropped_bits],
            "leaders": [own.to_dict(as_series=False) for own in self._leaders],
            "counts": torch.from_numpy(self._counts.to_numpy(writable=True)),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from what `state_dict` returned."""
        self.rows, self.malformed, self._closed_hits, self._dropped_bits = state["totals"]
        types = {"line": pl.Int64, "score": pl.Float32, "_is_positive": pl.Boolean}
        self._leaders = [
            pl.DataFrame(own, {n: types.get(n, pl.String) for n in own}) for own in state["leaders"]
        ]
        self._counts = pl.DataFrame(state["counts"].numpy(), self._counts.schema, orient="row")


def _place() -> pl.Expr:
    return pl.col("score").rank("ordinal", descending=True)

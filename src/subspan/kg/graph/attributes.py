"""The attributes of entities: labels, types, text and numbers."""

import io
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from subspan.kg.graph.names import plain

MAX_TEXT = 2000
"""How many characters of an entity's text are kept."""
_WORDS = pl.Schema({"id": pl.String, "value": pl.String})
_NUMBERS = pl.Schema({"id": pl.String, "attribute": pl.String, "value": pl.Float64})
_SCHEMAS = {"labels": _WORDS, "types": _WORDS, "text": _WORDS, "numbers": _NUMBERS}
KINDS = tuple(_SCHEMAS)


@dataclass(frozen=True, eq=False)
class Attributes:
    """A table of `id` and `value` for each kind. `numbers` also has the column `attribute`.

    An `id` is a name, and need not be in the graph. So a relation or a type can have a label, and
    an entity can have attributes before it has facts.
    """

    labels: pl.DataFrame = field(default_factory=_WORDS.to_frame)
    types: pl.DataFrame = field(default_factory=_WORDS.to_frame)
    text: pl.DataFrame = field(default_factory=_WORDS.to_frame)
    numbers: pl.DataFrame = field(default_factory=_NUMBERS.to_frame)
    """A date is its year, with a fraction."""

    def __bool__(self) -> bool:
        return any(table.height for table in self.tables().values())

    def tables(self) -> dict[str, pl.DataFrame]:
        """Return the table of each of the KINDS."""
        return {kind: getattr(self, kind) for kind in KINDS}

    @classmethod
    def gather(cls, parts: Iterable["Attributes"]) -> Self:
        """Merge, normalize and sort the attributes that were read.

        An id keeps its first label, all its types and texts, and the median of a repeated number.
        """
        parts = [cls(), *parts]
        labels, types, text, numbers = (
            pl.concat(getattr(part, kind) for part in parts).with_columns(plain(pl.col("id")))
            for kind in KINDS
        )
        value = pl.col("value")
        labels, types, text = (
            table.with_columns(
                value.str.replace_all("\xa0", " ").str.strip_chars().str.normalize("NFC")
            ).filter(value != "")
            for table in (labels, types, text)
        )
        texts = text.unique(maintain_order=True).group_by("id")
        return cls(
            labels.unique("id", keep="first").sort("id"),
            types.with_columns(plain(value)).unique().sort("id", "value"),
            texts.agg(value.str.join("; ").str.head(MAX_TEXT)).sort("id"),
            numbers.filter(value.is_finite())
            .group_by("id", "attribute")
            .agg(value.median())
            .sort("id", "attribute"),
        )

    def updated(self, later: "Attributes") -> "Attributes":
        """Add the rows of `later`. They replace earlier rows of the same id and kind."""
        if not later:
            return self
        tables = {}
        for kind, new in later.tables().items():
            keys = new.drop("value").columns
            kept = getattr(self, kind).join(new, on=keys, how="anti")
            tables[kind] = pl.concat([kept, new]).sort(pl.all())
        return Attributes(**tables)

    def of(self, names: Iterable[str]) -> "Attributes":
        """Return the rows of some names."""
        return self._filtered(pl.col("id").is_in(_as_ids(names).implode()))

    def without(self, names: Iterable[str]) -> "Attributes":
        """Return the rows of all other names."""
        return self._filtered(~pl.col("id").is_in(_as_ids(names).implode()))

    def _filtered(self, is_kept: pl.Expr) -> "Attributes":
        return Attributes(**{kind: table.filter(is_kept) for kind, table in self.tables().items()})

    def united(self, kept: Mapping[str, str]) -> "Attributes":
        """Give each name's rows to the name that is `kept` for it, whose own rows come first."""
        target = pl.col("id").replace(_as_ids(kept), _as_ids(kept.values()))
        tables = {
            kind: table.sort(pl.col("id") != target, maintain_order=True).with_columns(target)
            for kind, table in self.tables().items()
        }
        return Attributes.gather([Attributes(**tables)])

    @cached_property
    def ids(self) -> pl.Series:
        """The ids that have any attribute, sorted."""
        return pl.concat(table["id"] for table in self.tables().values()).unique().sort()

    def to_state(self) -> dict[str, NDArray[np.uint8]]:
        """Return each table that has rows, as the bytes of JSON lines."""
        return {
            kind: np.frombuffer(table.write_ndjson().encode(), np.uint8)
            for kind, table in self.tables().items()
            if table.height
        }

    @classmethod
    def from_state(cls, state: Mapping[str, NDArray[Any]]) -> Self:
        """Undo `to_state`. Other keys are ignored."""
        tables = {
            kind: pl.read_ndjson(io.BytesIO(state[kind].tobytes()), schema=schema)
            for kind, schema in _SCHEMAS.items()
            if kind in state
        }
        return cls(**tables)


def _as_ids(names: Iterable[str]) -> pl.Series:
    return pl.select(plain(pl.lit(pl.Series(list(names), dtype=pl.String)))).to_series()

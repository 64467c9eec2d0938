"""Tables of answers, for people to read."""

import polars as pl


def with_labels_merged(table: pl.DataFrame) -> pl.DataFrame:
    """Show `Q183` and its label as `Germany (Q183)`, in one column."""
    labelled = [name for name in table.columns if f"{name}_label" in table.columns]
    merged = (
        pl.when(pl.col(name) != pl.col(f"{name}_label"))
        .then(pl.format("{} ({})", f"{name}_label", name))
        .otherwise(name)
        .alias(name)
        for name in labelled
    )
    return table.with_columns(merged).drop(f"{name}_label" for name in labelled)


class Answers(pl.DataFrame):
    """A DataFrame that a notebook shows whole. Polars would cut each name and reason short."""

    def _repr_html_(self, *, _from_series: bool = False) -> str:
        with pl.Config(
            fmt_str_lengths=500, tbl_rows=30, float_precision=3, tbl_hide_column_data_types=True
        ):
            return super()._repr_html_()

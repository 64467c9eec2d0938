"""Find duplicate papers with Splink, without examples, and print the pairs as JSON.

The steps are those of its tutorial: estimate the prior, sample u, and fit m by EM in two sessions.

python benchmarks/with_splink.py LABELS FILE... [--one-to-one]
"""

import json
import sys

import polars as pl
import splink.comparison_library as cl
from splink import DuckDBAPI, Linker, SettingsCreator, block_on


def records_in(path, labels):
    """Return a row for each paper of a file of facts."""
    options = {"separator": "\t", "has_header": False, "quote_char": None, "infer_schema": False}
    facts = pl.read_csv(path, new_columns=["unique_id", "field", "value"], **options)
    facts = facts.with_columns(pl.col("field").replace("authors", "author"), pl.col("value").str.to_lowercase())
    fields = (
        pl.col("value").filter(field=name).sort().str.join(" ").replace("", None).alias(name)
        for name in ("author", "venue", "year")
    )
    titles = pl.read_csv(labels, new_columns=["unique_id", "title"], **options)
    titles = titles.with_columns(pl.col("title").str.to_lowercase().str.replace_all(r"\W+", " ").str.strip_chars())
    return facts.group_by("unique_id", maintain_order=True).agg(fields).join(titles, on="unique_id")


def main():
    """Fit, predict and cluster."""
    is_linking = "--one-to-one" in sys.argv
    labels, *files = (argument for argument in sys.argv[1:] if argument != "--one-to-one")
    tables = [records_in(path, labels) for path in files]
    tables = tables if is_linking else [pl.concat(tables)]
    settings = SettingsCreator(
        link_type="link_only" if is_linking else "dedupe_only",
        blocking_rules_to_generate_predictions=[
            block_on("substr(title, 1, 8)"),
            block_on("author"),
            block_on("right(title, 8)"),
        ],
        comparisons=[
            cl.JaroWinklerAtThresholds("title", [0.95, 0.88, 0.7]),
            cl.JaroWinklerAtThresholds("author", [0.9, 0.8, 0.7]),
            cl.JaroWinklerAtThresholds("venue", [0.9, 0.7]),
            cl.ExactMatch("year").configure(term_frequency_adjustments=True),
        ],
    )
    database = DuckDBAPI()
    linker = Linker([database.register(table.to_pandas()) for table in tables], settings)
    linker.training.estimate_probability_two_random_records_match([block_on("title", "year")], recall=0.7)
    linker.training.estimate_u_using_random_sampling(max_pairs=1e6, seed=0)
    for column in ("title", "author"):
        linker.training.estimate_parameters_using_expectation_maximisation(block_on(column))
    predictions = linker.inference.predict(threshold_match_probability=0.5)
    if is_linking:
        sources = list(
            {row["source_dataset_l"] for row in predictions.as_record_list()}
            | {row["source_dataset_r"] for row in predictions.as_record_list()}
        )
        clusters = linker.clustering.cluster_using_single_best_links(predictions, sources, 0.5)
    else:
        clusters = linker.clustering.cluster_pairwise_predictions_at_threshold(predictions, 0.5)
    firsts = {}
    rows = clusters.as_record_list()
    print(json.dumps([(firsts.setdefault(row["cluster_id"], row["unique_id"]), row["unique_id"]) for row in rows]))


if __name__ == "__main__":
    main()

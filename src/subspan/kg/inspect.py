"""Show how a graph is read, before any training."""

from collections import Counter
from typing import Any, Unpack

import numpy as np
import polars as pl

from subspan.kg.graph.dates import UNDATED
from subspan.kg.graph.facts import Facts, Numbers
from subspan.kg.graph.graph import SPLITS, Graph
from subspan.kg.io.options import ReadOptions, Tables
from subspan.kg.io.read import read_facts
from subspan.runtime import progress


def read(data: Tables, **reading: Unpack[ReadOptions]) -> pl.DataFrame:
    """Return a graph's distinct true facts, of all splits, exactly as training would read them.

    Args:
        data: As for `train`.
        **reading: How to read a table: `columns`, `as_relation`, `subject`, `time`, `roles`,
            `false`, `same`, `separate_ids`, `header`, `separator`, `sheet`, `skip_bad_rows` and
            `keep_literals`. A database also takes `tables` and `skip_tables`. The entities are
            described by `labels`, `types`, `text`, `numbers` and `nodes`.
            `subspan kg inspect --help` explains each.

    Returns:
        A sorted table of `head`, `relation` and `tail`, all text.

    Raises:
        InputError: A row is bad, or the file is ambiguous. The message names the line and the cure.

    Example:
        >>> read([("Peru", "borders", "Chile"), (7, "follows", 6), (7, "follows", 6)]).rows()
        [('7', 'follows', '6'), ('Peru', 'borders', 'Chile')]
    """
    graph, _ = read_facts(data, reading)
    return graph.named(graph.facts).sort(pl.all())


def inspect(data: Tables, **reading: Unpack[ReadOptions]) -> dict[str, Any]:
    """Count a graph's facts and names, and look for duplicates and for leaks between its splits.

    Args:
        data: As for `train`.
        **reading: How to read a table, as for `read`.

    Returns:
        What `subspan kg inspect --json` prints. docs/how-to/read-data.md explains the keys.

    Example:
        >>> report = inspect([("Peru", "borders", "Chile"), ("Peru", "borders", "Bolivia")])
        >>> report["entities"], report["by_relation"]
        (3, {'borders': {'triples': 2, 'category': '1-N'}})
    """
    graph, report = read_facts(data, reading)
    # These load the kernels and torch, so they are imported only once the graph has been read.
    from subspan.kg.families.plan import planned
    from subspan.kg.members.embeddings.partitions.memory import estimate
    from subspan.kg.ranking.metrics import categories

    progress.announce("Counting")
    category = categories(graph)
    counts = np.bincount(graph.facts.relation, minlength=len(graph.relations))
    memory = estimate(graph, planned(graph, {}, 1)) if graph.train else {}
    return {
        "entities": graph.entities.used_count,
        **({"merged": len(graph.entities.aliases)} if reading.get("same") is not None else {}),
        "relations": len(graph.relations),
        "triples": len(graph.facts),
        "known_false": len(graph.false or ()),
        "attributes": report.attributes,
        "columns": report.columns,
        **({"tables": report.tables} if report.tables else {}),
        "duplicates": report.rows - len(graph.facts),
        "skipped": report.literals + report.bad_rows,
        "left_out": {
            "literals": report.literals,
            "bad_rows": report.bad_rows,
            "titles": report.titles,
        },
        "splits": {split: len(getattr(graph, split)) for split in SPLITS},
        "leakage": {split: _leakage(graph, split) for split in SPLITS[1:] if getattr(graph, split)},
        "categories": dict(sorted(Counter(category).items())),
        "by_relation": {
            graph.relations[r]: {"triples": int(counts[r]), "category": category[r]}
            for r in np.argsort(-counts, kind="stable")
        },
        "memory_bytes": sum(memory.values()),
        **({"dates": _date_range(graph.dates.of(graph.facts))} if graph.dates else {}),
    }


def _date_range(seconds: Numbers) -> dict[str, Any]:
    dated = seconds[seconds != UNDATED].astype("datetime64[s]")
    first, last = np.datetime_as_string([dated.min(), dated.max()], "D") if len(dated) else ("", "")
    return {"first": str(first), "last": str(last), "undated": len(seconds) - len(dated)}


def _leakage(graph: Graph, split: str) -> dict[str, int]:
    def links(facts: Facts) -> Facts:
        head, _, tail = facts.ids()
        return facts.like(head, 0, tail)

    facts = getattr(graph, split)
    found = {
        "in_train": graph.train.holds(facts),
        "in_valid": graph.valid.holds(facts) & (split == "test"),
        "reversed_in_train": links(graph.train).index().holds(links(facts.inverses())),
        "unseen": ~graph.is_seen(facts),
    }
    return {name: int(flags.sum()) for name, flags in found.items()}

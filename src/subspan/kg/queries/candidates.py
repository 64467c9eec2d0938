"""The user's limits on the answers, and notes on what each filter leaves out."""

import functools
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from subspan.kg.graph.facts import Ids, distinct
from subspan.kg.graph.graph import Graph
from subspan.kg.io import node_table
from subspan.kg.io.options import names_in
from subspan.kg.io.triples import Triples, describe, is_path
from subspan.kg.predictor import Predictor
from subspan.kg.queries.search import Search
from subspan.runtime.errors import InputError
from subspan.tables.formats import open_table
from subspan.tables.packed import as_file

log = logging.getLogger(__name__)


def read_candidates(graph: Graph, source: Triples | None) -> list[str] | None:
    """Return the names in a list or a file. Of a table, the column with most entities is taken."""
    if source is None:
        return None
    if is_path(source):
        with as_file(Path(source)) as path:
            # A name on a line of its own may hold a comma or a blank.
            columns = [*_columns(path, "\t"), *_columns(path, None)]
    elif hasattr(source, "columns"):
        columns = _columns(source, None)
    else:
        columns = [list(map(str, source))]
    names = max(columns, key=lambda names: (graph.entities.look_up(names) >= 0).sum(), default=[])
    if not names:
        raise InputError(f"{describe(source)} is empty. Write a candidate on each line.")
    return names


def _columns(source: Triples, separator: str | None) -> list[list[str]]:
    table = open_table(source, lambda _: False, separator=separator)
    places = [place for place in range(table.width) if place not in table.nested]
    blocks = list(table.blocks(places)) if places else []
    cells = pl.concat(blocks).drop("line", "problem").get_columns() if blocks else []
    return [column.filter(column != "").to_list() for column in cells]


def chosen_entities(
    graph: Graph, names: list[str] | None, types: str | Sequence[str] | None
) -> Ids | None:
    """Return the entities among the names that have any of the types, if either is given."""
    limits = [] if names is None else [_named(graph, names)]
    if types:
        declared = graph.declared
        if not declared:
            raise InputError(
                "This run's entities have no declared types. Give them with `types` or `nodes`, "
                "or list the answers with `candidates`."
            )
        wanted = names_in("type", types)
        limits.append(declared.members(np.array([declared.names.id(name) for name in wanted])))
    if not limits:
        return None
    chosen: Ids = functools.reduce(np.intersect1d, limits)
    if not len(chosen):
        raise InputError("None of the candidates has that type. Leave out `type`.")
    options = [f"`{name}`" for name, value in (("candidates", names), ("type", types)) if value]
    log.info(
        "Ranking among %s entities. The other %s are left out, and come back without %s.",
        f"{len(chosen):,}",
        f"{graph.entities.used_count - len(chosen):,}",
        " and ".join(options),
    )
    return chosen


def _named(graph: Graph, names: list[str]) -> Ids:
    ids = graph.entities.look_up(names)
    unknown = [names[i] for i in np.flatnonzero(ids < 0)]
    if ids[0] < 0 and len(ids) > 1 and node_table.is_heading(names[0]):
        del unknown[0]
    for word in unknown:
        if graph.entities.with_label(word) or (ids < 0).all():
            raise InputError(f"Among the candidates: {graph.entities.unknown(word)}")
    if unknown:
        message = "%s candidate(s) are not in the graph's facts, and are left out. %s"
        log.warning(message, f"{len(unknown):,}", graph.entities.unknown(unknown[0]))
    return distinct(ids[ids >= 0])


def announce_types(predictor: Predictor, relations: Ids, cure: str) -> None:
    """Say how many entities the type filter keeps from answering these relations."""
    graph = predictor.graph
    total = graph.entities.used_count
    counts = [total - len(graph.allowed_tails(relation)) for relation in distinct(relations)]
    if not any(counts):
        return
    count = f"{min(counts):,} to " * (min(counts) < max(counts)) + f"{max(counts):,}"
    why = "were never seen in that place" + ", and have no type that fits" * bool(graph.declared)
    unless = " unless the evidence is strong" * (predictor.uses_types and not graph.declared)
    log.info(f"{count} of {total:,} entities {why}, so they are left out{unless}. {cure}")


def announce_filters(predictor: Predictor, heads: Ids, relations: Ids, search: Search) -> None:
    """Say what a search for the answers to some queries leaves out, and how to get it back."""
    graph = predictor.graph
    if not search.any_type and search.among is None:
        announce_types(predictor, relations, "`any_type=True` ranks all, and `candidates` any set.")
    known = int(graph.known.count_answers(heads, relations).sum())
    if known and not search.keep_known:
        log.info("%s known answer(s) are left out. `keep_known=True` lists them.", f"{known:,}")
    if false := int(graph.denied.count_answers(heads, relations).sum()):
        log.info("%s false answer(s) are left out. `kg score` judges any fact.", f"{false:,}")

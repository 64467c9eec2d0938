"""Write successive batches of a graph, as TSV or as OpenKEonSpark's folders."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from subspan.kg.graph.facts import Ids
from subspan.kg.graph.graph import SPLITS, Graph
from subspan.kg.graph.hierarchy import Ontology
from subspan.kg.graph.split import Splits, cut, hold_out_false
from subspan.kg.graph.types import Types
from subspan.kg.io.openke import BATCH_FILES, SPLIT_FILES
from subspan.runtime import files
from subspan.tables import save


def write_tsv(graph: Graph, batches: Mapping[Path, Splits], seed: int) -> None:
    """Write train.tsv, valid.tsv and test.tsv into each folder, without a header.

    If some facts are known to be false, the files get a header and a `label` of 1 or −1.
    """
    denied = cut(graph.false or graph.train[:0], len(batches), seed)
    for (folder, batch), false in zip(batches.items(), denied, strict=True):
        for_test = hold_out_false(false, len(batch[2]), seed)
        negatives = false.without(for_test), false[:0], for_test
        for split, facts, others in zip(SPLITS, batch, negatives, strict=True):
            table = graph.named(facts + others)
            if graph.false:
                labels = np.repeat([1, -1], [len(facts), len(others)])
                table = table.with_columns(label=labels)
            save.save_table(table, folder / f"{split}.tsv", header=bool(graph.false))


def write_openke(graph: Graph, batches: Mapping[Path, Splits], ontology: Ontology | None) -> None:
    """Write the first batch as an OpenKE folder, and the others as batch files.

    Entities are numbered batch by batch. Each folder's type and ontology files cover all batches so
    far. Types come only from training facts.
    """
    count = len(graph.relations)
    ids = np.full(len(graph.entities), -1)
    trained = graph.train[:0]
    for number, (folder, batch) in enumerate(batches.items()):
        new = np.flatnonzero((graph.degrees(batch[0]) > 0) & (ids < 0))
        ids[new] = ids.max() + 1 + np.arange(len(new))
        names_file = "batchEntity2id.txt" if number else "entity2id.txt"
        _write_counted(folder / names_file, graph.entities.of(new), ids[new])
        if not number:
            relations = np.arange(count)
            _write_counted(folder / "relation2id.txt", graph.relations.of(relations), relations)
        for stem, facts in zip(BATCH_FILES if number else SPLIT_FILES, batch, strict=True):
            head, relation, tail = facts.ids()
            _write_counted(folder / f"{stem}.txt", ids[head], ids[tail], relation)

        trained += batch[0]
        types = Types.seen_in(trained.index().with_inverses())
        ends = {r: (ids[types.tails(r + count)], ids[types.tails(r)]) for r in range(count)}
        _write_lists(folder / "type_constrain.txt", ends)
        if ontology:
            _write_lists(folder / "ontology_constrain.txt", _class_lists(ontology, ids))


def _class_lists(ontology: Ontology, ids: Ids) -> dict[int, tuple[list[int], list[int]]]:
    """Return the ancestors and the descendants of each class that has an id."""
    id_of = {each: int(ids[each]) for each in ontology.classes if each >= 0 and ids[each] >= 0}
    lists: dict[int, tuple[list[int], list[int]]] = {i: ([], []) for i in sorted(id_of.values())}
    for lower in id_of:
        for upper in ontology.ancestors(lower) & id_of.keys() - {lower}:
            lists[id_of[lower]][0].append(id_of[upper])
            lists[id_of[upper]][1].append(id_of[lower])
    return lists


def _write_counted(path: Path, *columns: pl.Series | Ids) -> None:
    table = pl.DataFrame({str(i): column for i, column in enumerate(columns)})
    save.require_fit_for_tsv(table)
    separator = "\t" if table.width == 2 else " "
    with files.writing(path), path.open("wb") as file:
        file.write(b"%d\n" % table.height)
        file.flush()
        table.write_csv(file, include_header=False, separator=separator, quote_style="never")


def _write_lists(path: Path, lists: Mapping[int, Iterable[Sequence[int] | Ids]]) -> None:
    rows = ([owner, len(ids), *sorted(ids)] for owner, pair in lists.items() for ids in pair)
    lines = ("\t".join(map(str, row)) for row in rows)
    with files.writing(path):
        path.write_text("\n".join([str(len(lists)), *lines, ""]), encoding="utf-8")

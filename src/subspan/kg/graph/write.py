"""Write successive batches of a graph, as TSV or as OpenKEonSpark's folders."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from subspan.kg.graph.graph import SPLITS, Graph, Ids, unpack
from subspan.kg.graph.ontology import Ontology
from subspan.kg.graph.openke import BATCH_FILES
from subspan.tables import save

Batch = tuple[Ids, Ids, Ids]
"""Its train, valid and test keys."""


def as_table(graph: Graph, keys: Ids) -> pl.DataFrame:
    """Return facts by name."""
    entities, relations = (
        pl.Series(names, dtype=pl.String) for names in (graph.entities, graph.relations)
    )
    head, relation, tail = unpack(keys, len(entities))
    return pl.DataFrame(
        {
            "head": entities.gather(head),
            "relation": relations.gather(relation),
            "tail": entities.gather(tail),
        }
    )


def write_tsv(graph: Graph, batches: Mapping[Path, Batch]) -> None:
    """Write train.tsv, valid.tsv and test.tsv into each folder, without a header, as other tools expect."""
    for folder, batch in batches.items():
        for split, keys in zip(SPLITS, batch, strict=True):
            save.save_table(as_table(graph, keys), folder / f"{split}.tsv", header=False)


def write_openke(graph: Graph, batches: Mapping[Path, Batch], ontology: Ontology | None) -> None:
    """Write the first batch as an OpenKE folder and the others as batch files. Entities are numbered as they arrive.

    Each folder's type and ontology files cover all that has arrived. Types come from training facts alone.
    """
    size = len(graph.entities)
    count = len(graph.relations)
    ids = np.full(size, -1)
    trained = graph.train[:0]
    for number, (folder, batch) in enumerate(batches.items()):
        head, _, tail = unpack(batch[0], size)
        new = np.unique(np.concatenate([head[ids[head] < 0], tail[ids[tail] < 0]]))
        first = ids.max() + 1
        ids[new] = first + np.arange(len(new))
        names = pl.Series([graph.entities[i] for i in new], dtype=pl.String)
        _write_counted(
            folder / ("batchEntity2id.txt" if number else "entity2id.txt"), names, ids[new]
        )
        if not number:
            _write_counted(folder / "relation2id.txt", pl.Series(graph.relations), np.arange(count))
        for stem, keys in zip(
            BATCH_FILES if number else (f"{split}2id" for split in SPLITS), batch, strict=True
        ):
            head, relation, tail = unpack(keys, size)
            _write_counted(folder / f"{stem}.txt", ids[head], ids[tail], relation)

        trained = np.sort(np.concatenate([trained, batch[0]]))
        so_far = Graph(graph.entities, graph.relations, trained, trained[:0], trained[:0])
        types = {r: (ids[so_far.typed(r + count)], ids[so_far.typed(r)]) for r in range(count)}
        _write_lists(folder / "type_constrain.txt", types)
        if ontology:
            _write_lists(folder / "ontology_constrain.txt", _class_lists(ontology, ids))


def _class_lists(ontology: Ontology, ids: Ids) -> dict[int, tuple[list[int], list[int]]]:
    """Return the ancestors and the descendants of each class that has an id."""
    number = {own: int(ids[own]) for own in ontology.classes if own >= 0 and ids[own] >= 0}
    lists: dict[int, tuple[list[int], list[int]]] = {
        own: ([], []) for own in sorted(number.values())
    }
    for lower, own in number.items():
        for upper in ontology.ancestors(lower) & number.keys() - {lower}:
            lists[own][0].append(number[upper])
            lists[number[upper]][1].append(own)
    return lists


def _write_counted(path: Path, *columns: pl.Series | Ids) -> None:
    table = pl.DataFrame({str(i): column for i, column in enumerate(columns)})
    save.require_fit_for_tsv(table)
    with path.open("wb") as file:
        file.write(b"%d\n" % table.height)
        file.flush()
        table.write_csv(
            file,
            include_header=False,
            separator="\t" if table.width == 2 else " ",
            quote_style="never",
        )


def _write_lists(path: Path, lists: Mapping[int, Iterable[Sequence[int] | Ids]]) -> None:
    lines = (
        "\t".join(map(str, [own, len(ids), *sorted(ids)]))
        for own, pair in lists.items()
        for ids in pair
    )
    path.write_text("\n".join([str(len(lists)), *lines, ""]), encoding="utf-8")

"""A class hierarchy, read from any of its usual forms."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import polars as pl

from subspan.errors import InputError
from subspan.kg.graph import openke
from subspan.kg.graph.rdf import rdf_format, read_rdf
from subspan.kg.graph.triples import Triples, is_path, read_triples
from subspan.tables import TextTable
from subspan.text import read_text

log = logging.getLogger(__name__)
Link = tuple[str, str]
"""A class and one of its ancestors. Equivalent classes are linked both ways."""

_CHILD, _PARENT = "child|sub|narrower", "parent|super|broader"
_COLUMN_NAME = rf"({_CHILD}|{_PARENT}|equivalent|same)?(class|type|concept|term)?(of|as)?(name|id|[12ab])?"
_SUBCLASS, _EQUIVALENT = r"(?i)(^|[#/:_])sub_?class_?of>?$", r"(?i)(^|[#/:_])equivalent_?class>?$"


def read_links(source: Triples, entities: Sequence[str], equivalent: bool = False) -> list[Link]:
    """Return the links in a file, or in a table of pairs. `entities` gives OpenKE's ids their names."""
    if not is_path(source):
        links = list(_from_memory(source))
    else:
        path = Path(source)
        if path.name.startswith("ontology_constrain") or openke.has_class_lists(path):
            return openke.read_class_lists(path, entities)
        if syntax := rdf_format(path):
            links = list(_from_facts(read_rdf(path, syntax)))
        elif _is_tree(lines := read_text(path).split("\n")):
            links = list(_from_tree(lines))
        else:
            links, are_pairs = _from_table(path)
            if are_pairs and not equivalent and (equivalent := bool(re.match("(?i)equiv", path.name))):
                log.info("%s is read as pairs of equivalent classes, as its name says.", path)
    if not links:
        raise InputError(
            f"{source if is_path(source) else 'The ontology'} has no classes. Give rows of child and parent, "
            "RDF with subClassOf, a tree indented by tabs, or OpenKE's ontology_constrain.txt."
        )
    return links + [(b, a) for a, b in links if equivalent]


def _from_memory(source: Triples) -> Iterator[Link]:
    rows = source.to_numpy() if hasattr(source, "columns") else source
    for number, row in enumerate(rows):
        if isinstance(row, str) or len(row) != 2:
            raise InputError(f"Row {number} of the ontology is {row!r}. Each row must be (child, parent).")
        yield str(row[0]), str(row[1])


def _from_facts(blocks: Iterable[pl.DataFrame]) -> Iterator[Link]:
    for block in blocks:
        equal = block.filter(pl.col("relation").str.contains(_EQUIVALENT))
        yield from block.filter(pl.col("relation").str.contains(_SUBCLASS)).select("head", "tail").iter_rows()
        yield from equal.select("head", "tail").iter_rows()
        yield from equal.select("tail", "head").iter_rows()


def _is_tree(lines: list[str]) -> bool:
    filled = [line for line in lines if line.strip()]
    depths = {len(line) - len(line.lstrip()) for line in filled}
    if len(depths) < 2 or any("\t" in line.strip() for line in filled):
        return False
    # Stray spaces before some pairs do not make a tree, but a root on a line of its own does.
    return any(line[0] == "\t" for line in filled) or not re.search(r"[,;| ]|^\d+$", filled[0].strip())


def _from_tree(lines: list[str]) -> Iterator[Link]:
    above: list[tuple[int, str]] = []  # the depth and name of each class on the way down to this line
    for line in filter(str.strip, lines):
        depth, name = len(line[: -len(line.lstrip())].expandtabs()), line.strip()
        while above and above[-1][0] >= depth:
            above.pop()
        if above:
            yield name, above[-1][1]
        above.append((depth, name))


def _from_table(path: Path) -> tuple[list[Link], bool]:
    """Return the links in rows of pairs or of facts, and whether they were pairs."""

    def words(cells: list[str]) -> list[str]:
        return [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]

    def is_header(cells: list[str]) -> bool:
        return sum(bool(re.fullmatch(_COLUMN_NAME, word)) and len(word) > 2 for word in words(cells)) >= 2

    table = TextTable(path, is_header, columns=2)
    rows = pl.concat(table.blocks())
    if table.width > 2 and rows["cells"].list.eval(pl.element().str.contains(_SUBCLASS)).list.any().any():
        return list(_from_facts(read_triples(path))), False
    names = words(table.header or [])
    named = [i for i, word in enumerate(names) if len(word) > 2 and re.fullmatch(_COLUMN_NAME, word)][:2] or [0, 1]
    child, parent = sorted(named, key=lambda i: bool(names and re.match(_PARENT, names[i])))
    links = []
    for line, cells in rows.iter_rows():
        if len(cells) > max(len(names), 2):
            raise table.refuse(
                line, f"{len(cells)} cells where a child and a parent are expected. Separate the two by a tab."
            )
        child_name, parent_name = (cells[i] if i < len(cells) else "" for i in (child, parent))
        if not child_name:
            raise table.refuse(line, "there is no child. Complete the row or remove it.")
        if parent_name:  # a root has none, and neither has the count that opens some files
            links.append((child_name, parent_name))
    return links, True


class Ontology:
    """Says which classes lie above which. A class may have several parents, and there may be cycles."""

    def __init__(self, links: Iterable[tuple[int, int]]) -> None:
        self._parents: defaultdict[int, set[int]] = defaultdict(set)
        self.classes: set[int] = set()
        for child, parent in links:
            self._parents[child].add(parent)
            self.classes |= {child, parent}

    def is_above(self, uppers: Iterable[int], lowers: Iterable[int]) -> list[bool]:
        """Say of each pair whether the first is an ancestor of the second."""
        pairs, wanted = list(zip(uppers, lowers, strict=True)), defaultdict(set)
        for upper, lower in pairs:
            wanted[lower].add(upper)
        found = {lower: candidates & self._ancestors(lower) for lower, candidates in wanted.items()}
        return [upper in found[lower] for upper, lower in pairs]

    def _ancestors(self, start: int) -> set[int]:
        found: set[int] = set()
        waiting = [start]
        while waiting:
            new = self._parents.get(waiting.pop(), set()) - found
            found |= new
            waiting += new
        return found

"""Turn OWL's class expressions into facts: "A is a subclass of (r some B)" is A r B.

In RDF, an expression is a tree of blank nodes. Those nodes are syntax, and become no entities.
"""

import logging
import pickle
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator

import polars as pl

from subspan.kg.graph.vocabulary import OWL, RDF, RDFS
from subspan.runtime.errors import InputError
from subspan.tables.packed import MAX_EXPANSION, SMALL

log = logging.getLogger(__name__)
_TYPE = RDF + "type"
_SUBCLASS = RDFS + "subClassOf"
_EQUIVALENT = OWL + "equivalentClass"
_INTERSECTION = OWL + "intersectionOf"
_FIRST = RDF + "first"
_REST = RDF + "rest"
_DATATYPES = ("http://www.w3.org/2001/XMLSchema#", RDF, RDFS)
_SYNTAX = r"^http://www\.w3\.org/(2002/07/owl|2003/11/swrl)#"
_ABOUT_INDIVIDUALS = [
    OWL + word for word in ("sameAs", "differentFrom", "NamedIndividual", "Thing")
]
_HAS_BLANK = pl.any_horizontal(pl.col("head", "tail").str.starts_with("_:")).fill_null(False)
_TERM = pl.when(pl.col("relation") == _TYPE).then("tail").otherwise("relation")
_IS_SYNTAX = _TERM.str.contains(_SYNTAX) & ~_TERM.is_in(_ABOUT_INDIVIDUALS)
_IS_LINK = pl.col("relation").is_in([_SUBCLASS, _FIRST, _REST]) | (
    (pl.col("relation") == _TYPE) & pl.col("tail").str.starts_with("_:")
)
Fact = tuple[str, str, str]


def with_expressions_read(name: str, blocks: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Yield blocks of statements, with facts in place of OWL's blank nodes.

    Statements with a blank node come last, because its meaning may be stated anywhere. They wait
    in a temporary file, since ordinary data may have more of them than memory holds.
    """
    structure = []
    with tempfile.SpooledTemporaryFile(SMALL) as waiting:
        for block in blocks:
            blank = block.filter(_HAS_BLANK)
            yield block.filter(~_HAS_BLANK) if blank.height else block
            if blank.height:
                pickle.dump(blank, waiting)
                structure.append(blank.filter(_IS_SYNTAX | _IS_LINK))
        if not structure:
            return
        expressions = _Expressions(name, pl.concat(structure))
        nodes = pl.Series(list(expressions.nodes), dtype=pl.String)
        is_kept = ~pl.any_horizontal(pl.col("head", "tail").is_in(nodes.implode()))
        waiting.seek(0)
        for _ in structure:
            yield pickle.load(waiting).filter(is_kept.fill_null(True))
    if not expressions.nodes:
        return
    schema = dict.fromkeys(("head", "relation", "tail"), pl.String)
    facts = pl.DataFrame(list(dict.fromkeys(expressions.facts())), schema, orient="row")
    message = "%s: OWL's class expressions give %s fact(s). Its %s blank node(s) are left out."
    log.info(message, name, f"{facts.height:,}", f"{len(nodes):,}")
    is_literal = pl.col("tail").str.starts_with('"')
    facts = facts.with_columns(line=0, is_literal=is_literal, is_false=False)
    yield pl.concat([structure[0].clear(), facts], how="diagonal_relaxed")


def _is_blank(term: str) -> bool:
    return term.startswith("_:")


class _Expressions:
    """The blank `nodes` that are OWL's syntax, and the facts that they imply."""

    def __init__(self, name: str, statements: pl.DataFrame) -> None:
        self._name = name
        self._steps_left = 10**6 + MAX_EXPANSION * statements.height
        self._values: defaultdict[str, dict[str, str]] = defaultdict(dict)
        self._axioms: list[Fact] = []
        self.nodes: set[str] = set()
        found = statements.filter(_IS_SYNTAX)
        if not found.height:
            return
        for head, relation, tail in statements.select("head", "relation", "tail").iter_rows():
            if not _is_blank(head):
                self._axioms.append((head, relation, tail))
            elif relation == _EQUIVALENT and not _is_blank(tail):
                self._axioms.append((tail, relation, head))
            else:
                self._values[head][relation] = tail
        pending = [*found["head"], *found["tail"]]
        while pending:
            if _is_blank(node := pending.pop()) and node not in self.nodes:
                self.nodes.add(node)
                pending += self._values[node].values()

    def facts(self) -> Iterator[Fact]:
        """Yield what holds for every member of a class. `only`, `or` and `not` give nothing."""
        for head, relation, tail in self._axioms:
            if tail not in self.nodes or relation not in (
                _TYPE,
                _SUBCLASS,
                _EQUIVALENT,
                _INTERSECTION,
            ):
                continue
            for part in self._conjuncts(tail, is_list=relation == _INTERSECTION):
                if _is_blank(part):
                    yield from self._restricted(head, self._values[part])
                elif not part.startswith(_DATATYPES):
                    yield head, _TYPE if relation == _TYPE else _SUBCLASS, part

    def _restricted(self, head: str, restriction: dict[str, str]) -> Iterator[Fact]:
        relation = restriction.get(OWL + "onProperty")
        filler = restriction.get(OWL + "someValuesFrom") or restriction.get(OWL + "hasValue")
        for word in ("minQualifiedCardinality", "qualifiedCardinality"):
            if re.match('"0*[1-9]', restriction.get(OWL + word, "")):
                filler = restriction.get(OWL + "onClass")
        if not relation or not filler or _is_blank(relation):
            return
        for tail in self._conjuncts(filler):
            if tail not in self.nodes and not tail.startswith((*_DATATYPES, OWL)):
                yield head, relation, tail

    def _conjuncts(self, term: str, is_list: bool = False) -> Iterator[str]:
        """Yield the members of an intersection at any depth, or else the term itself."""
        pending = [(term, is_list)]
        seen = set()
        while pending:
            term, is_list = pending.pop()
            if term in seen:
                continue
            seen.add(term)
            self._count_step()
            values = self._values.get(term, {})
            if is_list:
                pending += [(values[key], key == _REST) for key in (_REST, _FIRST) if key in values]
            elif _INTERSECTION in values:
                pending.append((values[_INTERSECTION], True))
            else:
                yield term

    def _count_step(self) -> None:
        self._steps_left -= 1
        if self._steps_left < 0:
            raise InputError(
                f"{self._name} has shared class expressions that come to over {MAX_EXPANSION} "
                "times its size, which is the limit. Give those expressions names."
            )

"""Recognise the ways in which files say that a fact is false."""

import logging
from collections.abc import Sequence

import numpy as np
import polars as pl

from subspan.kg.graph.facts import Flags, Ids
from subspan.runtime.errors import listed

log = logging.getLogger(__name__)
MARKERS = ("truth", "denial", "qualifier")
"""The roles that can mark a row as false: "no" does in `truth`, and "yes" does in `denial`."""
_YES = ["1", "+1", "true", "t", "yes", "y", "x", "wahr", "vrai", "ja", "oui", "si", "sí"]
_NO = ["0", "-1", "−1", "(1)", "1-", "false", "f", "no", "n", "falsch", "faux", "nein", "non"]
_DENYING = ["not", "negated", "negative", "neg", "denied", "refuted", "rejected", "incorrect"]
_DENYING += ["refutes", "wrong", "invalid", "disproved", "corrupted", "reject"]
_AFFIRMING = ["positive", "pos", "affirmed", "asserted", "confirmed", "accepted", "correct"]
_AFFIRMING += ["supports", "supported", "right", "valid", "accept"]
BLANK = ["", "na", "n/a", "nan", "null", "none", "-"]
_NOT = r"(?i)^not\b|\|not\b"
_NEGATING_PREFIX = r"(?i)^(neg|not)[-_ ]"
_OWL = "http://www.w3.org/2002/07/owl#"
_RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_OWL_PARTS = [_OWL + word for word in ("sourceIndividual", "assertionProperty", "targetIndividual")]
_OWL_VALUE_PARTS = [*_OWL_PARTS[:2], _OWL + "targetValue"]  # if the tail is a literal
_RDF_PARTS = [_RDF + word for word in ("subject", "predicate", "object")]
_NEGATED = pl.col("relation").str.contains("(?i)[/#:](is_?)?negated$")


def denies(cells: pl.Expr, role: str) -> pl.Expr:
    """Say which cells of a marker column make their row false. An unknown word gives null."""
    word = _words(cells)
    if role == "qualifier":  # a qualifier may hold any other text too
        return word.is_in([*_DENYING, "false"]) | word.str.contains(_NOT)
    against, in_favour = (_NO, _YES) if role == "truth" else (_YES, _NO)
    return (
        pl.when(word.is_in(against + _DENYING))
        .then(True)
        .when(word.is_in(in_favour + _AFFIRMING + BLANK))
        .then(False)
    )


def fits(cells: pl.Series, role: str, is_named: bool) -> bool:
    """Say whether a column's first cells confirm the role that was guessed for it."""
    word = _words(pl.col("cell"))
    filled = cells.to_frame("cell").filter(~word.is_in(BLANK))
    misfits = filled.select(denies(pl.col("cell"), role).is_null().sum()).item()
    if is_named:  # a `label` column may be free text, so at least half must say yes or no
        return role != "truth" or bool(2 * misfits <= filled.height)
    # Without a header, a column of only zeros may be times or weights.
    return not misfits and bool(filled.select((~word.str.starts_with("0")).any()).item())


def may_deny(cells: pl.Expr) -> pl.Expr:
    """Say which cells of an unused column look as if they mark a false fact."""
    word = _words(cells)
    is_denying = word.is_in([*_DENYING, "false", "falsch", "faux", "no", "nein", "-1", "absent"])
    return is_denying | word.str.contains(r"^not\||\|not$")


def bits(cells: pl.Series) -> set[str]:
    """Return which of `0` and `1` a column holds, and `other` if it holds anything else."""
    word = _words(pl.col("cell"))
    filled = cells.unique().to_frame("cell").select(word).filter(~pl.col("cell").is_in(BLANK))
    return set(filled["cell"].replace_strict({"0": "0", "1": "1"}, default="other"))


def _words(cells: pl.Expr) -> pl.Expr:
    return (
        cells.fill_null("").str.strip_chars().str.to_lowercase().str.replace(r"[.,]0*(e\+0+)?$", "")
    )


def without_not(rows: pl.DataFrame) -> pl.DataFrame:
    """Read a relation such as `NOT|enables`, from the Gene Ontology, as a denial."""
    relation = pl.col("relation").str
    is_false = pl.col("is_false") | relation.starts_with("NOT|")
    return rows.with_columns(relation=relation.strip_prefix("NOT|"), is_false=is_false)


def without_negated(relations: pl.Series, earlier: Sequence[str]) -> tuple[pl.Series, Ids, Flags]:
    """Read a relation such as `NEG_TREATS` as the denial of `TREATS`, if that is a relation too.

    `earlier` has the relations of the graph that these are added to, which keep their meaning.
    Return the sorted relations that remain, each given one's id among them, and which ones deny.
    """
    stated = relations.str.replace(_NEGATING_PREFIX, "")
    has_opposite = stated.is_in([*relations, *earlier]) & ~stated.str.contains(_NEGATING_PREFIX)
    is_denial = (stated != relations) & has_opposite & ~relations.is_in(list(earlier))
    if is_denial.any():
        shown = listed(relations.filter(is_denial).to_list())
        log.info(
            "The rows of %s are read as false facts of the relation without that prefix.", shown
        )
    meant = stated.zip_with(is_denial, relations)
    names = meant.unique().sort()
    return names, names.search_sorted(meant).to_numpy().astype(np.int64), is_denial.to_numpy()


def negative_assertion(node: str, *terms: str) -> list[str]:
    """Return the OWL statements that deny a fact. `node` is a blank node to hold them."""
    names = _OWL_VALUE_PARTS if terms[2].startswith('"') else _OWL_PARTS
    parts = (f"{node} <{name}> {term}" for name, term in zip(names, terms, strict=True))
    return [f"{node} <{_RDF}type> <{_OWL}NegativePropertyAssertion>", *parts]


def split_statements(block: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return a block of RDF without OWL's denials, and the statements that `denied_by` needs."""
    relation = pl.col("relation")
    is_denial = pl.col("tail") == _OWL + "NegativePropertyAssertion"
    is_owl = relation.is_in(_OWL_PARTS + _OWL_VALUE_PARTS) | (
        is_denial & (relation == _RDF + "type")
    )
    is_reification = relation.is_in([*_RDF_PARTS, _RDF + "reifies"]) | _NEGATED
    return block.filter(~is_owl.fill_null(False)), block.filter(is_owl | is_reification)


def denied_by(statements: pl.DataFrame) -> pl.DataFrame:
    """Return the facts denied by OWL's negative assertions, or by `negated` reified statements."""
    is_yes = pl.col("tail").str.contains('(?i)^"(true|1)"')
    negated = statements.join(statements.filter(_NEGATED & is_yes), on="head", how="semi")
    terms = negated.filter(relation=_RDF + "reifies")["tail"]
    quoted = terms.str.extract_groups(r"^<<\( (?<head>\S+) (?<relation>\S+) (?<tail>\S+) \)>>$")
    found = [_assembled(statements, _OWL_PARTS), _assembled(negated, _RDF_PARTS)]
    facts = pl.concat([*found, quoted.struct.unnest()]).with_columns(is_literal=False)
    values = _assembled(statements, _OWL_VALUE_PARTS).with_columns(is_literal=True)
    return pl.concat([facts, values]).drop_nulls()


def _assembled(statements: pl.DataFrame, parts: list[str]) -> pl.DataFrame:
    """Return a fact for each node, from the three statements that give its parts."""
    head, relation, tail = (pl.col("tail").filter(pl.col("relation") == p).first() for p in parts)
    by_node = statements.group_by(node="head")
    return by_node.agg(head=head, relation=relation, tail=tail).drop("node")

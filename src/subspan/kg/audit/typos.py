"""Find the rare values that are spelled almost like a common one."""

import re
from collections.abc import Mapping

import numpy as np
import polars as pl
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from subspan.kg.counts.model import Cases
from subspan.kg.graph.facts import FactIndex, Flags, Ids, distinct
from subspan.kg.graph.graph import Graph
from subspan.kg.matching.names import letter_surprisals

_RARE = 5  # uses, at most
_COMMON = 2000  # values, with which a rare one is compared
_MOST_RARE = 50_000
_NEAREST = 3
_SLIP = 3.0  # −log of the chance of one particular wrong character, at a given place
_SCHEMA = {"row": int, "meant": int, "slips": int, "ratio": float}


def possible_typos(graph: Graph, is_text: Flags) -> pl.DataFrame:
    """Return a row for each fact whose tail may be a mistyped other one.

    It has the fact's `row`, the value that may be `meant`, the number of `slips`, and a `ratio`:
    the log of how much likelier its spelling is as that error than as a new value.
    """
    facts = graph.facts
    parts = [pl.DataFrame(schema=_SCHEMA)]
    start = 0
    for relation in distinct(facts.relation).tolist():
        tails = facts.of_relations(relation).tail
        rows = pl.DataFrame({"row": start + np.arange(len(tails)), "tail": tails})
        values, uses = np.unique(tails[is_text[tails]], return_counts=True)
        parts.append(rows.join(_among(graph, values, uses), on="tail").drop("tail"))
        start += len(tails)
    return pl.concat(parts).sort("row", "meant")


def _among(graph: Graph, values: Ids, uses: Ids) -> pl.DataFrame:
    rare = np.flatnonzero(uses <= _RARE)[:_MOST_RARE]
    common = np.argsort(-uses, kind="stable")[:_COMMON]
    common = common[uses[common] > 1]
    found = []
    if len(rare) and len(common):
        spelled = graph.entities.of(values)
        names, surprisals = spelled.to_list(), letter_surprisals(spelled)
        others = [names[each] for each in common]
        for one in rare.tolist():
            name = names[one]
            most = min(len(name) // 2 + 1, 20)
            near = process.extract(
                name, others, scorer=Levenshtein.distance, limit=_NEAREST + 1, score_cutoff=most
            )
            for other in common[[place for *_, place in near]].tolist():
                slips = _slips(name, names[other])
                if uses[other] > uses[one] and 0 < slips <= 1 + (len(name) >= 8):
                    ratio = surprisals[one] - slips * (np.log(len(name) + 1) + _SLIP)
                    # New values resemble old ones, so it must also look worse than the other.
                    worse = np.clip(surprisals[one] - surprisals[other], -9, 9)
                    ratio = min(ratio, worse + 5 - _SLIP * slips)
                    found.append((values[one], values[other], slips, ratio))
    return pl.DataFrame(
        found, {"tail": int, "meant": int, "slips": int, "ratio": float}, orient="row"
    )


def _slips(typed: str, meant: str) -> int:
    """Count the errors. The same mistake counts once, however often it is made.

    Two names that differ only in their figures are both plausible, and give 0.
    """
    if re.sub(r"[\d.,]", "", typed) == re.sub(r"[\d.,]", "", meant):
        return 0
    edits = Levenshtein.editops(meant, typed)
    mistakes = {
        (meant[each.src_pos], typed[each.dest_pos]) if each.tag == "replace" else place
        for place, each in enumerate(edits)
    }
    return len(mistakes)


def as_competitors(facts: FactIndex, typos: pl.DataFrame) -> dict[int, tuple[Ids, Ids]]:
    """Return for each relation the heads, and the tails that may be meant."""
    heads, relations, _ = facts[typos["row"].to_numpy()].ids()
    meant = typos["meant"].to_numpy()
    return {r: (heads[relations == r], meant[relations == r]) for r in distinct(relations).tolist()}


def with_ratios(facts: FactIndex, typos: pl.DataFrame, found: Mapping[int, Cases]) -> pl.DataFrame:
    """Make `ratio` that of the whole fact, by how well each value fits its head. Not its log."""
    parts = [typos.clear()]
    heads, relations, tails = facts[typos["row"].to_numpy()].ids()
    typos = typos.with_columns(head=heads, relation=relations, tail=tails)
    for (relation,), rows in typos.group_by("relation", maintain_order=True):
        cases = found[relation]
        table = pl.DataFrame({"head": cases.head, "tail": cases.tail, "chance": cases.chance})
        # If others have this value too, that says more than its spelling does.
        own = table.with_columns(repeats=1 + cases.uses * cases.is_fact.sum()).filter(cases.is_fact)
        meant = table.filter(~cases.is_fact).rename({"tail": "meant", "chance": "other"})
        rows = rows.join(own, on=["head", "tail"]).join(meant, on=["head", "meant"])
        ratio = pl.col("ratio").exp() * pl.col("other") / pl.col("chance") / pl.col("repeats")
        parts.append(rows.select("row", "meant", "slips", ratio))
    return pl.concat(parts).sort("row", "ratio", "meant")

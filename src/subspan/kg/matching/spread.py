"""The further pairs that one round's matches point to."""

import numpy as np
import polars as pl

from subspan.kg.graph.facts import Ids, Numbers
from subspan.kg.matching.blocking import packed
from subspan.kg.matching.groups import components
from subspan.kg.matching.slots import FEW_VALUES, Slots

_PARTNERS = 32


def pairs_within(left: Ids, right: Ids, count: int) -> Ids:
    """Return `packed` pairs among the entities that these pairs connect: all, or a sample of many.

    Blocking finds only the best pairs between two groups. These show how alike they are on average.
    """
    roots = components(left, right, count)
    members = np.flatnonzero(np.bincount(roots)[roots] > 2)
    members = np.random.default_rng(0).permutation(members)
    members = members[np.argsort(roots[members], kind="stable")]
    keys = []
    for distance in range(1, _PARTNERS + 1):
        ones, others = members[:-distance], members[distance:]
        is_inside = roots[ones] == roots[others]
        keys.append(packed(ones[is_inside], others[is_inside], count))
    return np.concatenate(keys)


def substitutions(slots: Slots, left: Ids, right: Ids, groups: Ids) -> tuple[Ids, Numbers]:
    """Find the values that stand in each other's place in matched pairs, such as two spellings.

    Returns:
        The sorted `packed` pairs of values, and a strength for each. That is 1 if they do so once
        and nothing else takes their place, and it grows by 1 for each doubling.
    """
    pair, ours, theirs = slots.of_pairs(left, right)
    is_used = (theirs >= 0) & (slots.field[ours] < slots.types_field)
    is_used &= np.maximum(slots.sizes[ours], slots.sizes[theirs]) <= FEW_VALUES
    one, other = (
        pl.DataFrame(slots.values_of(side[is_used]), ["row", "value"], orient="col")
        for side in (ours, theirs)
    )
    both = one.join(other, on=["row", "value"], how="anti").join(
        other.join(one, on=["row", "value"], how="anti"), on="row"
    )
    count = slots.entity_count
    both = both.with_columns(
        key=packed(both["value"].to_numpy(), both["value_right"].to_numpy(), count),
        group=groups[left[pair[is_used]]][both["row"].to_numpy()],
        weight=1 / pl.len().over("row").sqrt(),  # among several values, the partner is unsure
    )
    votes = both.group_by("key", "group").agg(pl.col("weight").max()).sort("key", "group")
    keys, key = np.unique(votes["key"].to_numpy(), return_inverse=True)
    uses = pl.concat(both.select("group", value=side) for side in ("value", "value_right"))
    replaced = np.bincount(uses.unique()["value"].to_numpy(), minlength=count)
    share = np.bincount(key) / np.sqrt(replaced[keys // count] * replaced[keys % count])
    return keys, share * np.log2(1 + np.bincount(key, votes["weight"].to_numpy()))

"""Score a graph's candidate pairs in rounds, so that each round's matches inform the next."""

from functools import partial
from typing import NamedTuple

import numpy as np

from subspan.cluster.group import ALONE, Group
from subspan.kg.calibration.duplicates import Comparisons, Counts, Pairs, fit_duplicates
from subspan.kg.graph.facts import Flags, Ids, Numbers, distinct, locate
from subspan.kg.graph.graph import Graph
from subspan.kg.matching.blocking import candidates, packed
from subspan.kg.matching.differences import PRIORS, Compared, Difference, NameComparer
from subspan.kg.matching.fields import FieldComparer
from subspan.kg.matching.groups import Links, clustered, components
from subspan.kg.matching.names import Spellings
from subspan.kg.matching.slots import Slots
from subspan.kg.matching.spread import pairs_within, substitutions
from subspan.runtime.progress import OnProgress, Progress

_ROUNDS = 4
# Logits that are added if a fact links the two, if their kinds differ, and for substitutions.
_LINKED = -5.0
_OTHER_KIND = -2.5
_SUBSTITUTED = 2.5
_OTHER_TYPE = -5.0  # for prefixes such as person: and company:
_NAMESAKE = 0.05  # the chance that one more use of a name is by a namesake
_OWN_USES = 3  # of a name, that may well be one entity's
_SURE = 25  # a logit


class Matches(NamedTuple):
    """The scored pairs, and what their reasons are made of."""

    links: Links
    kind: Ids
    difference: Ids
    is_linked: Flags
    substitutions: Numbers
    comparisons: Comparisons
    groups: Ids
    """Of the round before. The comparisons took the values in one group as equal."""
    slots: Slots
    spellings: Spellings


def match(
    graph: Graph,
    spellings: Spellings,
    known: Ids,
    denied: Ids,
    sources: Ids,
    on_progress: OnProgress | None,
    group: Group = ALONE,
) -> Matches:
    """Score the pairs that may be duplicates.

    Args:
        graph: The graph.
        spellings: Its names.
        known: The `packed` pairs that are known to be duplicates.
        denied: Those that are known not to be.
        sources: For each entity, a bit for each source without duplicates that has it. Or zeros.
        on_progress: Told of each round.
        group: Workers that all make this call. They divide the comparison of names.
    """
    report = on_progress or (lambda _: None)
    report(Progress("Finding duplicates", 0, _ROUNDS + 1))
    matcher = _Matcher(graph, spellings, known, sources, group)  # sync
    count = len(graph.entities)
    groups = clustered(Links.none(), sources, known).groups
    substituted: tuple[Ids, Numbers] = np.empty(0, np.int64), np.empty(0)
    for done in range(1, _ROUNDS + 1):
        report(Progress("Finding duplicates", done, _ROUNDS + 1))
        matches = matcher.score(groups, *substituted)
        if done == _ROUNDS:
            break
        left, right, logits, _ = matches.links
        earlier = groups
        groups = clustered(matches.links, sources, known, denied).groups
        if (groups == earlier).all() and (done > 1 or not len(known)):
            break
        is_likely = logits > 0
        matched = packed(left, right, count)[is_likely & (groups[left] == groups[right])]
        matched = distinct(np.append(matched, known))
        substituted = substitutions(matches.slots, *np.divmod(matched, count), groups)
        matcher.add(pairs_within(left[is_likely], right[is_likely], count))
        matcher.add(substituted[0])
    return matches


class _Matcher:
    """Holds the candidate pairs, and the comparisons of their names, which no round changes."""

    def __init__(
        self, graph: Graph, spellings: Spellings, known: Ids, sources: Ids, group: Group
    ) -> None:
        self._count = count = len(graph.entities)
        self._spellings = spellings
        self._known = known
        self._sources = sources
        self._slots = Slots(graph)
        self._is_copied = self._slots.copied_fields()
        self._fields = FieldComparer(graph, self._slots, spellings)
        self._comparer = NameComparer(spellings)
        self._name_ids = spellings.text.rank("dense").to_numpy().astype(np.int64)
        heads, _, tails = graph.facts.ids()
        linked = distinct(packed(heads, tails, count))
        self._linked = linked[~locate(linked, known)[1]]
        self._linked_prefixes = _linked_prefixes(spellings.prefixes, self._linked)
        self._is_excluded = self._fields.is_value.copy()
        self._is_excluded[graph.entities.unused] = True
        self._keys = np.empty(0, np.int64)
        self._names = Compared(self._keys, np.empty(0, np.float32))
        self.add(candidates(spellings, self._fields.neighbours(), self._may_pair), group)  # sync
        self.add(known)

    def _may_pair(self, left: Ids, right: Ids) -> Flags:
        is_allowed: Flags = (left != right) & (self._sources[left] & self._sources[right] == 0)
        return is_allowed & ~self._is_excluded[left] & ~self._is_excluded[right]

    def add(self, keys: Ids, group: Group = ALONE) -> None:
        """Add `packed` pairs to the candidates."""
        keys = distinct(keys)
        keys = keys[~locate(keys, self._keys)[1] & self._may_pair(*np.divmod(keys, self._count))]
        mine = keys[group.part(len(keys))]
        compared = self._comparer.compare(*np.divmod(mine, self._count))
        names = [group.concatenate(column) for column in compared]  # sync
        keys = np.append(self._keys, group.concatenate(mine))  # sync
        order = np.argsort(keys, kind="stable")
        self._keys = keys[order]
        columns = zip(self._names, names, strict=True)
        self._names = Compared._make(np.append(old, new)[order] for old, new in columns)

    def score(self, groups: Ids, substituted: Ids, strengths: Numbers) -> Matches:
        """Score all candidates, given the groups and substitutions of the round before."""
        slots, keys = self._slots, self._keys
        difference, information = self._names
        left, right = np.divmod(keys, self._count)
        places, is_there = locate(keys, substituted)
        is_there &= difference != Difference.NUMBER_REPLACED
        strength = np.zeros(len(keys))
        strength[is_there] = strengths[places[is_there]]
        is_linked = locate(keys, self._linked)[1]
        ends = slots.kinds[left], slots.kinds[right]
        kinds, kind = np.unique(packed(*ends, slots.field_count), return_inverse=True)
        members = np.bincount(slots.kinds)[np.array(np.divmod(kinds, slots.field_count))].max(0)

        logit, share = np.array([PRIORS[each] for each in Difference])[difference].T
        logit += _LINKED * is_linked + _OTHER_KIND * (ends[0] != ends[1]) + _SUBSTITUTED * strength
        logit += _OTHER_TYPE * self._are_other_types(left, right)
        is_opaque = difference == Difference.OPAQUE
        namesakes = self._namesakes(left, right, groups) * ~is_opaque
        rarity = np.log(members)[kind]
        information = np.minimum(information, rarity - np.log(_NAMESAKE * namesakes + 1e-12))
        information += strength * rarity
        family = kind * len(Difference) + difference
        pairs = Pairs(left, right, kind, family, logit, share, information, namesakes, is_opaque)

        groups = self._fields.with_spellings(groups)
        comparisons = self._fields.compare(left, right, groups)
        counts = Counts(slots.is_single, self._is_copied, slots.holders, slots.coverage, members)
        compete = partial(self._compete, self._claims(left, right)) if self._sources.any() else None
        links = Links(left, right, *fit_duplicates(pairs, comparisons, counts, compete))
        evidence = kind, difference, is_linked, strength, comparisons
        return Matches(links, *evidence, groups, slots, self._spellings)

    def _are_other_types(self, left: Ids, right: Ids) -> Flags:
        """Say of each pair whether its prefixes are two types, and not the names of two sources.

        Facts link two types, or link both to a third. Two sources may do the latter, but then
        their entities are of one kind.
        """
        prefixes, kinds = self._spellings.prefixes, self._slots.kinds
        count = int(prefixes.max()) + 1
        ours, theirs = prefixes[left].astype(np.int64), prefixes[right]
        are_linked = locate(packed(ours, theirs, count), self._linked_prefixes)[1]
        roots = components(*np.divmod(self._linked_prefixes, count), count)
        are_connected = (ours != theirs) & (roots[ours] == roots[theirs])
        are_types: Flags = are_linked | (are_connected & (kinds[left] != kinds[right]))
        return are_types

    def _namesakes(self, left: Ids, right: Ids, groups: Ids) -> Ids:
        """Count the other groups that have a pair's name."""
        names = distinct(self._name_ids * self._count + groups) // self._count
        uses = np.bincount(names)[self._name_ids]
        others: Ids = (np.minimum(uses[left], uses[right]) - _OWN_USES).clip(0)
        return others

    def _claims(self, left: Ids, right: Ids) -> Ids:
        """Number [side, pair] what each pair claims: an entity's one partner in another source."""
        names, source = np.unique(self._sources, return_inverse=True)
        keys = np.array([left * len(names) + source[right], right * len(names) + source[left]])
        return np.unique(keys, return_inverse=True)[1]

    def _compete(self, claims: Ids, logits: Numbers) -> Numbers:
        """Lower each pair's logit by its rivals' claims, by belief propagation on a matching."""
        logits = np.where(locate(self._keys, self._known)[1], _SURE, logits.clip(max=_SURE))
        odds = np.exp(logits)
        free = np.ones(claims.shape)  # the chance that no rival has taken each end
        for _ in range(10):
            offers = odds * free[::-1]
            rivals = np.bincount(claims.ravel(), offers.ravel())[claims] - offers
            free = 1 / (1 + rivals.clip(0))
        lowered: Numbers = logits + np.log(free).sum(0)
        return lowered


def _linked_prefixes(prefixes: Ids, linked: Ids) -> Ids:
    """Return the `packed` pairs of prefixes that the `linked` entities join as a rule."""
    sizes = np.bincount(prefixes)
    ours, theirs = (prefixes[ids] for ids in np.divmod(linked, len(prefixes)))
    differ = (ours != theirs) & (np.minimum(ours, theirs) > 0)
    keys = packed(ours[differ].astype(np.int64), theirs[differ], len(sizes))
    keys, counts = np.unique(keys, return_counts=True)
    smaller = sizes[np.array(np.divmod(keys, len(sizes)))].min(0)
    usual: Ids = keys[2 * counts >= smaller]
    return usual

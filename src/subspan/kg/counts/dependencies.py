"""How well each other field determines one relation.

A *token* is a field and a value, such as "its album is X". It predicts the answers that the other
heads with that token have. A head's own answers are left out of the counts, so no fact supports
itself.
"""

from typing import NamedTuple

import numpy as np

from subspan.kg.counts.context import Context
from subspan.kg.graph.facts import Flags, Ids, Numbers, evenly, locate, spans

_STRENGTHS = 10.0 ** np.arange(-3, 4.1, 0.5)  # of the prior, in facts
_SAMPLE = 3000  # facts, on which each field's strength is chosen
_NOISE = 0.02  # the share of facts that may be errors, which say nothing of a field


class Evidence(NamedTuple):
    """For each case its features, and the tokens that speak most for and against it, or −1."""

    features: Numbers
    support: Ids
    against: Ids


class _Rows(NamedTuple):
    """A row for each case and each token of its head."""

    case: Ids
    token: Ids
    hits: Numbers
    """How many other heads with the token have the case's tail."""
    mass: Numbers
    """How many answers they have."""


class Dependencies:
    """The counts for one relation, which may be an inverse."""

    def __init__(self, context: Context, relation: int) -> None:
        self._context = context
        self._relation = relation
        self._count = count = context.count
        facts = context.facts.of_relations(relation)
        heads, _, tails = facts.ids()
        self.values, self.uses = np.unique(tails, return_counts=True)
        self._is_single = len(facts) < 1.1 * (len(facts.query_starts()) - 1)
        # Good and Turing's estimate: values that occur once show how often a new one comes.
        self.novel = (np.sum(self.uses == 1) + 0.3) / (len(facts) + 1)

        self._own_new = np.bincount(heads[self.uses_of(tails) == 1], minlength=count)
        row, tokens = self._tokens_of(heads, tails)
        self._tokens, token, self._mass = np.unique(tokens, return_inverse=True, return_counts=True)
        self._keys, self._hits = np.unique(token * count + tails[row], return_counts=True)
        # For a new value, the hits are the other heads whose values are new too.
        self._new_hits = np.bincount(token, (self.uses_of(tails) == 1)[row], len(self._tokens))
        self._strengths = np.full(context.field_count, _STRENGTHS[-1])
        self._fit_strengths(evenly(heads, _SAMPLE), evenly(tails, _SAMPLE))

    def _tokens_of(self, heads: Ids, tails: Ids) -> tuple[Ids, Ids]:
        row, fields, values = self._context.of(heads)
        is_used = (fields != self._relation) | ((values != tails[row]) & (not self._is_single))
        is_used &= fields < self._context.relations
        return row[is_used], (fields * self._count + values)[is_used]

    def uses_of(self, tails: Ids) -> Ids:
        """Count the facts with each tail."""
        places, is_there = locate(tails, self.values)
        uses = np.zeros(len(tails), np.int64)
        uses[is_there] = self.uses[places[is_there]]
        return uses

    def priors(self, others: Ids) -> Numbers:
        """Return the chance of tails that so many other facts have. For 0, of any new tail."""
        share = (1 - self.novel) * others / max(self.uses.sum(), 1)
        priors: Numbers = np.where(others > 0, share, self.novel)
        return priors

    def _rows(self, heads: Ids, tails: Ids, is_fact: Flags) -> _Rows:
        case, tokens = self._tokens_of(heads, tails)
        token, is_there = locate(tokens, self._tokens)
        case, token = case[is_there], token[is_there]
        own = self._context.facts.count_answers(heads, self._relation)[case]
        own_new = self._own_new[heads]
        is_answer = (self._tokens[token] // self._count == self._relation) & (own > 0)
        mass = self._mass[token] - own + is_answer
        case, token, mass = case[mass > 0], token[mass > 0], mass[mass > 0]
        places, is_there = locate(token * self._count + tails[case], self._keys)
        hits = np.zeros(len(case), np.float32)
        is_there &= tails[case] >= 0
        hits[is_there] = self._hits[places[is_there]] - is_fact[case[is_there]]
        is_new = ((self.uses_of(tails) == is_fact) & (is_fact | (tails < 0)))[case]
        hits[is_new] = (self._new_hits[token] - own_new[case])[is_new].clip(0)
        return _Rows(case, token, hits, mass.astype(np.float32))

    def _fit_strengths(self, heads: Ids, tails: Ids) -> None:
        """Choose how far each field's counts are trusted, by how well they predict the facts."""
        case, token, hits, mass = self._rows(heads, tails, np.ones(len(heads), np.bool_))
        fields = self._tokens[token] // self._count
        priors = self.priors(self.uses_of(tails) - 1)[case]
        count = len(self._strengths)
        gains = [
            np.bincount(fields, np.log((hits / priors + each) / (mass + each) + _NOISE), count)
            for each in _STRENGTHS
        ]
        # It takes some evidence to trust a field, and more to trust it fully.
        costs = 0.3 * np.log(_STRENGTHS[-1] / _STRENGTHS)
        self._strengths = _STRENGTHS[np.argmax(np.array(gains) - costs[:, None], 0)]

    def evidence(self, heads: Ids, tails: Ids, is_fact: Flags, priors: Numbers) -> Evidence:
        """Weigh cases. `is_fact` marks the graph's own. A tail of −1 is any new one."""
        case, token, hits, mass = self._rows(heads, tails, is_fact)
        strength = self._strengths[self._tokens[token] // self._count].astype(np.float32)
        lifts = (hits / priors.astype(np.float32)[case] + strength) / (mass + strength)
        logs = np.log(lifts)
        count = len(heads)
        trust = mass / (mass + strength)
        weights = trust / (1.01 - trust)
        root = np.sqrt(np.bincount(case, trust, count).clip(1))
        most, support = _largest(case, logs, count)
        least, against = _largest(case, -logs, count)
        mixture = (np.bincount(case, weights * lifts, count) + 0.01) / (
            np.bincount(case, weights, count) + 0.01
        )
        sums = (np.bincount(case, part, count) / root for part in (logs.clip(0), logs.clip(max=0)))
        tokens = np.append(self._tokens[token], -1)
        features = np.column_stack([most, -least, *sums, np.log(mixture)])
        return Evidence(features, tokens[support], tokens[against])

    def proposals(self, heads: Ids) -> tuple[Ids, Ids, Numbers]:
        """Return rows of a head's position, one of its tokens' usual answers, and its share."""
        token, tails = np.divmod(self._keys, self._count)
        order = np.lexsort((-self._hits, token))
        starts = token.searchsorted(np.arange(len(self._tokens) + 1))
        none = np.full(len(heads), -1)
        head, token, _, mass = self._rows(heads, none, none > 0)
        row, places = spans(starts[token], np.minimum(starts[token] + 3, starts[token + 1]))
        strength = self._strengths[self._tokens[token] // self._count]
        shares = self._hits[order[places]] / (mass + strength)[row]
        return head[row], tails[order[places]], shares


def _largest(case: Ids, values: Numbers, count: int) -> tuple[Numbers, Ids]:
    """Return each case's largest positive value and its row, or 0 and −1."""
    largest = np.zeros(count, values.dtype)
    np.maximum.at(largest, case, values)
    rows = np.full(count, -1)
    best = np.flatnonzero((values == largest[case]) & (values > 0))
    rows[case[best]] = best
    return largest, rows

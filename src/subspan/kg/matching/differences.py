"""How two names differ, and how much they share."""

import bisect
import functools
import math
import re
import unicodedata
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import OSA

from subspan.kg.graph.facts import Ids, Numbers
from subspan.kg.matching.names import Spellings, surprisals


class Difference(IntEnum):
    """The largest difference between two names."""

    NONE = 0
    ORDER = 1
    TYPO = 2
    BRACKETS = 3
    ABBREVIATION = 4
    SHORT_TYPO = 5
    """One edit often turns a short word into another real one."""
    FEW_ADDED = 6
    MANY_ADDED = 7
    CONTRAST_ADDED = 8
    FEW_REPLACED = 9
    OPAQUE = 10
    MANY_REPLACED = 11
    ALL_REPLACED = 12
    NUMBER_REPLACED = 13
    """Or a sign, such as a currency's."""


PRIORS = {
    Difference.NONE: (2.5, 0.4),
    Difference.ORDER: (1.5, 0.1),
    Difference.TYPO: (1.5, 0.1),
    Difference.BRACKETS: (1.0, 0.1),
    Difference.ABBREVIATION: (0.5, 0.1),
    Difference.SHORT_TYPO: (-0.5, 0.1),
    Difference.FEW_ADDED: (-0.5, 0.1),
    Difference.MANY_ADDED: (-2.0, 0.1),
    Difference.CONTRAST_ADDED: (-4.0, 0.03),
    Difference.FEW_REPLACED: (-3.0, 0.03),
    Difference.OPAQUE: (-4.5, 1.0),
    Difference.MANY_REPLACED: (-5.5, 0.03),
    Difference.ALL_REPLACED: (-8.0, 0.03),
    Difference.NUMBER_REPLACED: (-12.0, 0.001),
}
"""For each difference, the log-odds of duplicates against siblings, and its share of duplicates."""

_FILLER = re.compile(
    "the|an?|of|and|inc|incorporated|ltd|limited|llc|plc|corp|corporation|co|company|gmbh|dr|prof"
)
# Such a word marks another thing, as a sequel's number does: South Sudan is not Sudan.
_CONTRAST = re.compile(
    "(north|south|east|west)(ern)?|upper|lower|inner|outer|left|right|new|old|greater|lesser|"
    "jr|sr|junior|senior|(wo)?mens?|(fe)?male|non|not|anti|vice"
)
_MALE = {"mr", "mister", "sir", "lord", "king", "prince", "duke", "herr", "monsieur"}
_FEMALE = {"mrs", "ms", "miss", "lady", "queen", "princess", "duchess", "frau", "madame", "mme"}
# The two sides of such a word cannot change places.
_DIRECTED = {"to", "from", "into", "of", "for", "by", "in", "on", "over", "per", "→", "<", ">"}
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]")  # Thai, kana and Han
_PLACE_ENDINGS = set("市省县縣県区區都府")  # city, province and so on, which are often left out
_ORDINALS = (
    "one two three four five six seven eight nine ten",
    "first second third fourth fifth sixth seventh eighth ninth tenth",
    "i ii iii iv v vi vii viii ix x xi xii xiii xiv xv xvi xvii xviii xix xx",
)
_NUMERALS = {word: str(n) for row in _ORDINALS for n, word in enumerate(row.split(), 1)}
_ESTABLISHED = 4  # names. A word that so many have is no typing error
_FEW = 0.3  # of two names' weight
_MANY = 0.75
_NO_MORE = 2.0  # what it tells that a name has no further words
_LETTER = 2.5  # what one letter tells, in nats


class Compared(NamedTuple):
    """For each pair, a `Difference`, and −log of the chance that names share so much by chance."""

    difference: Ids
    information: Numbers


class NameComparer:
    """Aligns the words of two names."""

    def __init__(self, spellings: Spellings) -> None:
        self._spellings = spellings
        words = spellings.vocabulary.to_list()
        counts = np.bincount(spellings.words, minlength=len(words))
        self._surprisal = dict(zip(words, surprisals(spellings).tolist(), strict=True))
        weights = np.log1p(len(spellings.text) / counts)
        self._weight = dict(zip(words, weights.tolist(), strict=True))
        self._established = set(spellings.vocabulary.filter(counts >= _ESTABLISHED))
        self._sorted = words, sorted(word[::-1] for word in words)
        self._similar_words = functools.cache(self._count_similar)

    def compare(self, left: Ids, right: Ids) -> Compared:
        """Compare the names of pairs of entities."""
        text, bare, is_opaque, *_ = self._spellings
        found = np.zeros((len(left), 2), np.float32)
        found[:, 0] = Difference.OPAQUE
        named = np.flatnonzero(~(is_opaque[left] & is_opaque[right]))
        for start in range(0, len(named), 2**16):
            rows = named[start : start + 2**16]
            names = (each[ids[rows]].to_list() for each in (text, bare) for ids in (left, right))
            found[rows] = list(map(self._compare_with_brackets, *names))
        difference = found[:, 0].astype(np.int64)
        has_id = (is_opaque[left] | is_opaque[right]) & (difference != Difference.NONE)
        found[has_id] = Difference.OPAQUE, 0
        return Compared(found[:, 0].astype(np.int64), found[:, 1])

    def _compare_with_brackets(
        self, one: str, other: str, one_bare: str, other_bare: str
    ) -> tuple[Difference, float]:
        found = self._compare(one.split(), other.split())
        if (one == one_bare) == (other == other_bare):  # Georgia (state) is not Georgia (country)
            return found
        difference, information = self._compare(one_bare.split(), other_bare.split())
        return min(found, (max(difference, Difference.BRACKETS), information))

    def _compare(self, one: list[str], other: list[str]) -> tuple[Difference, float]:
        ours = [word for word in one if word not in other]
        theirs = [word for word in other if word not in one]
        shared = [word for word in one if word in other]
        information = self._least_surprisal(shared)
        our_numbers, their_numbers = _numbers_in(ours, one), _numbers_in(theirs, other)
        is_reordered = not (ours or theirs) and _digits(one) != _digits(other)  # 1-2 and 2-1
        if is_reordered or (our_numbers - their_numbers and their_numbers - our_numbers):
            return Difference.NUMBER_REPLACED, information
        our_signs, their_signs = _signs_in(ours), _signs_in(theirs)
        if our_signs and their_signs:
            return Difference.NUMBER_REPLACED, information
        if _is_reversed(one, other, shared) or _have_opposite_titles(ours, theirs):
            return Difference.MANY_REPLACED, information
        if our_numbers == their_numbers:
            if "".join(one) == "".join(other):
                return Difference.NONE, information + self._least_surprisal(ours, theirs) + _NO_MORE
            if letters := _acronym(one, other) or _acronym(other, one):
                return Difference.ABBREVIATION, _LETTER * len(letters)
            if our_numbers:  # they are only written differently, as 2 and II
                ours = [word for word in ours if not _numbers_in([word], one)]
                theirs = [word for word in theirs if not _numbers_in([word], other)]

        difference, more = self._align(ours, theirs, len(shared))
        difference = max(difference, self._difference_by(ours, theirs, one, other))
        has_contrast = len(shared) < 5 and any(map(_CONTRAST.fullmatch, ours + theirs))
        has_contrast |= bool(our_signs or their_signs) or _differ_in_gender(one, other)
        if has_contrast or any(len(number) < 3 for number in our_numbers ^ their_numbers):
            difference = max(difference, Difference.CONTRAST_ADDED)
        has_same_words = difference <= Difference.TYPO or difference == Difference.SHORT_TYPO
        return difference, information + more + _NO_MORE * has_same_words

    def _align(self, ours: list[str], theirs: list[str], context: int) -> tuple[Difference, float]:
        """Remove the words that are typing errors or abbreviations of each other from both lists.

        `context` is how many other words the names share.
        """
        short, long = sorted(map("".join, (ours, theirs)), key=len)
        if len(ours) != len(theirs) and self._is_typo(short, long, context):  # a blank has moved
            information = min(self._least_surprisal(ours, theirs), _LETTER * len(short) / 2)
            ours.clear()
            theirs.clear()
            return Difference.TYPO, information
        difference = Difference.ORDER
        information = 0
        for word in list(ours):
            for partner in theirs:
                short, long = (word, partner) if len(word) <= len(partner) else (partner, word)
                if self._is_typo(short, long, context):
                    is_short = len(long) <= 5 and context < 3
                    found = Difference.SHORT_TYPO if is_short else Difference.TYPO
                    information += self._shared_despite_typo(short, long)
                elif context and _abbreviates(short, long):
                    found = Difference.ABBREVIATION
                    information += min(_LETTER * len(short), self._least_surprisal([long]))
                else:
                    continue
                difference = max(difference, found)
                ours.remove(word)
                theirs.remove(partner)
                break
        return difference, information

    def _difference_by(
        self, ours: list[str], theirs: list[str], one: list[str], other: list[str]
    ) -> Difference:
        """Name the difference that the words without a partner make."""
        if not (ours or theirs):
            return Difference.NONE
        unmatched = [word for word in ours + theirs if not _is_filler(word, one, other)]
        if not unmatched:
            return Difference.ORDER
        short, long = sorted((one, other), key=len)
        if long[-1] in _PLACE_ENDINGS and len(short) > 1 and short == long[:-1]:
            return Difference.FEW_ADDED
        share = self._weight_of(unmatched) / self._weight_of(one + other)
        if set(unmatched).isdisjoint(ours) or set(unmatched).isdisjoint(theirs):
            return Difference.FEW_ADDED if share < _FEW / 2 else Difference.MANY_ADDED
        if share < _FEW:
            return Difference.FEW_REPLACED
        return Difference.MANY_REPLACED if share < _MANY else Difference.ALL_REPLACED

    def _weight_of(self, words: list[str]) -> float:
        return sum(self._weight.get(word, 1) for word in words)

    def _least_surprisal(self, *names: list[str]) -> float:
        return min(sum(self._surprisal.get(word, 0) for word in name) for name in names)

    def _is_typo(self, short: str, long: str, context: int) -> bool:
        shortest = 3 if context and len(short) < len(long) else 4
        if len(long) < shortest or OSA.distance(short, long, score_cutoff=1) > 1:
            return False
        if not (short + long).isalpha():
            return False
        if context >= 4 or long == short + "s":
            return True
        is_established = short in self._established and long in self._established
        return not is_established and short[1:] != long[1:]  # few mistype a first letter

    def _shared_despite_typo(self, short: str, long: str) -> float:
        """An edit could be at any place, and a new letter could be any letter."""
        cost = math.log(len(long)) + _LETTER * (len(short) == len(long))
        information = self._least_surprisal([short], [long]) - cost
        # Where many words are two edits apart, as Chinese cities are, some are one apart by chance.
        if others := max(self._similar_words(short), self._similar_words(long)):
            information = min(information, math.log(len(self._sorted[0]) / others))
        return max(information, 0)

    def _count_similar(self, word: str) -> int:
        """Count the words that are nearly as like this one as a typing error would be."""
        most = 2 if len(word) < 8 else 3
        found = set()
        for words, step in zip(self._sorted, (1, -1), strict=True):
            place = bisect.bisect(words, word[::step])
            nearby = words[max(place - 32, 0) : place + 32]
            matches = process.extract(
                word[::step], nearby, scorer=OSA.distance, score_cutoff=most, limit=None
            )
            found |= {other[::step] for other, distance, _ in matches if distance > 1}
        return len(found)


def _abbreviates(short: str, long: str) -> bool:
    """Niger does not stand for Nigeria, nor Jan for Jane."""
    is_much_shorter = len(short) == 1 or len(long) - len(short) > 2
    return long.startswith(short) and short.isalpha() and is_much_shorter


def _signs_in(words: list[str]) -> list[str]:
    return [word for word in words if len(word) == 1 and unicodedata.category(word)[0] == "S"]


def _is_reversed(one: list[str], other: list[str], shared: list[str]) -> bool:
    """Say whether two names have the same words, in an order that gives another meaning."""
    if one == other or not len(shared) == len(one) == len(other):
        return False
    # In these scripts each letter counts as a word.
    if list(filter(_UNSPACED.match, one)) != list(filter(_UNSPACED.match, other)):
        return True
    for word in _DIRECTED.intersection(shared):
        ours, theirs = one.index(word), other.index(word)
        moves_back = set(one[:ours]) & set(other[theirs + 1 :]) - set(other[:theirs])
        moves_ahead = set(other[:theirs]) & set(one[ours + 1 :]) - set(one[:ours])
        if moves_back and moves_ahead:
            return True
    return False


def _have_opposite_titles(ours: list[str], theirs: list[str]) -> bool:
    return any(
        not _MALE.isdisjoint(his) and not _FEMALE.isdisjoint(hers)
        for his, hers in ((ours, theirs), (theirs, ours))
    )


def _differ_in_gender(one: list[str], other: list[str]) -> bool:
    """Daniela Meyer is no typing error for Daniel Meyer, nor Maria Rossi for Mario Rossi."""
    words = set(one) ^ set(other)
    if len(words) != 2 or not 2 <= len(one) <= 3:
        return False
    stems = (word[:-1] for word in words if word.endswith("a") and len(word) > 3)
    return any(stem in words or stem + "o" in words for stem in stems)


def _numbers_in(words: list[str], name: list[str]) -> set[str]:
    """Return the numbers among some of a name's words. A lone I or V counts only at its end."""
    numbers = {word.lstrip("0") or "0" for word in words if word[0].isdigit()}
    return numbers | {
        _NUMERALS[word]
        for word in words
        if word in _NUMERALS and (len(word) > 1 or word == name[-1])
    }


def _digits(name: list[str]) -> list[str]:
    return [word for word in name if word[0].isdigit()]


def _is_filler(word: str, one: list[str], other: list[str]) -> bool:
    """In a short name, such as Vitamin A, that letter is no article."""
    return bool(_FILLER.fullmatch(word)) and (word != "a" or min(len(one), len(other)) > 3)


def _acronym(short: list[str], long: list[str]) -> str | None:
    """Return the letters of `short`, if they are the initials of `long`."""
    letters = "".join(short)
    if len(long) < 2 or len(short) not in (1, len(letters)):
        return None
    choices = long, [word for word in long if not _FILLER.fullmatch(word)]
    if short in choices:  # 3M does not stand for 3M Company
        return None
    return letters if letters in ("".join(word[0] for word in each) for each in choices) else None

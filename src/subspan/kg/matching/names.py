"""Each entity's name as words, and how surprising each word is."""

import html
from typing import NamedTuple

import numpy as np
import polars as pl

from subspan.kg.graph.facts import Flags, Ids, Numbers
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.names import plain
from subspan.kg.members.text.words import UNSPACED, texts_of

# A sign is a word of its own, unless it is mere decoration.
_SIGN = r"[\p{Sc}\p{Sm}\p{So}--[+=|~©®°\ufffd]]"
# The endings tell C from C++ and 65 from 65+, and the point tells 1.10 from 11.0.
_NUMBER = r"\d+(?:\.\d+)*(?:\+\B)?"
_WORD = rf"[{UNSPACED}]|{_SIGN}|{_NUMBER}|[\p{{L}}\p{{M}}--[{UNSPACED}]]+(?:[+#]+\B)?"
# Unicode does not decompose these letters.
_FOLDED = dict(zip("ßæœþłøđðħıς", ["ss", "ae", "oe", "th", *"loddhiσ"], strict=True))
_PREFIX = r"^([\w-]+:)\S"
_HASH = r"(?i)^\{?[0-9a-f]{8}[0-9a-f-]{4,}\}?$"  # or a UUID
_MOST_WORDS = 32
_SERIES = 5  # this many names with one prefix and a number are ids
_LONG_NUMBER = 8  # digits, as a date has with its zeros
_BACKOFF = 4  # how many counts a shorter context is worth


class Spellings(NamedTuple):
    """What the entities are called: by their label, or else by their name."""

    text: pl.Series
    """In lower case and without accents, with one blank between words."""
    bare: pl.Series
    """The same, without a closing part in brackets."""
    is_opaque: Flags
    """Whether it is an id such as Q42, or a number."""
    entities: Ids
    """With `words`, a row for each word of each entity. Sorted."""
    words: Ids
    vocabulary: pl.Series
    prefixes: Ids
    """A number for each name's prefix, such as `dbr:` or `person:`. It is 0 for none."""


def spellings_of(graph: Graph) -> Spellings:
    """Normalize the names of a graph."""
    table = pl.DataFrame({"name": graph.entities.of(np.arange(len(graph.entities)))})
    name = pl.col("name")
    table = table.select(_local(plain(name)))
    prefixes = table["name"].str.extract(_PREFIX).rank("dense").fill_null(0)
    table = table.select(_without_prefix(name), place=pl.int_range(pl.len()))
    table = table.with_columns(is_id=_is_id(name))
    is_id = pl.col("is_id")
    labels = graph.entities.matched(graph.attributes.labels).select("place", label="value")
    for described in (labels, texts_of(graph).select("place", "title")):
        table = table.join(described, on="place", how="left", maintain_order="left")
    # The words that open a text stand in for a label only where the name says nothing.
    title = pl.when(is_id).then(pl.col("title").replace("", None))
    label = pl.coalesce("label", title, name)
    table = table.select(name=label, is_id=is_id & (label == name))
    shown = _unescaped(table["name"])
    text = _normalized(shown)
    has_brackets = shown.str.contains(r"\S[\s_]*\([^()]*\)\W*$")
    bare = text.clone().scatter(
        has_brackets.arg_true(),
        _normalized(shown.filter(has_brackets).str.replace(r"\([^()]*\)\W*$", "")),
    )
    uses = text.to_frame("word").with_row_index("entity")
    uses = uses.with_columns(
        pl.col("word").str.split(" ").list.unique(maintain_order=True)
    ).explode("word")
    uses = uses.filter(pl.col("word") != "")
    vocabulary = uses["word"].unique().sort()
    return Spellings(
        text,
        bare,
        (table["is_id"] | ~text.str.contains(r"\p{L}")).to_numpy(),
        uses["entity"].to_numpy().astype(np.int64),
        uses["word"].rank("dense").to_numpy().astype(np.int64) - 1,
        vocabulary,
        prefixes.to_numpy().astype(np.int32),
    )


def _local(names: pl.Expr) -> pl.Expr:
    """Drop an IRI's namespace, and a literal's language or type."""
    names = names.str.replace(r"^[a-z]+://.*[/#]([^/#]+)/?$", "$1")
    return names.str.replace(r'^"(.*)"(?:@[-\w]+|\^\^\S+)$', "$1")


def _without_prefix(names: pl.Expr) -> pl.Expr:
    """Drop a prefix that many names have, or that only a number follows."""
    prefix = names.str.extract(_PREFIX)
    is_shared = prefix.is_not_null() & (pl.len().over(prefix) >= _SERIES)
    is_dropped = is_shared | names.str.contains(r"^\p{L}[\w-]*:\d+$")
    return pl.when(is_dropped).then(names.str.replace(r"^[\w-]+:", "")).otherwise(names)


def _is_id(names: pl.Expr) -> pl.Expr:
    """Mark the hashes, and the names of a series such as Q1, Q2 and so on."""
    prefix = names.str.extract(r"^([^\s\d]*)\d\S*$")
    # Codes such as 1ABC have no prefix, but one length. So years do not make an id of 3M.
    is_code = (prefix == "") & names.str.contains(r"\p{L}")
    length = pl.when(is_code).then(names.str.len_chars())
    series = pl.struct(prefix=prefix, length=length)
    is_in_series = prefix.is_not_null() & (pl.len().over(series) >= _SERIES)
    return is_in_series | (names.str.contains(_HASH) & names.str.contains(r"\d"))


def _unescaped(names: pl.Series) -> pl.Series:
    rows = names.str.contains(r"&#?\w+;").arg_true()
    return names.clone().scatter(rows, pl.Series(map(html.unescape, names[rows]), dtype=pl.String))


def _normalized(names: pl.Series) -> pl.Series:
    text = names.str.replace_all(r"(\p{Ll})(\p{Lu})", "$1 $2")  # camelCase
    text = _with_signs(text.str.normalize("NFKD")).str.to_lowercase()
    text = text.str.replace_many(_FOLDED)
    text = text.str.replace_all(r"[\u0300-\u036f'\u2019]", "").str.replace_all("&", " and ")
    text = text.str.replace_all(r"(\d)(?:st|nd|rd|th)\b", "$1")
    return text.str.extract_all(_WORD).list.head(_MOST_WORDS).list.join(" ")


def _with_signs(text: pl.Series) -> pl.Series:
    """Write each sign in one way, and tell a minus from a hyphen, as in -5 and AB-."""
    text = text.str.replace_all(r"<(/?\p{L}[^<>]*)>", " $1 ")  # these are brackets
    text = text.str.replace_many({"<=": "≤", ">=": "≥", "->": "→"})
    text = text.str.replace_all(r"(^|[\s(<>=≤≥\p{Sc}])[-\u2013](\p{Sc}?\d)", "${1}\u2212$2")
    return text.str.replace_all(r"\b(\w{1,4})-(\)|$)|\b([A-Z][A-Z\d]*)- ", "${1}${3}\u2212$2")


def spelling_ids(spellings: Spellings) -> Ids:
    """Number the names so that those are equal that differ only in case and separators."""
    text = pl.col("text")
    squeezed = text.str.replace_all(" ", "")
    is_dotted = text.str.contains(r"^\d{2,}(?:\.\d{2,}){2,}$")  # 555.311.3321 is no decimal
    # 1/11/2020 is not 11/1/2020.
    needs_blanks = text.str.contains(r"\b\d\b") & (squeezed.str.len_chars() < _LONG_NUMBER)
    key = pl.when(needs_blanks).then(text).when(is_dotted).then(text.str.replace_all(r"\.", ""))
    ranks = spellings.text.to_frame("text").select(key.otherwise(squeezed).rank("dense"))
    return ranks.to_series().to_numpy().astype(np.int64)


def surprisals(spellings: Spellings) -> Numbers:
    """Return −log of the chance that some other name has each word of the vocabulary.

    A word is likely if other names have it, or if it is spelled like their words. A pair's own two
    uses are not counted.
    """
    counts = np.bincount(spellings.words, minlength=len(spellings.vocabulary))
    repeated = (counts - 3).clip(0) / max(len(spellings.text), 1)
    chances: Numbers = (repeated + np.exp(-letter_surprisals(spellings.vocabulary))).clip(1e-30, 1)
    return -np.log(chances)


def letter_surprisals(words: pl.Series) -> Numbers:
    """Score each word by a model of letter trigrams that is fitted to the other words."""
    lengths = words.str.len_chars().to_numpy().astype(np.int64) + 3
    padded = ("  " + words + " ").str.join("").item()
    codes = np.frombuffer(padded.encode("utf-32-le"), np.uint32)
    alphabet, letters = np.unique(codes, return_inverse=True)
    word = np.repeat(np.arange(len(words)), lengths)
    places = np.flatnonzero(np.arange(len(word)) - (lengths.cumsum() - lengths)[word] >= 2)

    def others(keys: Ids) -> Ids:
        counts: Ids = pl.DataFrame({"key": keys}).select(pl.len().over("key"))[:, 0].to_numpy()
        return (counts.astype(np.int64) - 2).clip(0)

    chances = np.full(len(places), 1 / max(len(alphabet), 27))
    context = np.zeros(len(places), np.int64)
    for back in range(1, 4):
        grams = context * len(alphabet) + letters[places]
        chances = (others(grams) + _BACKOFF * chances) / (others(context) + _BACKOFF)
        context = context * len(alphabet) + letters[places - back]
    return np.bincount(word[places], -np.log(chances), len(words)).astype(float)

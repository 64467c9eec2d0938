"""Turn entities' text into vectors, with a sentence encoder from the model hub or a folder."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from subspan.compiled.matrices import product
from subspan.compiled.rows import Floats
from subspan.kg.graph.facts import Ids, evenly
from subspan.kg.graph.graph import Graph
from subspan.kg.members.text.words import texts_of
from subspan.runtime.errors import InputError
from subspan.runtime.imports import require_extra
from subspan.runtime.progress import OnProgress, Progress

_TEXTS_PER_REPORT = 256
_SAMPLE = 50_000


class Encodings(NamedTuple):
    """A run folder stores these, so that only new text needs the encoder."""

    model: str
    vectors: NDArray[np.float16]
    """For each entity, the encoder's vector less `mean`, times `whitening`, scaled to length 1.

    It is 0 for an entity without text.
    """
    mean: Floats
    whitening: Floats


def require_encoder(graph: Graph, model: str) -> None:
    """Refuse a model that cannot be loaded, or has nothing to read."""
    if not texts_of(graph).height:
        raise InputError(
            "`text_model` has no text to read. Give the entities' `text`, `labels` or `nodes`."
        )
    load_encoder(model)


def encode(graph: Graph, model: str, on_progress: OnProgress | None = None) -> Encodings:
    """Return a vector for each entity."""
    texts = texts_of(graph)
    raw = _raw_vectors(texts["text"], model, on_progress)
    sample = raw[evenly(np.arange(len(raw)), _SAMPLE)].astype(np.float64)
    mean = sample.sum(0) / (len(sample) + 1)
    # A few directions hold most of the variance, and say least about any one entity. Fewer texts
    # show them less surely, and so are whitened less.
    variances, axes = np.linalg.eigh((sample - mean).T @ (sample - mean))
    floor = variances.mean() * (0.05 + 5 * len(mean) / len(sample))
    whitening = axes * (variances + floor) ** -0.4
    vectors = np.zeros((len(graph.entities), len(mean)), np.float16)
    encodings = Encodings(model, vectors, mean.astype(np.float32), whitening.astype(np.float32))
    _store(encodings, texts["place"].to_numpy(), raw)
    return encodings


def encode_again(
    graph: Graph, earlier: Graph, encodings: Encodings, on_progress: OnProgress | None = None
) -> Encodings:
    """Return the vectors of another graph. Only text that the `earlier` one lacks is encoded."""
    known = texts_of(earlier).select("text", row="place").unique("text", keep="first")
    texts = texts_of(graph).join(known, on="text", how="left", maintain_order="left")
    vectors = np.zeros((len(graph.entities), len(encodings.mean)), np.float16)
    old = texts.drop_nulls("row")
    vectors[old["place"].to_numpy()] = encodings.vectors[old["row"].to_numpy()]
    encodings = encodings._replace(vectors=vectors)
    new = texts.filter(pl.col("row").is_null())
    if new.height:
        raw = _raw_vectors(new["text"], encodings.model, on_progress)
        _store(encodings, new["place"].to_numpy(), raw)
    return encodings


def _raw_vectors(
    texts: pl.Series, model: str, on_progress: OnProgress | None
) -> NDArray[np.float16]:
    encoder = load_encoder(model)
    # Texts of one length are encoded together, since each is padded to the longest.
    order = np.argsort(texts.str.len_chars().to_numpy(), kind="stable")
    blocks = []
    for start in range(0, len(order), _TEXTS_PER_REPORT):
        some = texts.gather(order[start : start + _TEXTS_PER_REPORT]).to_list()
        found = encoder.encode(
            some, batch_size=64, normalize_embeddings=True, show_progress_bar=False
        )
        blocks.append(found.astype(np.float16))
        if on_progress:
            on_progress(Progress("Encoding the text", start + len(some), len(order)))
    return np.concatenate(blocks)[np.argsort(order)]


def _store(encodings: Encodings, places: Ids, raw: NDArray[np.float16]) -> None:
    for start in range(0, len(raw), _SAMPLE):
        some = slice(start, start + _SAMPLE)
        white = product(raw[some] - encodings.mean, encodings.whitening)
        encodings.vectors[places[some]] = white / np.linalg.norm(white, axis=1, keepdims=True)


@cache
def load_encoder(model: str) -> Any:
    """Return a sentence-transformers model. It runs no code that comes with the model."""
    require_extra("sentence_transformers", "text", f"Reading text with {model}")
    from sentence_transformers import SentenceTransformer
    from transformers.utils import logging as their_logging

    their_logging.disable_progress_bar()
    try:
        return SentenceTransformer(model, device="cpu", trust_remote_code=False)
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise InputError(
            f"Cannot load the text model {model!r}: {cause} Give a folder, or a name on the model "
            "hub such as sentence-transformers/all-MiniLM-L6-v2."
        ) from None

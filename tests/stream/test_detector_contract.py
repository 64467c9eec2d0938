"""What every detector must do."""

import copy

import numpy as np
import polars as pl
import pytest

from subspan.runs.settings import merge
from subspan.stream.choose import new_scorer
from subspan.stream.layout import Choices, Layout
from subspan.stream.read import read_events
from subspan.stream.settings import StreamRunSettings, defaults

BATCH, COUNT = 64, 1280
ODD = COUNT - 10
# Each detector's settings, and the word that should name what is odd about one event.
DETECTORS = {
    "neighbours": ({"detectors": ["neighbours"]}, "size"),
    "gaussian": ({"detectors": ["gaussian"]}, None),
    "values": ({"detectors": ["values"]}, None),
    "forest": ({"detectors": ["forest"]}, None),
    "extremes": ({"detectors": ["extremes"]}, "size"),
    "counts": ({"detectors": ["counts"]}, "host"),
    "counts by user": ({"detectors": ["counts"], "by": "user"}, "host: first time for this user"),
    "habits": ({"detectors": ["habits"], "by": "user"}, "times this user's usual"),
    "autoencoder": ({"detectors": ["network"]}, "host"),
    "templates": ({"detectors": ["templates"], "text": True}, "intruder"),
    "language model": ({"detectors": ["network"], "text": True, "vocabulary": 64}, "intruder"),
    "all for a table": ({"detectors": ["neighbours", "forest", "counts", "network"]}, "host"),
}
pytestmark = pytest.mark.parametrize(("task", "word"), DETECTORS.values(), ids=DETECTORS)


def make(task):
    """Return a new scorer, a block of events of which one is odd, and their rows."""
    random = np.random.default_rng(0)
    users = random.choice(["ann", "bo", "cy"], COUNT)
    table = pl.DataFrame({"size": random.normal(50, 5, COUNT).round(), "user": users, "host": np.char.add(users, "s")})
    table[ODD, "size"], table[ODD, "host"] = 90.0, "intruder"
    table[5, "size"] = None
    if is_text := task.get("text", False):
        table = table.select(pl.format("the user {} has logged in at {}", "user", "host"))
    settings = StreamRunSettings.parse(merge(defaults(is_text), {"task": task}))
    layout = Layout(read_events(table, is_text, set(), None, None), Choices(), settings.task)
    (block,) = layout.events.blocks
    scorer = new_scorer(layout.choose(block), layout.events, settings)
    return scorer, block, scorer.encoder(block)[0]


def learn(detector, rows):
    for batch in np.split(rows, len(rows) // BATCH):
        detector.learn(batch, detector.score(batch))


def assert_same(verdict, other, rows=slice(None)):
    for found, expected in zip(verdict[:3], other[:3], strict=True):
        np.testing.assert_array_equal(*(None if each is None else each[rows] for each in (found, expected)))


def test_the_odd_event_scores_highest_and_is_put_into_words(task, word):
    scorer, block, rows = make(task)
    learn(scorer.detector, rows[:-BATCH])
    verdict = scorer.detector.score(rows[-BATCH:])
    row = ODD - (COUNT - BATCH)
    assert verdict.scores.argmax() == row
    assert verdict.blame.shape == (BATCH, scorer.detector.parts)
    if word:
        parts = np.argsort(-verdict.blame[row])[:2].tolist()
        notes = np.zeros(len(parts) + 1) if verdict.notes is None else verdict.notes[row, [*parts, 0]]
        parts = pl.Series([*parts, None])
        *names, nothing = scorer.detector.name(block[[ODD] * len(parts)], parts, notes)
        assert (any(word in name for name in names), nothing) == (True, None)


@pytest.mark.parametrize("learned", [0, 5 * BATCH])
def test_scoring_changes_nothing_and_looks_at_no_later_row(task, word, learned):
    scorer, _, rows = make(task)
    detector = scorer.detector
    if learned:
        learn(detector, rows[:learned])
    before = copy.deepcopy(detector.state_dict())
    batch = rows[-BATCH:]
    whole = detector.score(batch)
    assert np.isfinite(whole.scores).all()
    assert whole.scores.min() >= 0
    for count in (1, 40):
        padded = np.where(np.arange(BATCH)[:, None] < count, batch, np.nan)
        assert_same(detector.score(padded), whole, slice(count))
    np.testing.assert_equal(detector.state_dict(), before)


def test_a_saved_state_goes_on_to_the_bit(task, word):
    (scorer, _, rows), (twin, _, _) = make(task), make(task)
    learn(scorer.detector, rows[: 18 * BATCH])
    twin.detector.load_state_dict(copy.deepcopy(scorer.detector.state_dict()))
    twin.network.load_state_dict(scorer.network.state_dict())
    for each in (scorer, twin):
        learn(each.detector, rows[18 * BATCH : -BATCH])
    assert_same(twin.detector.score(rows[-BATCH:]), scorer.detector.score(rows[-BATCH:]))


def test_once_frozen_it_gives_a_repeated_event_one_score(task, word):
    scorer, _, rows = make(task)
    learn(scorer.detector, rows[:-BATCH])
    scorer.detector.freeze()
    scores = scorer.detector.score(rows[[ODD] * BATCH]).scores
    np.testing.assert_allclose(scores, scores[0], rtol=1e-5)

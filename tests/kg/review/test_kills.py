"""Kill a server while it records decisions. SUBSPAN_KILLS sets how often."""

import itertools
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest
from servers import served

from subspan import kg
from subspan.kg.io.decisions import Decisions

pytestmark = pytest.mark.slow
KILLS = int(os.environ.get("SUBSPAN_KILLS", "3"))
PARTS = ("head", "relation", "tail")


class Poster:
    """A client with facts of its own, which it decides and undoes as one, again and again."""

    def __init__(self, name, facts):
        self.name = name
        self.facts = facts
        self.acknowledged = 0
        self.version = None

    def rows(self, number):
        """Return the decisions of the transaction with that number. Every third is an undo."""
        kinds = ["undo"] if number % 3 == 0 else ["accept", "reject"]
        return [(*fact, kind, f"{self.name} {number}") for fact, kind in zip(self.facts, itertools.cycle(kinds))]

    def post(self, address, has_begun):
        with httpx.Client(base_url=address, timeout=120, trust_env=False) as client, suppress(httpx.TransportError):
            while True:
                shared = {"expected": self.version, "group": self.name if len(self.facts) > 1 else None}
                rows = self.rows(self.acknowledged + 1)
                body = [dict(zip((*PARTS, "decision", "reviewer"), row, strict=True), **shared) for row in rows]
                reply = client.post("/decisions", json={"decisions": body}).raise_for_status()
                self.version = reply.json()["decisions"][0]["version"]
                self.acknowledged += 1
                has_begun.set()

    def check(self, store):
        """The whole of the last acknowledged transaction must stand, or the whole of the next."""
        standing = store.on(self.facts)
        found = {(*fact, row["decision"], row["reviewer"]) for fact, row in standing.items()}
        last, following = ({row for row in self.rows(self.acknowledged + i) if row[3] != "undo"} for i in (0, 1))
        assert found in (last, following)
        self.acknowledged += found == following
        self.version = standing.get(self.facts[0], {}).get("time")


def test_a_kill_loses_no_acknowledged_transaction_and_leaves_no_half_of_one(run, record_property):
    facts = ((f"a{i}", "knows", f"b{j}") for i in range(60) for j in range(60))
    sizes = {"single": 1, "replacement": 2, "group": 40, "largest": 1000}
    posters = [Poster(name, list(itertools.islice(facts, size))) for name, size in sizes.items()]
    draw = random.Random(0)
    interrupted = 0
    for _ in range(KILLS):
        has_begun = threading.Event()
        with ThreadPoolExecutor(len(posters)) as pool, served(run) as client:
            posting = [pool.submit(poster.post, client.base_url, has_begun) for poster in posters]
            assert has_begun.wait(120)
            time.sleep(draw.uniform(0, 0.5))
        for each in posting:
            each.result()
        interrupted += (run / "decisions.sqlite-journal").exists()
        for poster in posters:
            poster.check(Decisions(run / "decisions.sqlite"))
    record_property("kills within a write", interrupted)
    record_property("acknowledged", {poster.name: poster.acknowledged for poster in posters})
    assert kg.decide(run).height == sum(len(poster.facts) for poster in posters if poster.version)

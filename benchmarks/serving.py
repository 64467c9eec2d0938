"""What a served run costs, and whether it stays right under load.

python benchmarks/serving.py FB15K237 --runs runs/serving
"""

import argparse
import itertools
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil
from against import RELEASE, Side, unpack
from measuring import print_machine, print_row, subspan

from subspan import kg

PARTS = ("head", "relation", "tail")


@contextmanager
def served(run):
    """Yield a server's process and its address."""
    command = [sys.executable, "-m", "subspan", "kg", "serve", run, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process, next(found[0] for line in process.stderr if (found := re.search(r"http://\S+", line)))
        finally:
            process.kill()


def connect(address):
    """Return a client that keeps its connection."""
    return httpx.Client(base_url=address, timeout=600, trust_env=False)


def seconds_of(client, path, parameters):
    """Time one request."""
    start = time.perf_counter()
    client.get(path, params=parameters).raise_for_status()
    return time.perf_counter() - start


def released_seconds(graph, query):
    """Return the median time of the release's `kg predict`, on its own default model."""
    release = unpack(RELEASE)
    with tempfile.TemporaryDirectory() as scratch:
        training = ["kg", "train", graph, "--out", "{run}", "--epochs", 1]
        side = Side(release / "src", release / "kernels", Path(scratch, "released"), training)
        command = ["kg", "predict", "{run}", *(word for part, name in query.items() for word in (f"--{part}", name))]
        return statistics.median([side.run(command)["wall_seconds"] for _ in range(4)][1:])


def speed_and_load(graph, run, seconds):
    """Time single requests, and then check every answer to eight clients."""
    trained = kg.load(run)
    facts = trained.graph.named(trained.graph.test).sample(400, seed=0, shuffle=True).to_dicts()
    queries = [{part: fact[part] for part in PARTS[i % 2 : 2 + i % 2]} for i, fact in enumerate(facts)]
    expected = [kg.predict(trained, **query).to_dicts() for query in queries]
    release = released_seconds(graph, queries[0])
    for stored in run.glob("lists/*"):
        stored.unlink()
    with served(run) as (process, address), connect(address) as client:
        median = statistics.median(seconds_of(client, "/predict", query) for query in queries)
        first = seconds_of(client, "/suggest", {})
        pages = statistics.median(seconds_of(client, "/suggest", {"offset": 100 * page}) for page in range(10))
        print_row("The release's predict, s", "/predict, ms", "Share", "First /suggest, s", "A page, ms", header=True)
        print_row(release, 1000 * median, f"1/{release / median:.0f}", first, 1000 * pages)
        page = client.get("/suggest").json()

        def ask(seed, seconds):
            draw = random.Random(seed)
            outcomes = []
            end = time.perf_counter() + seconds
            with connect(address) as own:
                while time.perf_counter() < end:
                    number = draw.randrange(len(queries) + 20)
                    is_query = number < len(queries)
                    reply = own.get("/predict", params=queries[number]) if is_query else own.get("/suggest")
                    is_right = reply.json() == (expected[number] if is_query else page)
                    outcomes.append("error" if reply.is_error else "right" if is_right else "wrong")
            return outcomes

        def load(seconds):
            with ThreadPoolExecutor(8) as pool:
                outcomes = list(itertools.chain(*pool.map(ask, range(8), [seconds] * 8)))
            return outcomes, psutil.Process(process.pid).memory_info().rss // 10**6

        _, before = load(10)  # each thread makes its scratch memory
        outcomes, after = load(seconds)
    print()
    print_row("Requests of eight clients", "Errors", "Wrong", "MB before", "MB after", header=True)
    print_row(len(outcomes), outcomes.count("error"), outcomes.count("wrong"), before, after)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("graph", type=Path)
    parser.add_argument("--runs", type=Path, required=True, help="A folder in which the models are kept.")
    parser.add_argument("--seconds", type=float, default=60)
    options = parser.parse_args()
    print_machine()
    run = options.runs / options.graph.name
    subspan("kg", "train", options.graph, "--model", "blend", "--out", run)
    speed_and_load(options.graph, run, options.seconds)

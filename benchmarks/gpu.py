"""A graph on the CPU, and on a GPU in torch and in Triton: the time of an epoch and of ranking, and the MRR."""

import argparse
import tempfile
import time

import torch
from measuring import print_machine, print_row

from subspan import kg
from subspan.kg.ranking.ranks import filtered_ranks

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data")
parser.add_argument("--models", nargs="+", default=["transe", "rotate", "distmult", "complex"])
parser.add_argument("--preset", default="fast")
parser.add_argument("--epochs", type=int, help="by default the preset's")
parser.add_argument("--device", default="cuda")
arguments = parser.parse_args()

PATHS = {
    "CPU kernels": ("cpu", {}),
    "torch": (arguments.device, {"kernels": False}),
    "Triton": (arguments.device, {"kernels": False, "triton": True}),
}


def ranking_seconds(run):
    """Return the best of three times to rank the test facts from both ends. The first also warms up."""
    facts = run.graph.test.with_inverses()
    times = []
    for _ in range(3):
        start = time.perf_counter()
        filtered_ranks(run.predictor, facts)
        times.append(time.perf_counter() - start)
    return min(times)


print_machine()
if arguments.device != "cpu":
    if not torch.cuda.is_available():
        parser.error("torch finds no CUDA device")
    print(f"{torch.cuda.get_device_name(arguments.device)}\n")
print("A warning about task.triton means that the Triton row after it shows the torch definitions.\n")
print_row("Model", "Path", "An epoch, s", "Ranking, s", "MRR", header=True)
for model in arguments.models:
    for path, (device, task) in PATHS.items():
        with tempfile.TemporaryDirectory() as folder:
            settings = {"task": {"model": model, "preset": arguments.preset, **task}}
            result = kg.train(arguments.data, folder, settings=settings, epochs=arguments.epochs, device=device)
            ranking = ranking_seconds(kg.load(folder, device))
        print_row(model, path, result.train_seconds / result.epochs, ranking, f"{result.test['mrr']:.4f}")

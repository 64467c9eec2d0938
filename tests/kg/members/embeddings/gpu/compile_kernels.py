"""Compile the kernels for real GPUs, as the product would launch them, and run none. Needs no GPU.

Triton either interprets or compiles for a whole process, so the test runs this as a script.
"""

import json
import sys
from types import SimpleNamespace

import torch
import triton
from graphs import random_graph
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from subspan.kg.members.embeddings.gpu.gradients import TritonGradients
from subspan.kg.members.embeddings.gpu.predictor import TritonPredictor
from subspan.kg.members.embeddings.gpu.update import update_rows
from subspan.kg.members.embeddings.model import new_model
from subspan.kg.members.embeddings.sampling import Batch
from subspan.kg.members.embeddings.settings import GraphSettings
from subspan.kg.ranking.kernels import RankCounts

DISTANCE = {"loss": "self_adversarial", "filter_negatives": True}
# Each architecture gets every kernel, and between them they get every branch.
CASES = [
    (90, "row_adagrad", {"model": "transe", "dim": 256, **DISTANCE}),
    (90, "adagrad", {"model": "complex", "dim": 128, "self_negative": True}),
    (80, "sgd", {"model": "transe", "dim": 100, "norm": 2, "loss": "margin"}),
    (80, "row_adagrad", {"model": "rotate", "dim": 128, **DISTANCE}),
    (80, "adagrad", {"model": "distmult", "dim": 256, "negatives": "all"}),
]


def compile_cases(cases):
    """Return each kernel that was compiled, with its architecture."""
    compiled = []
    launch = JITFunction.run

    def compile_only(kernel, *arguments, **options):
        compiled.append((architecture, launch(kernel, *arguments, **options | {"warmup": True})))

    JITFunction.run = compile_only
    graph = random_graph()
    for architecture, rule, task in cases:
        driver = SimpleNamespace(
            get_current_device=lambda number=architecture: number,  # Triton keeps a cache for each
            get_current_stream=lambda _: 0,
            get_current_target=lambda number=architecture: GPUTarget("cuda", number, 32),
        )
        triton.runtime.driver.set_active(driver)
        model = new_model(GraphSettings.parse(task), graph)
        ids = torch.zeros(8, 256, 3, dtype=torch.int64)
        batch = Batch(ids, ids[:, 0, 0], ids[:, :, 0], ids[:, :0, 0], 0)
        _, gradients = TritonGradients(model, graph)(batch)
        update_rows(rule, model.entities, model.entities, gradients["entities"], 0.1, 1e-10)
        TritonPredictor(model, graph).rank(graph.test, RankCounts.blank(len(graph.test)))
    return compiled


if __name__ == "__main__":
    rows = [
        {"name": k.name, "architecture": number, "shared": k.metadata.shared, "ptx": k.asm["ptx"]}
        for number, k in compile_cases(CASES)
        if k.asm["cubin"]
    ]
    json.dump(rows, sys.stdout)

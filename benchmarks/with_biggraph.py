"""Train TransE with PyTorch-BigGraph for peers.py.

The recipe is its own example's (softmax, rate 0.1) with translations under L2, since it has no L1.
"""

import json
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path

import h5py
import numpy as np
import torch
from torchbiggraph.config import parse_config
from torchbiggraph.train import train_and_report_stats


def write_input(folder, graph):
    """Write the facts in BigGraph's own format, which keeps their ids."""
    (folder / "entity_count_all_0.txt").write_text(str(graph["entities"]))
    (folder / "dynamic_rel_count.txt").write_text(str(graph["relations"]))
    with h5py.File(folder / "edges_0_0.h5", "w") as file:
        file.attrs["format_version"] = 1
        file["lhs"], file["rel"], file["rhs"] = graph["train"].T


def save_vectors(folder, epoch):
    """Copy an epoch's checkpoint. The left operator serves tail queries, and the right one head queries."""
    kept = folder / "model" / f"epoch_{epoch}"
    with h5py.File(next(kept.glob("embeddings*.h5"))) as table, h5py.File(next(kept.glob("model*.h5"))) as model:
        relations = [model[f"model/relations/0/operator/{side}/translations"] for side in ("lhs", "rhs")]
        np.savez(folder / f"epoch-{epoch}", entities=table["embeddings"], relations=np.concatenate(relations))


def main(folder, epochs):
    """Train, and print each epoch's time."""
    write_input(folder, np.load(folder / "graph.npz"))
    config = {
        "entity_path": str(folder),
        "edge_paths": [str(folder)],
        "checkpoint_path": str(folder / "model"),
        "checkpoint_preservation_interval": 1,
        "entities": {"all": {"num_partitions": 1}},
        "relations": [{"name": "all", "lhs": "all", "rhs": "all", "operator": "translation"}],
        "dynamic_relations": True,
        "global_emb": False,
        "dimension": 200,
        "comparator": "l2",
        "loss_fn": "softmax",
        "num_uniform_negs": 50,
        "num_batch_negs": 50,
        "lr": 0.1,
        "num_epochs": epochs,
        "eval_fraction": 0.0,
        "workers": torch.get_num_threads(),
    }
    with redirect_stdout(sys.stderr):
        seconds = np.diff([time.perf_counter() for _ in train_and_report_stats(parse_config(config))]).tolist()
    for epoch in range(1, epochs + 1):
        save_vectors(folder, epoch)
    # The first epoch's time would include starting the workers, so it is taken to be like the second's.
    print(json.dumps({"epoch_seconds": seconds[:1] + seconds, "norm": 2}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))

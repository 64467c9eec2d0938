"""Train models on graphs with a preset, and print each test score beside its time and recipe."""

import argparse
from pathlib import Path

from measuring import print_machine, print_row, train

from subspan.kg.members.embeddings.specs import SPECS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("graphs", nargs="+", type=Path)
parser.add_argument("--models", nargs="+", default=list(SPECS))
parser.add_argument("--preset", default="fast")
parser.add_argument("--seeds", nargs="+", type=int, default=[0])
parser.add_argument("--device", default="cpu")
arguments = parser.parse_args()

print_machine()
columns = "Graph", "Model", "Seed", "MRR", "Hits@10", "Training s", "Command s", "Width", "Negatives", "Epochs", "Rate"
print_row(*columns, "Loss", header=True)
for graph in arguments.graphs:
    for model in arguments.models:
        for seed in arguments.seeds:
            flags = "--model", model, "--preset", arguments.preset, "--seed", seed, "--device", arguments.device
            result = train(graph, *flags)
            task, test = result["settings"]["task"], result["test"]
            is_bilinear = SPECS[model].is_bilinear
            loss = f"N3 {task['n3']}" if is_bilinear else f"γ {task['margin']}, sharpness {task['sharpness']}"
            figures = test["mrr"], test["hits@10"], result["train_seconds"], result["wall_seconds"]
            recipe = task["dim"], task["negatives"], result["epochs"], str(result["settings"]["optimizer"]["lr"]), loss
            print_row(graph.name, model, seed, *figures, *recipe)

"""Train the two image examples as they stand, and print their test accuracy and time."""

import argparse
import tempfile
from pathlib import Path

from measuring import print_machine, print_row, subspan

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--fashion-mnist", type=Path)
parser.add_argument("--cifar10", type=Path)
arguments = parser.parse_args()

print_machine()
print_row("Example", "Test accuracy", "Training s", "Command s", header=True)
for name, data in (("fashion-mnist.toml", arguments.fashion_mnist), ("cifar10.toml", arguments.cifar10)):
    if data:
        with tempfile.TemporaryDirectory() as folder:
            result = subspan("train", EXAMPLES / name, "--out", folder, "--set", f"task.data={data.resolve()}")
        print_row(name, result["test"]["accuracy"], result["train_seconds"], result["wall_seconds"])

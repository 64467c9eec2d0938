"""Train on a graph's training and validation facts as one file, and look for the test facts.

python benchmarks/complete.py codex-s
"""

import sys
from pathlib import Path

import polars as pl
from measuring import print_machine, print_row

from subspan import kg

FACT = ["head", "relation", "tail"]
splits = {
    split: pl.read_csv(Path(sys.argv[1], f"{split}.txt"), separator="\t", has_header=False, new_columns=FACT)
    for split in ("train", "valid", "test")
}
facts = pl.concat([splits["train"], splits["valid"]])
hidden = set(splits["test"].rows())
print_machine()
print_row("Model", "Top", "Mean probability", "Share that are test facts", header=True)
for model in ("blend", "transe"):
    table = kg.fit(facts, model=model).suggest(top=1000)
    table = table.with_columns(found=pl.Series([fact in hidden for fact in table.select(FACT).rows()]))
    for top in (100, 1000):
        print_row(model, f"{top:,}", *(f"{table[column][:top].mean():.3f}" for column in ("probability", "found")))

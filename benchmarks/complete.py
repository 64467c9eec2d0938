"""Give `kg complete` a graph's training and validation facts as one file, and look for the test facts.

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
table = kg.complete(pl.concat([splits["train"], splits["valid"]]), top=1000)
hidden = set(splits["test"].rows())
table = table.with_columns(found=pl.Series([fact in hidden for fact in table.select(FACT).rows()]))
print_machine()
print_row("Top", "Mean probability", "Share that are test facts", header=True)
for top in (100, 1000):
    print_row(f"{top:,}", *(f"{table[column][:top].mean():.3f}" for column in ("probability", "found")))

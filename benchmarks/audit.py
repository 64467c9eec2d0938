"""Plant mistakes in CoDEx-S, and count how many the audit finds and corrects.

python benchmarks/audit.py codex-s --runs runs/audits --model blend
"""

import argparse
import random
import time
from pathlib import Path

from measuring import print_machine, print_row
from sklearn.metrics import roc_auc_score

from subspan import kg

SPLITS = ("train", "valid", "test")


def rows_of(path):
    """Read a file of tab-separated triples."""
    return [tuple(line.split("\t")) for line in path.read_text().splitlines()]


def replace_ends(splits, seed):
    """Give 2% of the facts another end, drawn evenly from those seen there. Return what each was."""
    draw = random.Random(seed)
    facts = {fact for rows in splits.values() for fact in rows}
    seen = {}
    for fact in sorted(facts):
        for end in (0, 2):
            seen.setdefault((fact[1], end), {})[fact[end]] = None
    originals = {}
    places = [(rows, row) for rows in splits.values() for row in range(len(rows))]
    for rows, row in draw.sample(places, len(places) // 50):
        for _ in range(100):
            end = draw.choice((0, 2))
            wrong = list(rows[row])
            wrong[end] = draw.choice(list(seen[wrong[1], end]))
            if tuple(wrong) not in facts and tuple(wrong) not in originals:
                originals[tuple(wrong)] = rows[row]
                rows[row] = tuple(wrong)
                break
    return originals


def replaced(options):
    """Print how the audit does on replaced ends."""
    splits = {split: rows_of(options.codex / f"{split}.txt") for split in SPLITS}
    originals = replace_ends(splits, options.seed)
    kg.train(splits, run := options.runs / f"replaced-{options.model}-{options.seed}", model=options.model)
    start = time.perf_counter()
    found = kg.audit(run, top=300)
    offers = found.drop_nulls("replacement_head")
    meant = offers.select("replacement_head", "relation", "replacement_tail").rows()
    right = sum(originals.get(fact) == other for fact, other in zip(offers[:, :3].rows(), meant, strict=True))
    planted = [fact in originals for fact in found[:, :3].rows()]
    names = "Planted in the top 100", "Top 300", "Stated", "Replacements", "Right", "Their mean probability", "Seconds"
    print_row("Model", *names, header=True)
    counts = sum(planted[:100]), sum(planted), round((1 - found["probability"]).sum()), offers.height, right
    print_row(options.model, *counts, offers["replacement_probability"].mean(), time.perf_counter() - start)


def verified(options):
    """Plant 500 of the negatives that CoDEx's authors verified among the training facts, and look for them."""
    planted = set(random.Random(options.seed).sample(rows_of(options.codex / "test_negatives.txt"), 500))
    splits = {split: rows_of(options.codex / f"{split}.txt") for split in SPLITS}
    splits["train"] += sorted(planted)
    kg.train(splits, run := options.runs / f"verified-{options.model}-{options.seed}", model=options.model)
    print_row("Model", "Negatives", "AUC", "Planted in the top 100", header=True)
    for label, negatives in (("none", None), ("validation", options.codex / "valid_negatives.txt")):
        found = kg.audit(run, top=0, negatives=negatives)
        is_planted = [row in planted for row in found[:, :3].iter_rows()]
        print_row(options.model, label, float(roc_auc_score(is_planted, -found["probability"])), sum(is_planted[:100]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("codex", type=Path)
    parser.add_argument("--runs", type=Path, required=True, help="A folder in which the models are kept.")
    parser.add_argument("--model", default="blend")
    parser.add_argument("--seed", type=int, default=0, help="Decides which mistakes are planted.")
    chosen = parser.parse_args()
    print_machine()
    for measure in (replaced, verified):
        measure(chosen)
        print()

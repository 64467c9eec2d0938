"""What attributes add to a blend, what they cost, and how rules carry over to entities never seen.

python benchmarks/entities.py text WN18RR entity2text.txt.gz --text-model sentence-transformers/all-MiniLM-L6-v2
python benchmarks/entities.py kinds LitWD1K --seeds 3
python benchmarks/entities.py inductive grail/fb237_v1 grail/WN18RR_v1 grail/nell_v1
python benchmarks/entities.py scale --entities 1000000
"""

import argparse
import shutil
import statistics
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from measuring import print_machine, print_row, subspan, train


def text(options):
    """Train one blend with text."""
    flags = ["--model", "blend", "--preset", options.preset, "--text", options.text]
    result = train(options.graph, *flags, *(["--text-model", options.text_model] if options.text_model else []))
    print_row("Preset", "Encoder", "MRR", "Hits@1", "Hits@10", "Seconds", "Peak GB", header=True)
    scores = (result["test"][key] for key in ("mrr", "hits@1", "hits@10"))
    print_row(options.preset, options.text_model or "", *scores, result["wall_seconds"], result["peak_gb"])


def kinds(options):
    """Train on LitWD1K with each kind of attribute, and with each given to the wrong entities."""
    names = {"labels": "entity_labels_en", "types": "entity_types", "numbers": "numeric_literals"}
    files = {kind: options.graph / f"{name}.txt.gz" for kind, name in names.items()}
    facts = read_tsv(options.graph / "train.txt")
    entities = pl.concat([facts[:, 0], facts[:, 2]]).unique().sort()
    with tempfile.TemporaryDirectory() as scratch:
        cases = {"none": []} | {kind: [f"--{kind}", file] for kind, file in files.items()}
        cases["all three"] = [flag for kind in files for flag in cases[kind]]
        for kind, flag in (("labels", "text"), ("numbers", "numbers")):
            rows = read_tsv(files[kind])
            ids = rows[:, 0].replace(entities, entities.shuffle(0))
            rows.with_columns(ids).write_csv(
                Path(scratch, kind), separator="\t", include_header=False, quote_style="never"
            )
            cases[f"shuffled {flag}"] = [f"--{flag}", Path(scratch, kind)]
        print_row("Attributes", "Mean MRR", "Each seed", header=True)
        for name, flags in cases.items():
            runs = [train(options.graph, "--model", "blend", "--seed", seed, *flags) for seed in range(options.seeds)]
            scores = [run["test"]["mrr"] for run in runs]
            print_row(name, f"{statistics.mean(scores):.4f}", ", ".join(f"{mrr:.4f}" for mrr in scores))


def read_tsv(path):
    """Read a file without a header or quoting, as text."""
    return pl.read_csv(path, separator="\t", has_header=False, quote_char=None, infer_schema=False)


def inductive(options):
    """Train on each of GraIL's graphs, and test on the one beside it whose name ends in `_ind`."""
    print_row("Graph", "MRR, valid and test", "Hits@10", "MRR, test alone", "Seconds to train", header=True)
    for graph in options.graphs:
        other = graph.with_name(f"{graph.name}_ind")
        with tempfile.TemporaryDirectory() as scratch:
            run, joined = Path(scratch, "run"), Path(scratch, "joined")
            joined.mkdir()
            shutil.copy(other / "train.txt", joined)
            (joined / "test.txt").write_text((other / "valid.txt").read_text() + (other / "test.txt").read_text())
            result = subspan("kg", "train", graph, "--model", "rules", "--preset", options.preset, "--out", run)
            both, alone = (
                subspan("kg", "evaluate", run, "--graph", data)["ranking"]["filtered"]["both"]
                for data in (joined, other)
            )
        scores = (f"{score:.4f}" for score in (both["mrr"], both["hits@10"], alone["mrr"]))
        print_row(graph.name, *scores, result["wall_seconds"])


def scale(options):
    """Time a blend on a made-up graph, with a line of text for each entity and without."""
    print_row(
        "Entities",
        "Facts",
        "CPU seconds",
        "With text",
        "Times",
        "Peak GB",
        "With text",
        "MRR",
        "With text",
        header=True,
    )
    for count in options.entities:
        with tempfile.TemporaryDirectory() as scratch:
            facts, lines = make_up(count, Path(scratch))
            plain = train(facts, "--model", "blend")
            described = train(facts, "--model", "blend", "--text", lines)
        seconds = plain["cpu_seconds"], described["cpu_seconds"]
        peaks = plain["peak_gb"], described["peak_gb"]
        scores = plain["test"]["mrr"], described["test"]["mrr"]
        print_row(count, 3 * count, *seconds, seconds[1] / seconds[0], *peaks, *scores)


def make_up(count, folder, tested=1000):
    """Write a graph whose facts mostly stay within groups of 20, and twelve words for each entity.

    Two of the words are its group's. The others follow Zipf's law, as in a real language.
    """
    random = np.random.default_rng(0)
    heads = np.repeat(np.arange(count), 3)
    near = heads // 20 * 20 + random.integers(20, size=len(heads))
    tails = np.where(random.random(len(heads)) < 0.8, near, random.integers(count, size=len(heads)))
    facts = pl.DataFrame({"head": heads, "relation": random.integers(8, size=len(heads)), "tail": tails})
    facts = facts.unique(maintain_order=True).sample(fraction=1, shuffle=True, seed=0)
    (folder / "graph").mkdir()
    for split, rows in {
        "test": facts[:tested],
        "valid": facts[tested : 6 * tested],
        "train": facts[6 * tested :],
    }.items():
        rows.write_csv(folder / "graph" / f"{split}.csv")
    letters = random.choice(list("abcdefghijklmnopqrstuvwxyz"), (200_000, 9))
    vocabulary = pl.Series(["".join(word[: 4 + i % 6]) for i, word in enumerate(letters)])
    common = np.exp(random.random((count, 10)) * np.log(len(vocabulary))).astype(np.int64) - 1
    own = random.integers(len(vocabulary), size=(count // 20 + 1, 2))[np.arange(count) // 20]
    words = [vocabulary.gather(column) for column in np.hstack([own, common]).T]
    lines = pl.select(id=pl.int_range(count), text=pl.concat_str(map(pl.lit, words), separator=" "))
    lines.write_csv(folder / "text.csv")
    return folder / "graph", folder / "text.csv"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    parsers = {work: commands.add_parser(work.__name__, help=work.__doc__) for work in (text, kinds, inductive, scale)}
    for work, command in parsers.items():
        command.set_defaults(work=work)
    for work in (text, kinds):
        parsers[work].add_argument("graph", type=Path)
    for work in (text, inductive):
        parsers[work].add_argument("--preset", default="fast")
    parsers[text].add_argument("text", type=Path)
    parsers[text].add_argument("--text-model")
    parsers[kinds].add_argument("--seeds", type=int, default=1)
    parsers[inductive].add_argument("graphs", type=Path, nargs="+")
    parsers[scale].add_argument("--entities", type=int, nargs="+", default=[100_000, 1_000_000])
    chosen = parser.parse_args()
    print_machine()
    chosen.work(chosen)

"""Feed the parsers damaged input. Each must return or raise an InputError, within a time and a memory cap.

    python tests/fuzzing.py [--seconds 600] [PARSER ...]

A case is made from its number alone, so a fault is repeated by `attempt(parser, number, folder)`.
"""

import argparse
import gzip
import io
import itertools
import logging
import random
import shutil
import signal
import struct
import tarfile
import tempfile
import time
import traceback
import zipfile
from pathlib import Path

import subspan
from subspan import InputError
from subspan.engine.settings import RunSettings
from subspan.kg.io.ontology import read_ontology
from subspan.kg.io.read import read_facts
from subspan.kg.members.embeddings.evaluation import GraphRunSettings
from subspan.runs.settings import merge, over_defaults, parse_assignments
from subspan.tasks.images.read import read_images
from subspan.tasks.numbers import read_numbers

SECONDS, BYTES = 10, 2 * 2**30  # for one case; for the whole process
PIECES = [
    b"\n",
    b"\r",
    b"\t",
    b",",
    b";",
    b"|",
    b" ",
    b'"',
    b"'",
    b"\0",
    b"\xff",
    b"\xef\xbb\xbf",
    b"\xff\xfe",
    b"\xc3\xa9",
    b"#",
]
PIECES += [
    b"-1",
    b"0",
    b"9" * 25,
    b"1e999",
    b"nan",
    b"[",
    b"]",
    b"{",
    b"}",
    b"=",
    b".",
    b"\\",
    b"\x1f\x8b",
    b"\x7f\xff\xff\xff",
]
FACTS = [(f"e{i}", f"r{i % 2}", f"e{(i + 1) % 6}") for i in range(6)]


def table(separator, *rows):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows).encode()


def idx(*shape):
    return struct.pack(f">{len(shape) + 1}I", 0x800 + len(shape), *shape) + bytes(
        range(shape[0] * (4 if shape[1:] else 1))
    )


def packed(files, kind):
    archive = io.BytesIO()
    with (
        zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED)
        if kind == "zip"
        else tarfile.open(None, "w", archive) as own
    ):
        for name, content in files.items():
            if kind == "zip":
                own.writestr(zipfile.ZipInfo(name), content)
            else:
                (member := tarfile.TarInfo(name)).size = len(content)
                own.addfile(member, io.BytesIO(content))
    return {f"in.{kind}": archive.getvalue().rstrip(b"\0" * (kind == "tar"))}


OPENKE = {
    "entity2id.txt": table("\t", [6], *((f"e{i}", i) for i in range(6))),
    "relation2id.txt": table("\t", [2], ("r0", 0), ("r1", 1)),
    "train2id.txt": table(" ", [6], *((i, (i + 1) % 6, i % 2) for i in range(6))),
    "test2id.txt": table(" ", [1], (0, 2, 1)),
    "type_constrain.txt": table("\t", [2], *[(r, 2, 0, 1) for r in (0, 0, 1, 1)]),
    "ontology_constrain.txt": table("\t", [1], (1, 1, 0), (1, 2, 2, 3)),
}
IDX = {"train-images-idx3-ubyte": idx(3, 2, 2), "train-labels-idx1-ubyte": idx(3)}
CIFAR = {"data_batch_1.bin": bytes([1, *range(256)] + [0] * 2816) * 2, "test_batch.bin": bytes(3073)}
NUMBERS = [("when", "x", "y"), *((f"2026-01-0{1 + i % 9} 10:00", f"{i}.5", i % 3) for i in range(40))]
ONTOLOGIES = [
    table(",", ("child", "parent"), ("e1", "e0")),
    b"e0\n\te1\n\t\te2\n\te3\n",
    OPENKE["ontology_constrain.txt"],
]
ONTOLOGIES += [
    table("\t", ("e1", "subClassOf", "e0")),
    b"<a:e1> <http://www.w3.org/2000/01/rdf-schema#subClassOf> <a:e0> .\n",
]
TABLES = [table(mark, ("head", "relation", "tail"), *FACTS) for mark in "\t,; "]
TABLES += [
    b'Title\n\n"a,b",r,"c""d"\n"x\ny",r,z\n',
    b'{"s":"a","p":"r","o":1}\n{"s":"b","p":"r","o":2.5}\n',
    b'[["a","r","b"]]',
]
TABLES += [
    table(
        "\t",
        ("!a",),
        ("subject", "predicate", "object", "negated", "n"),
        *((*f, i % 2, i) for i, f in enumerate(FACTS)),
    ),
    b'{"@context": {"@vocab": "a:"}, "@id": "a:a", "r": [{"@id": "a:b"}, {"q": 1}]}',
    b'[{"s":"a","p":"r","o":{"id":1}},\n{"s":"b","p":"r","o":"c","label":0}]',
    packed({"train.tsv": TABLES[0], "r.csv": b"a,b\n"}, "zip")["in.zip"],
]
TABLES += [TABLES[1].decode().encode("utf-16"), gzip.compress(TABLES[0], mtime=0)]
ASSIGNMENTS = "optimizer.lr=0.1", "optimizer.name=adam", "train.budget=5m", "stop.also=[{metric='a'}]", "task.dim=8"
ASSIGNMENTS += "train.trainable.0=['a']", "outer.anchors=[1,2]", "schedule.name=linear", "optimizer.lr_scale.a=2"


def openke(folder):
    return read_facts(folder, {})


def ontology(folder):
    return read_ontology(read_facts(FACTS, {})[0], next(folder.iterdir()), None)


def images(folder):
    return read_images(next(folder.glob("in.*"), folder), None)


def tables(folder):
    path = next(folder.iterdir())
    if path.name == "events":
        return subspan.stream(path, folder / "scores.csv", label="y", per_day=True)
    return read_facts(path, {}) if path.name == "facts" else read_numbers(path, None, ["x"])


def assignments(folder):
    given = parse_assignments((folder / "set").read_bytes().decode(errors="replace").split("\n"))
    return GraphRunSettings.parse(over_defaults(RunSettings().model_dump(), merge(given, {"train": {"seed": 1}})))


PARSERS = {
    "openke": (openke, [OPENKE]),
    "ontology": (ontology, [{"classes.txt": content} for content in ONTOLOGIES]),
    "idx": (
        images,
        [IDX, {name + ".gz": gzip.compress(own, mtime=0) for name, own in IDX.items()}, packed(IDX, "zip")],
    ),
    "cifar": (images, [CIFAR, packed(CIFAR, "tar"), packed(CIFAR, "zip")]),
    "tables": (
        tables,
        [{"facts": own} for own in TABLES] + [{n: table(m, *NUMBERS)} for n in ("events", "numbers") for m in ",;"],
    ),
    "set": (assignments, [{"set": "\n".join(pair).encode()} for pair in itertools.permutations(ASSIGNMENTS, 2)]),
}


def mutated(content, dice):
    for _ in range(dice.choice([1, 1, 2, 3, 8])):
        start = dice.randrange(min(len(content), dice.choice([20, 200, 10**6])) + 1)
        end = start + dice.choice([0, 1, 1, 2, 10, len(content)])
        new = [
            b"",
            dice.choice(PIECES),
            dice.choice(PIECES) * dice.choice([2, 2000]),
            dice.randbytes(1),
            content[start:end] * 3,
        ]
        content = content[:start] + dice.choice(new)[:20_000] + content[end:]
    return content


def attempt(parser, number, folder):
    """Run one case in a folder that does not exist yet, and say whether the input was accepted."""
    (read, samples), dice = PARSERS[parser], random.Random(number)
    files = dict(dice.choice(samples))
    files[name] = mutated(files[name := dice.choice(list(files))], dice)
    folder.mkdir()
    for name, content in files.items():
        (folder / name).write_bytes(content)
    try:
        read(folder)
    except InputError:
        return False
    return True


def too_slow(*_):
    raise SystemError(f"The case took over {SECONDS} s.")


def campaign(parser, seconds, scratch):
    import resource  # here, because Windows lacks it and the tests import this file

    """Print each new kind of fault, and return the numbers of cases, of accepted ones and of faults."""
    end, accepted, faults = time.monotonic() + seconds, 0, []
    for number in itertools.count():
        signal.alarm(SECONDS)
        try:
            accepted += attempt(parser, number, scratch / "case")
            if resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 > BYTES:
                raise SystemExit(f"{parser}, case {number}: past the memory cap")
        except BaseException as error:  # Polars' panics are no Exceptions
            if isinstance(error, KeyboardInterrupt | SystemExit):
                raise
            ours = [frame for frame in traceback.extract_tb(error.__traceback__) if "subspan" in frame.filename]
            faults.append(kind := (type(error).__name__, *(f"{Path(f.filename).name}:{f.lineno}" for f in ours[-1:])))
            if faults.count(kind) == 1:
                print(f"{parser}, case {number}: {' at '.join(kind)}: {str(error)[:150]!r}", flush=True)
        signal.alarm(0)
        shutil.rmtree(scratch / "case")
        if time.monotonic() > end:
            break
    return number + 1, accepted, len(faults)


if __name__ == "__main__":
    options = argparse.ArgumentParser()
    options.add_argument("parsers", nargs="*", default=list(PARSERS))
    options.add_argument("--seconds", type=float, default=600)
    arguments = options.parse_args()
    logging.disable()
    signal.signal(signal.SIGALRM, too_slow)
    for name in arguments.parsers:
        with tempfile.TemporaryDirectory() as place:
            print(
                "{}: {:,} cases, {:,} accepted, {:,} faults".format(
                    name, *campaign(name, arguments.seconds, Path(place))
                ),
                flush=True,
            )

"""Resolve the user's input to files, sheets and tables, and find the split of each."""

import glob
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from subspan.kg.graph.graph import SPLITS
from subspan.kg.io.downloads import BENCHMARKS, fetch
from subspan.kg.io.listings import holds_answers, holds_decisions
from subspan.kg.io.openke import holds_ids
from subspan.kg.io.triples import Triples, describe, is_path, is_paths, is_rows
from subspan.runtime.errors import InputError, listed, suggest
from subspan.runtime.urls import is_url
from subspan.tables.databases import Database, is_sqlite
from subspan.tables.formats import paths_among
from subspan.tables.packed import COMPRESSED, as_file, extracted, is_zip, reading
from subspan.tables.workbook import Sheet, is_workbook, read_sheets

log = logging.getLogger(__name__)
_SPLIT_WORDS = {
    "train": "train|training",
    "valid": "valid|validation|val|dev",
    "test": "test|testing",
}
_SUFFIX = (
    r"\.(txt|tsv|csv|tab|sif|parquet|jsonl|ndjson|json|jsonld|nt|nq|ttl|trig|rdf|owl|xml|"
    r"graphml|gexf|gml|obo|srj|srx|xlsx|xlsm|xlsb|xls|ods|zip)"
)
_SHARD = r"[-_.]?\d+(-of-\d+)?"
_GRAPHRAG = r"(create_final_)?(entities|relationships)\.parquet"
_HIDDEN = r"[._~]"
_DOCS = r"(?i)readme.*|(licen[cs]e|copying|notice|changelog|citation)(\.(txt|md|rst|cff|bib))?"
_FALSE = "neg|negs|negatives?|negated|false|denied|rejected"
_FILLER = "pos|positives?|true|facts|triples|triplets|edges|links|pairs|samples|examples|set|data"

_NAMED_AS_FALSE = "Not read, being named like false facts: %s. Give such files with `false`."


class Source(NamedTuple):
    """One file, sheet or table of a graph."""

    data: Triples
    split: str = "train"
    relation: str | None = None
    """The relation to use if the rows are pairs."""
    is_false: bool = False


def without_urls(data: Triples) -> tuple[Triples, list[Source]]:
    """Return the data that is no database's URL, or None, and a source for each URL."""
    if hasattr(data, "render_as_string"):  # SQLAlchemy's own URL
        data = data.render_as_string(hide_password=False)
    given = data if is_paths(data) else [data]
    urls = [Source(Database.at(each)) for each in given if is_url(each)]
    others = [each for each in given if not is_url(each)]
    return (others or None) if urls else data, urls


def refuse_urls(data: Triples) -> None:
    """Refuse a database's URL where only files are read."""
    if without_urls(data)[1]:
        raise InputError("A database's URL can only be the data itself. Give a file here.")


def locate(data: Triples, stack: ExitStack) -> Triples:
    """Resolve paths, globs and benchmark names to files or a folder. Return other data as is.

    A pipe or a zip archive is copied to a temporary place, which lasts until `stack` is closed.
    """
    refuse_urls(data)
    if is_paths(data):
        paths = paths_among([locate(path, stack) for path in data])
        return paths[0] if len(paths) == 1 else paths
    if not is_path(data):
        return data
    path = Path(data)
    name = str(data).lower()
    with reading(path):
        is_there = name == "-" or path.exists()
    if is_there:
        path = stack.enter_context(as_file(path))
        is_archive = is_zip(path) and not is_workbook(path)
        return stack.enter_context(extracted(path)) if is_archive else path
    if re.search(r"[*?[]", name):
        if matches := matching(data):
            return locate(matches, stack)
        raise InputError(f"No file matches {data}. Check the pattern.")
    if path.suffix or len(path.parts) != 1:
        return path
    if name not in BENCHMARKS:
        raise InputError(
            f"{data} does not exist, and is no benchmark's name. {suggest(name, BENCHMARKS)}"
        )
    return fetch(name)


def matching(pattern: Triples) -> list[Path]:
    """Return the files that a glob matches."""
    paths = map(Path, glob.glob(str(Path(pattern).expanduser()), recursive=True))  # noqa: PTH207
    return sorted(path for path in paths if path.is_file())


def files_of(data: Sequence[Triples]) -> list[Path]:
    """Return every file that these paths, folders and globs refer to."""
    paths = [Path(each) for each in data]
    inside = (path.iterdir() if path.is_dir() else [path, *matching(path)] for path in paths)
    return [file for files in inside for file in files]


def false_sources(data: Triples | None, sheet: str | None, stack: ExitStack) -> list[Source]:
    """Return the sources of the option `false`. A file named like `test` is in the test split."""
    if data is None:
        return []
    found = locate(data, stack)
    if not (is_path(found) or is_paths(found)):
        return [Source(found, is_false=True)]
    tables = tables_in(found, sheet)
    return [Source(table, split_of(name) or "train", is_false=True) for table, name in tables]


def tables_in(found: Path | list[Path], sheet: str | None) -> Iterator[tuple[Path | Sheet, str]]:
    """Yield each file or sheet in a result of `locate`, with its name."""
    for path in paths_among([found]):
        for file in _data_files(_entries(path)) if path.is_dir() else [path]:
            yield from _tables_of(file, sheet)


def find_sources(
    data: Triples, sheet: str | None, stack: ExitStack, others: Sequence[Path] = ()
) -> list[Source]:
    """Return the sources in a result of `locate`. Skip `others`, which other options read."""
    if isinstance(data, Mapping):
        if data.keys() - set(SPLITS):
            raise InputError(
                f"The splits are {list(data)}. Name them train and, optionally, valid and test."
            )
        return [
            source._replace(split=split)
            for split, each in data.items()
            for source in find_sources(locate(each, stack), sheet, stack, others)
        ]
    if _is_tables(data):
        found = (find_sources(locate(each, stack), sheet, stack, others) for each in data)
        return [source for sources in found for source in sources]
    if not (is_path(data) or is_paths(data)):
        return [Source(data)]
    taken = {path.resolve() for path in others}
    paths = paths_among([data])
    if len(paths) > 1:  # probably from a shell's *, so some may not be facts
        given = [path for path in paths if path.resolve() not in taken]
        decided = list(filter(holds_decisions, given))
        paths = _facts_among([path for path in given if path not in decided]) + decided or paths
    files = [file for path in paths for file in _within(path, taken, stack)]
    tables = [table for file in files for table in _tables_of(file, sheet)]
    if len(tables) == 1 and not paths[0].is_dir() and not is_sqlite(files[0]):
        return [Source(tables[0][0])]
    return [_source(table, name) for table, name in tables]


def _is_tables(data: Triples) -> bool:
    """Say whether `data` is a list of DataFrames, perhaps with some files."""
    if type(data) not in (list, tuple) or not data or is_paths(data):
        return False
    return not any(map(is_rows, data))


def _source(table: Path | Sheet, name: str) -> Source:
    if isinstance(table, Path) and is_sqlite(table):
        return Source(Database.in_file(table))
    split = split_of(name) or "train"
    if isinstance(table, Sheet) and _is_negative(name):
        log.info("%s is named like false facts, and is read as such.", table.name)
        return Source(table, split, is_false=True)
    if re.search(rf"\b({_FALSE})\b", _spaced(name)) and not holds_decisions(table):
        log.warning("%s is read as true facts. Give false ones with `false`.", describe(table))
    return Source(table, split, _relation_of(name))


def _within(path: Path, taken: set[Path], stack: ExitStack) -> list[Path]:
    """Return the file itself, or the files of facts in a folder. Log the skipped files."""
    if holds_ids(path):
        raise InputError(f"{path} is one file of an OpenKE folder, and holds ids. Give the folder.")
    if not path.is_dir():
        return [path]
    if (path / "run.json").exists():
        raise InputError(f"{path} is a run's folder. Give the facts, as a file or a folder.")
    entries = _facts_among([entry for entry in _entries(path) if entry.resolve() not in taken])
    files = _chosen(path, entries)
    if others := sorted(set(entries) - set(files)):
        log.info("%s: not read: %s.", describe(path), _listed(others))
    found = [locate(file, stack) for file in files]
    return [file for each in found for file in _within(each, taken, stack)]


def _entries(folder: Path) -> list[Path]:
    with reading(folder):
        return sorted(each for each in folder.iterdir() if not re.match(_HIDDEN, each.name))


def _facts_among(paths: list[Path]) -> list[Path]:
    """Skip and log documentation, false facts, and subspan's own output."""
    graphrag = [path for path in paths if re.fullmatch(_GRAPHRAG, path.name)]
    is_graphrag = graphrag and any(path.name.endswith("text_units.parquet") for path in paths)
    for message, is_skipped in [
        (
            "Not read, being no part of GraphRAG's graph: %s.",
            lambda path: is_graphrag and path not in graphrag,
        ),
        ("Not read: %s.", lambda path: re.fullmatch(_DOCS, path.name)),
        (_NAMED_AS_FALSE, lambda path: _is_negative(_stem(path))),
        ("Not read, being subspan's own answers: %s.", _is_answers),
    ]:
        if skipped := list(filter(is_skipped, paths)):
            log.info(message, _listed(skipped))
            paths = [path for path in paths if path not in skipped]
    return paths


def _is_answers(path: Path) -> bool:
    return bool(_data_files([path])) and not split_of(_stem(path)) and holds_answers(path)


def _is_negative(name: str) -> bool:
    """Say whether a name means false facts: `treats_neg` does, `negative_regulation` does not."""
    after = "|".join([_FILLER, *_SPLIT_WORDS.values(), r"\d+"])
    return re.search(rf"\b({_FALSE})( ({after}))*$", _spaced(name)) is not None


def _spaced(name: str) -> str:
    """Return `testNeg` or `test_neg` as `test neg`."""
    return re.sub(r"[-_. ]+|(?<=[a-z])(?=[A-Z\d])", " ", name).lower().strip()


def _data_files(entries: list[Path]) -> list[Path]:
    pattern = re.compile(rf"(?i).*{_SUFFIX}({COMPRESSED})?|[^.]+({COMPRESSED})?")
    return [entry for entry in entries if entry.is_file() and pattern.fullmatch(entry.name)]


def _chosen(folder: Path, entries: list[Path]) -> list[Path]:
    """Return the files of the splits if one is named train, and otherwise all data files."""
    files = _data_files(entries)
    by_split = {s: [file for file in files if split_of(_stem(file)) == s] for s in SPLITS}
    if not by_split["train"]:
        if all(split_of(_stem(file)) for file in files):
            raise InputError(
                f"{folder} has no file named train, such as train.tsv or train2id.txt, and no "
                "other file of facts. Give a folder that does, or the files themselves."
            )
        # Beside other data, an OBO file is more often the hierarchy than more facts.
        return [file for file in files if ".obo" not in file.suffixes] or files
    chosen = []
    for split, words in _SPLIT_WORDS.items():
        paths = by_split[split]
        paths = [path for path in paths if re.fullmatch(f"(?i){words}", _stem(path))] or paths
        if len(paths) > 1 and not all(re.search(rf"{_SHARD}$", _stem(path)) for path in paths):
            raise InputError(f"{folder} has several {split} files: {_listed(paths)}. Keep one.")
        chosen += paths
    return chosen


def _tables_of(file: Path, sheet: str | None) -> Iterator[tuple[Path | Sheet, str]]:
    """Yield a file or each of its sheets, with its name, which may give its split or relation."""
    if not is_workbook(file):
        yield file, _stem(file)
        return
    sheets = read_sheets(file, sheet)
    sheets = [each for each in sheets if not re.fullmatch(_DOCS, each.title)] or sheets
    if len(sheets) > 1:
        titles = ", ".join(repr(each.title) for each in sheets)
        log.info("%s: reading the sheets %s. Choose one with `sheet`.", describe(file), titles)
    for each in sheets:
        yield each, each.title if len(sheets) > 1 else _stem(file)


def split_of(name: str) -> str | None:
    """Return the split in a name such as `train`, `wn_dev` or `test-00001-of-00002`, if any."""
    for split, words in _SPLIT_WORDS.items():
        ending = rf"( \d+( of \d+)?| ({_FILLER}|{_FALSE}))*"
        if re.fullmatch(rf"(.* )?({words}){ending}", _spaced(name)):
            return split
    return None


def _relation_of(name: str) -> str | None:
    is_meaningless = re.fullmatch(rf"(?i)(part|chunk|shard|sheet)?{_SHARD}([-_.].*)?", name)
    return None if is_meaningless or split_of(name) else name


def _stem(path: Path) -> str:
    return re.sub(rf"(?i)({_SUFFIX})?({COMPRESSED})?$", "", path.name)


def _listed(paths: Sequence[Path]) -> str:
    return listed([path.name for path in paths], 10)

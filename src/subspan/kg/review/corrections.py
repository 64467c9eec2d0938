"""Write corrections: a SQL script for a database, or a corrected copy of a wide table."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Unpack, cast

import polars as pl

from subspan.kg.graph.graph import Graph
from subspan.kg.graph.schema import Schema
from subspan.kg.io.changes import Data, changes_of
from subspan.kg.io.corrected import is_earlier_copy, prepare_copy, write_copy
from subspan.kg.io.database.script import sql_script
from subspan.kg.io.listings import is_script
from subspan.kg.io.options import ReadOptions, Tables
from subspan.kg.io.read import read_graph
from subspan.kg.io.roles import PARTS
from subspan.kg.io.sources import files_of, without_urls
from subspan.kg.run import Run, RunLike, run_in
from subspan.runs import outputs
from subspan.runs.settings import PathLike
from subspan.runtime import files
from subspan.runtime.errors import InputError
from subspan.tables.databases import is_sqlite
from subspan.tables.formats import paths_among
from subspan.tables.packed import is_zip
from subspan.tables.save import format_of

_NO_DATABASE = (
    "The data is no SQL database, so no script can correct it. Save the list as a table, such as "
    "list.csv. For a wide table, `corrected` writes a corrected copy."
)
_NO_WIDE_TABLE = (
    "`corrected` copies a wide table, and the data was not read as one. Name its key column with "
    '`subject` when it is read. For a database, write a script with `out="fixes.sql"`.'
)


def write_corrections(
    data: Tables | RunLike,
    table: pl.DataFrame,
    out: PathLike | None = None,
    *,
    corrected: PathLike | None = None,
    force: bool = False,
    **reading: Unpack[ReadOptions],
) -> dict[str, Any]:
    """Write the corrections that a list justifies, as a SQL script or as a copy of a wide table.

    Suggestions fill empty cells, at a probability of 0.8 or more. Audit findings repair their own
    cell or link, if the replacement has 0.7 or more. Accepted decisions fill or replace a cell, or
    add a row to a junction table. A rejection alone changes nothing, and a cell changes only if its
    old value still stands. The data itself is never written to.

    Args:
        data: The run or the model that the list is from. Or else its data, which is read again.
        table: What `complete`, `suggest`, `audit` or `decide` returned, or some of its rows.
        out: For a database, the .sql file to write.
        corrected: For a wide table in a CSV, TSV or Parquet file, the copy to write.
        force: Replace a file that is no earlier script. The data is never replaced.
        **reading: As for `train`.

    Returns:
        The number of corrections that were `written`, and how many rows were `left_out` for each
        reason.

    Example:
        >>> from pathlib import Path
        >>> from subspan import kg
        >>> cities = "city,country,coast\\nLyon,France,no\\nNice,,yes\\n"
        >>> _ = Path("cities.csv").write_text(cities)
        >>> model = kg.fit("cities.csv", subject="city", model="transe", epochs=1)
        >>> decisions = model.decide(accept=[("Nice", "country", "France")])
        >>> model.write_corrections(decisions, corrected="corrected.csv")
        {'written': 1, 'left_out': {}}
    """
    source = prepare(data, reading, out, corrected, force)
    held = _data_of(source)
    schema = cast("Schema", held.graph.schema)
    changes, left_out = changes_of(table, held, schema)
    if out is not None:
        script = sql_script(schema, changes)
        with files.replacing(Path(out)) as temporary:
            temporary.write_bytes(script.encode())
        written = len(changes) - script.count("\n-- Left out: ")
        why_not = "for a reason that the script gives"
    else:
        written = write_copy(schema.tables[0], changes, Path(str(corrected)))
        why_not = "whose old value is not in the file"
    left_out += Counter({why_not: len(changes) - written})
    return {"written": written, "left_out": dict(left_out.most_common())}


def prepare(
    data: Tables | RunLike,
    reading: ReadOptions,
    out: PathLike | None,
    corrected: PathLike | None,
    force: bool,
    inputs: Iterable[Path] = (),
) -> Run | Graph:
    """Open the data, and refuse corrections that could not be written, before the work."""
    if (out is None) == (corrected is None):
        raise InputError("Give either a script as `out`, or a table's copy as `corrected`.")
    path = Path(str(out if corrected is None else corrected))
    is_for_database = corrected is None
    refusal = InputError(_NO_DATABASE if is_for_database else _NO_WIDE_TABLE)
    source = data if isinstance(data, Graph) else run_in(data, reading)
    inputs = [*inputs, *files_of(paths_among([data, *reading.values()]))]
    # Reading can take minutes, so whatever shows without it comes first.
    if source is None and not (_may_be_database(data) if is_for_database else _is_wide(reading)):
        raise refusal
    if is_for_database:
        format_of(path, ["sql"])
    if is_sqlite(path):
        raise InputError(f"{path} is a database. Choose another name for the output.")
    outputs.make_way(path, is_script if is_for_database else is_earlier_copy, inputs, force)
    source = source or read_graph(data, reading)
    schema = source.schema if isinstance(source, Graph) else source.graph.schema
    if schema is None or bool(schema.dialect) != is_for_database:
        raise refusal
    if not is_for_database:
        prepare_copy(schema.tables, path, force)
    return source


def _may_be_database(data: Tables) -> bool:
    """Say False only if it is surely none. A pipe or an archive may hold one."""
    paths = files_of(paths_among([data]))
    is_possible = (is_sqlite(path) or is_zip(path) or not path.is_file() for path in paths)
    return bool(without_urls(data)[1]) or any(is_possible)


def _is_wide(reading: Mapping[str, Any]) -> bool:
    return reading.get("subject") is not None


def _data_of(source: Run | Graph) -> Data:
    if isinstance(source, Graph):
        no_decisions = pl.DataFrame(schema=dict.fromkeys([*PARTS, "decision", "group"], pl.String))
        return Data(source, source.facts, source.attributes.numbers, no_decisions)
    decisions = source.decisions.standing()
    feedback = source.feedback
    facts = feedback.original_facts(decisions)
    return Data(source.graph, facts, feedback.original_numbers(), decisions)

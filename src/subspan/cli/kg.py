"""`subspan kg ...`. Each function shows the result of the verb that it is named after."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Option, Typer

import subspan
from subspan.cli import output, reports
from subspan.cli.derive import Call, Command, derived
from subspan.cli.options import Json, Replace
from subspan.runtime.machine import is_follower

app = Typer(help="Complete a knowledge graph.", no_args_is_help=True)
Save = Annotated[
    Path | None,
    Option(
        "--out",
        metavar="FILE",
        help="Save as .csv, .tsv, .parquet, .json(l), .nt, .ttl or .cypher.",
    ),
]
SaveOrCorrect = Annotated[
    Path | None,
    Option(
        "--out",
        metavar="FILE",
        help="Save as .csv, .tsv, .parquet, .json(l), .nt, .ttl or .cypher. For a database, "
        ".sql writes a script of corrections.",
    ),
]
Corrected = Annotated[
    Path | None,
    Option("--corrected", metavar="FILE", help="Write a corrected copy of a wide table."),
]
NodeKey = Annotated[
    str | None,
    Option(
        "--node-key",
        metavar="PROPERTY",
        help="For .cypher: the property of a node that holds its name, or id() or elementId().",
    ),
]
_NOTHING_MISSING = "No missing fact was found."
_GRAPHS = ("nt", "ttl", "cypher")
_CORRECTING = (*_GRAPHS, "sql")


class Output(NamedTuple):
    """Where a table of answers goes."""

    path: Path | None
    force: bool
    as_json: bool
    more_formats: Sequence[str] = _GRAPHS
    """The formats that `path` may have, beside those of any table."""
    corrected: Path | None = None
    node_key: str | None = None

    @property
    def script(self) -> Path | None:
        """The `path`, if it is for a SQL script and not for the table."""
        is_sql = self.path and self.path.suffix.lower() == ".sql" and "sql" in self.more_formats
        return self.path if is_sql else None


def command(show: Command) -> Command:
    """Register a command."""
    app.command(show.__name__)(derived(show.__name__, show))
    return show


@command
def complete(
    call: Call,
    out: SaveOrCorrect = None,
    corrected: Corrected = None,
    node_key: NodeKey = None,
    force: Annotated[
        bool, Option("--force", help="Start over, replacing the run, and whatever --out holds.")
    ] = False,
    as_json: Json = False,
) -> None:
    """List a graph's likeliest missing facts, with probabilities and reasons. Start here."""
    destination = Output(out, force, as_json, _CORRECTING, corrected, node_key)
    _show_answers(call, destination, if_empty=_NOTHING_MISSING)


@command
def train(call: Call, as_json: Json = False) -> None:
    """Train a model of a graph. The same command resumes it."""
    output.show_result(output.run(call), call.arguments["out"], as_json)
    if not (as_json or call.arguments["model"] or call.arguments["config"]):
        print("For better answers, with reasons, try `subspan kg complete` or --model blend.")


@command
def update(call: Call, as_json: Json = False) -> None:
    """Take in new facts and retractions, without starting over. The same command resumes it."""
    result = output.run(call)
    output.show_result(result, call.arguments["out"], as_json)
    if not as_json:
        reports.show_update(result)


@command
def suggest(
    call: Call,
    out: SaveOrCorrect = None,
    corrected: Corrected = None,
    node_key: NodeKey = None,
    force: Replace = False,
    as_json: Json = False,
) -> None:
    """List the likeliest missing facts of a run's whole graph."""
    if_empty = _NOTHING_MISSING
    if least := call.arguments["min_probability"]:
        if_empty = f"No missing fact has a probability of {least:g}. Lower --min-probability."
    if offset := call.arguments["offset"]:
        if_empty = f"The list has no more than {offset:,} facts. Lower --offset."
    _show_answers(
        call, Output(out, force, as_json, _CORRECTING, corrected, node_key), if_empty=if_empty
    )


@command
def serve(call: Call) -> None:
    """Serve answers over HTTP, and a page on which to accept or reject them."""
    output.run(call, with_meter=False)


@command
def decide(
    call: Call,
    out: SaveOrCorrect = None,
    corrected: Corrected = None,
    node_key: NodeKey = None,
    force: Replace = False,
    as_json: Json = False,
) -> None:
    """Record which facts are true and which false, and list all decisions so far."""
    if_empty = "Nothing is decided. Give --accept or --reject, or use `kg serve`."
    _show_answers(
        call, Output(out, force, as_json, _CORRECTING, corrected, node_key), if_empty=if_empty
    )


@command
def explain(call: Call, as_json: Json = False) -> None:
    """Say how likely a fact is, what speaks for it, and what against."""
    show = output.show_json if as_json else reports.show_explanations
    show(output.run(call))


@command
def rules(call: Call, out: Save = None, force: Replace = False, as_json: Json = False) -> None:
    """List the rules that a blend has found, the most confident first."""
    destination = Output(out, force, as_json, more_formats=())
    _show_answers(call, destination, ["relation"], "No rule was found.")


@command
def evaluate(
    call: Call,
    by_relation: Annotated[
        bool, Option("--by-relation", help="Also print a row for each relation.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Rank and classify the test facts. The same command resumes it."""
    as_text = partial(reports.show_evaluation, side=call.arguments["side"], by_relation=by_relation)
    show = output.show_json if as_json else as_text
    show(output.run(call))


@command
def predict(
    call: Call,
    out: Save = None,
    node_key: NodeKey = None,
    force: Replace = False,
    as_json: Json = False,
) -> None:
    """List the likeliest missing facts, given two of their parts or their relation."""
    given = call.arguments
    hidden = [] if given["keep_known"] else ["known"]
    has_list = any(isinstance(given[part], list) for part in ("head", "relation", "tail"))
    if not (given["queries"] or has_list):
        hidden.append("query")
    if_empty = "No candidate both fits the types and is new. Try --any-type or --keep-known."
    if given["type"] or given["candidates"]:
        if_empty = "None of those candidates is a new answer. Try --keep-known."
    _show_answers(call, Output(out, force, as_json, node_key=node_key), hidden, if_empty)


@command
def score(
    call: Call,
    out: Save = None,
    node_key: NodeKey = None,
    force: Replace = False,
    as_json: Json = False,
) -> None:
    """Give a probability and a verdict for each triple in a file."""
    _show_answers(call, Output(out, force, as_json, node_key=node_key))


@command
def audit(
    call: Call,
    out: SaveOrCorrect = None,
    corrected: Corrected = None,
    node_key: NodeKey = None,
    force: Replace = False,
    as_json: Json = False,
) -> None:
    """List the graph's facts that are likeliest to be wrong, and what was probably meant."""
    hidden = "known", "score", "checked"
    if_empty = (
        "No fact is doubtful. To list the least likely ones, give --top 20 --max-probability 1."
    )
    _show_answers(
        call, Output(out, force, as_json, _CORRECTING, corrected, node_key), hidden, if_empty
    )


@command
def duplicates(
    call: Call,
    out: Save = None,
    node_key: NodeKey = None,
    force: Replace = False,
    as_json: Json = False,
) -> None:
    """List the names that are probably one entity. To merge them, give the list to --same."""
    least = call.arguments["min_probability"]
    if_empty = f"No pair has a probability of {least:g} or more, the --min-probability."
    _show_answers(
        call, Output(out, force, as_json, node_key=node_key), ["relation_label"], if_empty
    )


@command
def export(call: Call, as_json: Json = False) -> None:
    """Write names and vectors, with the recipe that a vector index needs."""
    show = output.show_json if as_json else reports.show_export
    show(output.run(call))


@command
def inspect(
    call: Call,
    triples: Annotated[bool, Option("--triples", help="Print the facts as they are read.")] = False,
    as_json: Json = False,
) -> None:
    """Count a graph's facts, and look for duplicates and leaks."""
    if triples:
        show_facts = output.show_records if as_json else output.show_lines
        show_facts(output.run(lambda _: subspan.kg.read(**call.arguments)))
    else:
        show_report = output.show_json if as_json else reports.show_inspection
        show_report(output.run(call))


@command
def split(call: Call, as_json: Json = False) -> None:
    """Write train, valid and test files, with every name left in training."""
    parts = output.run(call)
    if as_json:
        output.show_json(parts)
    else:
        output.show_table(list(parts[0]), [list(part.values()) for part in parts])


def _show_answers(
    call: Call, out: Output, hidden: Sequence[str] = (), if_empty: str = "There is nothing to list."
) -> None:
    """Print or save a table of answers, and then report any bad rows."""
    from subspan.kg.io import save
    from subspan.kg.io.answers import with_labels_merged

    if is_follower():  # the first worker prints and writes the answers
        output.run(call)
        return
    failure = None
    corrections = out.script or out.corrected
    path = None if out.script else out.path
    with output.working() as on_progress:
        kind = None
        if path:
            scored = call.arguments.get("triples")  # its other columns are carried over
            kind = save.prepare(path, call.input_files(), out.force, out.more_formats, scored)
        if out.node_key and kind != "cypher":
            raise subspan.InputError("--node-key is for a Cypher script. Add --out FILE.cypher.")
        data = _open_for_corrections(call, out) if corrections else None
        graph = _open_graph(call, kind) if kind in _GRAPHS else None
        try:
            table = call(on_progress)
        except subspan.kg.BadRows as error:
            table = error.answers
            failure = error
        notes = []
        if path:
            count = save.save_answers(table, path, graph, out.node_key)
            notes.append(f"Wrote {count:,} row(s) to {path}.")
        if corrections:
            counts = subspan.kg.write_corrections(
                data, table, out.script, corrected=out.corrected, force=out.force
            )
            notes.append(f"Wrote {counts['written']:,} correction(s) to {corrections}.")
            notes += [f"Left out {n:,} row(s) {why}." for why, n in counts["left_out"].items()]
    if out.as_json:
        output.show_records(table)
        if corrections:
            print(*notes, sep="\n", file=sys.stderr)
    elif notes:
        print(*notes, sep="\n")
    elif table.height:
        shown = with_labels_merged(table.drop(hidden, strict=False))
        shown = shown.select(sorted(shown.columns, key="reason".__eq__))  # long text goes last
        output.show_table(shown.columns, shown.rows())
    else:
        print(if_empty)
    output.show_closing_notes(out.as_json)
    if failure:
        raise failure


def _open_graph(call: Call, kind: str | None) -> Any:
    """Return the graph that saving needs, if any, and give it to the call where that takes it."""
    from subspan.kg.io.read import read_graph
    from subspan.kg.run import open_run, run_in
    from subspan.tables.packed import is_pipe

    given = call.arguments
    if "data" not in given:
        given["run"] = open_run(given["run"], given.get("device"))
        return given["run"].graph
    if run := run_in(given["data"], {}):
        return run.graph
    if kind != "cypher":  # RDF is valid without the graph, so the data is not read twice
        return None
    takes_graph = "run" in given  # `complete` does, and `duplicates` reads the files itself
    if not takes_graph and any(map(is_pipe, call.input_files())):
        raise subspan.InputError("For .cypher the data is read twice. Give a file, not a pipe.")
    graph = read_graph(given["data"], _reading_of(call))
    if takes_graph:
        given["data"] = graph
    return graph


def _reading_of(call: Call) -> Any:
    from subspan.kg.io.options import ReadOptions

    given = call.arguments
    return {name: given[name] for name in ReadOptions.__annotations__ if name in given}


def _open_for_corrections(call: Call, out: Output) -> Any:
    """Open the call's data or run, and give it to the call, so that it is read only once."""
    from subspan.kg.review.corrections import prepare

    if out.path and out.corrected and out.path.resolve() == out.corrected.resolve():
        raise subspan.InputError("--out and --corrected name the same file. Give two names.")
    given = call.arguments
    first = "data" if "data" in given else "run"
    reading = _reading_of(call)
    inputs = call.input_files()
    given[first] = prepare(given[first], reading, out.script, out.corrected, out.force, inputs)
    return given[first]

"""The `subspan kg` commands that look at a graph, or cut it up, before training."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import subspan
from subspan.cli import options


@options.taking(options.reading, options.describing)
def inspect(
    data: options.Data,
    triples: Annotated[bool, Option("--triples", help="Print the facts as they are read.")] = False,
    as_json: options.Json = False,
    **reading: Any,
) -> None:
    """Count a graph's facts, and look for duplicates and leaks."""
    from subspan.cli import output, reports

    if triples:
        with output.working():
            facts = subspan.kg.read(data, **reading)
        show_facts = output.show_records if as_json else output.show_lines
        show_facts(facts)
    else:
        with output.working():
            report = subspan.kg.inspect(data, **reading)
        show_report = output.show_json if as_json else reports.show_inspection
        show_report(report)


@options.taking(options.reading, options.describing)
def split(
    data: options.Data,
    out: Annotated[Path, Option(metavar="FOLDER", help="A new folder to write.")],
    batches: Annotated[
        int | None, Option(metavar="N", help="Cut the graph into this many successive batches.")
    ] = None,
    target: Annotated[
        list[str] | None, Option(metavar="R", help="Hold out only this relation. Repeatable.")
    ] = None,
    valid: Annotated[
        float | None, Option(metavar="SHARE", help="Held out for validation, such as 0.1.")
    ] = None,
    test: Annotated[float | None, Option(metavar="SHARE", help="Held out for the test.")] = None,
    seed: Annotated[int, Option(help="Decides the split.")] = 0,
    kind: Annotated[
        str, Option("--format", metavar="tsv|openke", help="openke writes OpenKEonSpark's files.")
    ] = "tsv",
    ontology: options.Ontology = None,
    equivalent: options.Equivalent = None,
    as_json: options.Json = False,
    **reading: Any,
) -> None:
    """Write train, valid and test files, with every name left in training."""
    from subspan.cli import output

    with output.working():
        parts = subspan.kg.split(
            data,
            out,
            batches=batches,
            target=target,
            valid=valid,
            test=test,
            seed=seed,
            format=kind,
            ontology=ontology,
            equivalent=equivalent,
            **reading,
        )
    if as_json:
        output.show_json(parts)
    else:
        output.show_table(list(parts[0]), [list(part.values()) for part in parts])

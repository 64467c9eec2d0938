"""Reports on graphs, as text."""

import itertools
from typing import TYPE_CHECKING, Any

from subspan.cli.output import show_metrics, show_table
from subspan.cli.spelling import as_flags
from subspan.experiments.results import as_named_rows
from subspan.runtime.errors import printable

if TYPE_CHECKING:
    from subspan.kg import UpdateResult

_RELATIONS_SHOWN = 20


def show_evaluation(report: dict[str, Any], side: str, by_relation: bool) -> None:
    """Print what `kg.evaluate` returned."""
    rows = as_named_rows(report["ranking"])
    if report["seen_entities"].get("queries") != report["baseline"]["queries"]:
        rows[f"filtered, {side}, entities seen in training"] = report["seen_entities"]
    show_metrics(rows | {f"filtered, {side}, frequency baseline": report["baseline"]})
    print(f"Ranked in {report['rank_seconds']:.2f} s. Types come from {report['types_from']}.")
    if report["unknown_names"]:
        print(f"{report['unknown_names']:,} more facts have an unknown name, and cannot be found.")
    print()

    if len(report["relations"]) > 1:
        sides = {
            f"{name}, filtered": category["ranking"]["filtered"]
            for name, category in report["categories"].items()
        }
        show_metrics(as_named_rows(sides))
        print()
    if by_relation:
        rows = {
            f"{relation['label']} ({name})" if "label" in relation else name: {
                "category": relation["category"],
                **relation["ranking"]["filtered"][side],
            }
            | {key: relation["classification"][key] for key in ("accuracy", "auc")}
            for name, relation in report["relations"].items()
        }
        show_metrics(rows)
        print()
    if report.get("suggestions"):
        rows = {f"top {row.pop('top'):,} suggestions": row for row in report["suggestions"]}
        show_metrics(rows)
        print("The precision is the share of them that are test facts.\n")
    assumed = report["probabilities"]
    show_metrics({"classification": report["classification"] | assumed["tested"]})
    if assumed["known_false"]:
        print(f"{assumed['known_false']:,} of the false facts are those that the data marks so.")
    print(
        f"Probabilities assume that {assumed['base_rate']:.0%} of facts are true, "
        f"the rest like {assumed['negatives']}."
    )


def show_export(recipe: dict[str, Any]) -> None:
    """Print what `kg.export` returned."""
    print(f"Wrote {', '.join(dict.fromkeys(recipe.pop('files').values()))}.")
    show_table(["Recipe", ""], [(key, str(value)) for key, value in recipe.items()])


def show_explanations(found: dict[str, Any] | list[dict[str, Any]]) -> None:
    """Print what `kg.explain` returned."""
    print("\n\n".join(map(_explanation, found if isinstance(found, list) else [found])))


def _explanation(found: dict[str, Any]) -> str:

    def label(name: str) -> str:
        return str(found.get("labels", {}).get(name, name))

    def said(*facts: list[str]) -> str:
        return "; ".join(" ".join(map(label, fact)) for fact in facts)

    fact = said([found["head"], found["relation"], found["tail"]])
    note = ", and in the graph" if found["known"] else ""
    lines = [f"{fact}: probability {found['probability']:.3g}{note}"]
    lines += ["", "Paths"] if found["paths"] else ["", "No rule speaks for it."]
    for path in found["paths"]:
        lines.append(f"  {said(*path['facts'])}")
        figures = f"confidence {path['confidence']:.2g}, support {path['support']:,}"
        lines.append(f"      {path['rule']}  ({figures})")
    lines += ["", "Attributes"] if found.get("attributes") else []
    lines += [f"  {remark}" for remark in found.get("attributes", ())]
    lines += ["", "Similar entities"] if found["similar"] else []
    for each in found["similar"]:
        similar = (
            f"{label(each['entity'])} is like {label(each['like'])} ({each['similarity']:.2f})"
        )
        lines.append(f"  {similar}, and {said(each['fact'])}")
    lines += ["", "Against it"] if found["conflicts"] else []
    lines += [f"  {said(each['fact'])} ({each['why']})" for each in found["conflicts"]]
    return "\n".join(map(printable, lines))


def show_inspection(report: dict[str, Any]) -> None:
    """Print what `kg.inspect` returned."""
    print(
        f"{report['triples']:,} facts of {report['entities']:,} entities and "
        f"{report['relations']:,} relations."
    )
    if report["known_false"]:
        print(f"{report['known_false']:,} more are known to be false.")
    for kind, counts in report["attributes"].items():
        print(f"{kind.capitalize()}: {_counts(counts)}.")
    by_source = itertools.groupby(report["columns"], lambda column: column["source"])
    roles = (", ".join(f"{c['column']} = {c['role']}" for c in group) for _, group in by_source)
    for line in dict.fromkeys(roles):
        print(printable(f"Columns: {line}."))
    for table in report.get("tables", ()):
        print("\n".join(map(printable, _mapping(table))))
    if dates := report.get("dates"):
        print(f"Dates: {dates['first']} to {dates['last']}. Undated facts: {dates['undated']:,}.")
    print(f"Splits: {_counts(report['splits'])}.")
    print(f"Left out: {_counts({'duplicates': report['duplicates'], **report['left_out']})}.")
    if report["memory_bytes"]:
        print(f"Relations: {_counts(report['categories'])}.")
        print(
            f"Training with the defaults takes about {report['memory_bytes'] / 1e9:.1f} GB of "
            "memory.\n"
        )
    if report["leakage"]:
        show_metrics({f"{split} facts": counts for split, counts in report["leakage"].items()})
        print()
    show_metrics(dict(list(report["by_relation"].items())[:_RELATIONS_SHOWN]))
    more = report["relations"] - _RELATIONS_SHOWN
    if more > 0:
        print(f"And {more:,} rarer relations, which --json lists.")


def _mapping(table: dict[str, Any]) -> list[str]:
    """Describe what a database's table became, with a line for each role."""
    key = ", ".join(table["key"]) or "their numbers"
    what = "one relation" if table["read_as"] == "relation" else f"named by {key}"
    by_role: dict[str, list[str]] = {}
    for column in table["columns"]:
        target = f" -> {column['to']}" if "to" in column else ""
        why = f" ({as_flags(column['why'])})" if "why" in column else ""
        by_role.setdefault(column["role"], []).append(column["column"] + target + why)
    lines = [f"  {role}: {', '.join(names)}" for role, names in by_role.items() if role != "key"]
    return [f"Table {table['table']}: {table['rows']:,} rows, {what}.", *lines]


def show_update(result: "UpdateResult") -> None:
    """Print what an update changed."""
    print(f"\nAdded: {_counts(result.added)}. Retracted: {result.retracted:,}.")
    labels = {"old": "old test facts", "new": "new test facts"}
    times = {
        labels.get(facts, facts): {"before": result.before[facts], "after": after}
        for facts, after in result.after.items()
    }
    show_metrics(as_named_rows(times))
    if result.moved:
        print(
            f"Old vectors moved by {result.moved['mean']:.1%} of their length, "
            f"and {result.moved['max']:.1%} at most."
        )


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items())

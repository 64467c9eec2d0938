"""Reports on graphs, as text."""

from typing import Any

from subspan.cli.output import show_metrics


def show_evaluation(report: dict[str, Any], side: str, by_relation: bool) -> None:
    """Print what `kg.evaluate` returned."""
    rows = {f"{setting}, {end}": m for setting, ends in report["ranking"].items() for end, m in ends.items()}
    if report["seen_entities"].get("queries") != report["baseline"]["queries"]:
        rows[f"filtered, {side}, entities seen in training"] = report["seen_entities"]
    show_metrics(rows | {f"filtered, {side}, frequency baseline": report["baseline"]})
    print(f"Ranked in {report['rank_seconds']:.2f} s. Types come from {report['types_from']}.\n")

    if len(report["relations"]) > 1:
        sides = {name: part["ranking"]["filtered"] for name, part in report["categories"].items()}
        show_metrics({f"{name}, filtered, {end}": m for name, ends in sides.items() for end, m in ends.items()})
        print()
    if by_relation:
        rows = {
            name: {"category": own["category"], **own["ranking"]["filtered"][side]}
            | {key: own["classification"][key] for key in ("accuracy", "auc")}
            for name, own in report["relations"].items()
        }
        show_metrics(rows)
        print()
    show_metrics({"classification": report["classification"] | report["probabilities"]["tested"]})
    assumed = report["probabilities"]
    print(
        f"Probabilities assume that {assumed['base_rate']:.0%} of facts are true, the rest like {assumed['negatives']}."
    )

"""Bring what an earlier release stored up to today's format.

These functions are applied when a folder is read, so no other code knows an earlier format. Each
returns current data unchanged. They go by which keys are present, because releases added keys
without raising the format's number.
"""

import sqlite3
from typing import Any

import numpy as np

from subspan.runs.settings import Table

STORED_LIST_VERSION = "0.1.0"
"""Part of the file name of every stored list, such as an audit's findings.

It is not the package's version, because then every upgrade would lose those lists.
"""
_FIRST_DECISION_COLUMNS = 6
_LATER_DECISION_COLUMNS = ("reviewer", "group")


def upgrade_description(description: Table) -> Table:
    """Return the content of a `run.json` in today's format."""
    if description["kind"] == "stream":
        return _upgrade_stream_description(description)
    return description


def upgrade_checkpoint(kind: str, checkpoint: Table) -> Table:
    """Return a checkpoint of that kind of run in today's format."""
    # A run that began before the learning rate could grow keeps its rate.
    upgraded = {"growth": {"power": 0, "rounds": 0, "workers": 1, "limit": None}} | checkpoint
    if checkpoint.get("outer"):
        upgraded["outer"] = upgrade_rounds(checkpoint["outer"])
    if kind == "stream":
        upgraded["task"] = _upgrade_stream_task(checkpoint["task"])
    return upgraded


def upgrade_rounds(rounds: Table) -> Table:
    """Add the averages and the allowance that an early subspace search did not have."""
    rule = rounds["rule"]
    is_subspace_search = "anchors" in rule
    if not is_subspace_search:
        return rounds
    added: Table = {"averages": [], "allowance": {"saved": 0, "caution": 1}}
    return rounds | {"rule": added | rule}


def upgrade_decision(row: tuple[Any, ...]) -> tuple[Any, ...]:
    """Add nulls to a row of `decisions.sqlite` that has no reviewer and no group."""
    width = _FIRST_DECISION_COLUMNS + len(_LATER_DECISION_COLUMNS)
    return row + (None,) * (width - len(row))


def upgrade_decisions_table(connection: sqlite3.Connection) -> None:
    """Add those two columns to the table. Only a writer calls this, so a reader changes nothing."""
    present = {column[1] for column in connection.execute("PRAGMA table_info(decisions)")}
    for name in _LATER_DECISION_COLUMNS:
        if name not in present:
            connection.execute(f'ALTER TABLE decisions ADD COLUMN "{name}"')


def _upgrade_stream_description(description: Table) -> Table:
    """An early stream had the network as its only detector, and knew less about its columns."""
    settings = description["settings"]
    task = {"detectors": ["network"], "by": None} | settings.get("task", {})
    data = description["data"]
    columns = [{"decimal": None, "order": None} | column for column in data.get("columns", [])]
    return description | {
        "settings": settings | {"task": task},
        "data": {"call": None} | data | {"columns": columns},
    }


def _upgrade_stream_task(task: Table) -> Table:
    """An early stream kept its network's state beside its own, and had no rarity or alerts."""
    if "detector" in task:
        return task
    scores = task["scores"]
    summary = scores["summary"] | {"alerts": 0}
    return task | {
        "detector": {"learned": task["learned"], "memory": task["memory"]},
        "recent": np.empty(0, np.float32),
        "scores": scores | {"added": [], "summary": summary},
    }


def upgrade_blend(weights: Table) -> Table:
    """Before format 3, a blend stored each kind of member apart, and its features had no names."""
    if "members" in weights:
        return weights
    content = weights.get("content", {})
    attributes = [kind.replace("encoded", "encoder") for kind in content.get("kinds", ())]
    members = [("embeddings", state) for state in weights["vectors"].values()]
    members = members or [("frequency", {})]
    members += [(kind, content["encodings"] if kind == "encoder" else {}) for kind in attributes]
    members += [("rules", weights["rules"]), ("structure", {})]
    features = _features_by_position(list(weights["vectors"]), attributes)
    parameters = dict(weights["weigher"])
    if "numbers.zero" in features:  # it was always 0, and so had no effect
        column = features.index("numbers.zero")
        del features[column]
        for name in ("mean", "scale", "linear", "relation_linear"):
            parameters[name] = np.delete(parameters[name], column, -1)
        for name in ("first", "query_first"):
            parameters[name] = np.delete(parameters[name], column, 1)
    return {
        "members": [{"kind": kind, "state": state} for kind, state in members],
        "reranker": {"features": features, "weights": parameters},
        "scaling": weights["scaling"],
    }


def _features_by_position(models: list[str], attributes: list[str]) -> list[str]:
    """Return today's name for each input of an unnamed reranker."""
    scorers = models or ["frequency"]
    groups = [
        *((scorer, "share_of_new share_of_all") for scorer in scorers),
        *((scorer, "logit inverse_logit") for scorer in scorers),
        *((scorer, "logit_gap inverse_logit_gap") for scorer in scorers),
        ("rules", "best_gap sum_gap squares_gap"),
        ("structure", "is_self_link is_unseen_tail tail_affinity tail_prior"),
        ("structure", "query_prior head_affinity known_answers head_degree"),
        ("rules", "count sum squares path_weighted best second third nearness"),
        ("rules", "best_of_length_1 best_of_length_2 best_of_length_3 best_of_length_4"),
        ("rules", "sum_of_length_1 sum_of_length_2 sum_of_length_3 sum_of_length_4"),
        ("structure", "other_heads tail_degree is_linked common_neighbours rare_neighbours"),
        ("structure", "peers_best peers_best_same_relation peers_squares peers_mean"),
        ("structure", "peers_mean_root answers_best answers_best_same_relation answers_squares"),
        ("structure", "answers_mean answers_mean_root"),
    ]
    if models:
        groups += [(models[0], "answers_max answers_mean other_heads_max other_heads_mean cosine")]
    groups += [(kind, _attribute_features(kind)) for kind in attributes]
    return ["guess", *(f"{member}.{name}" for member, names in groups for name in names.split())]


def _attribute_features(kind: str) -> str:
    if kind == "numbers":
        return "zero mean max min has_values"
    matches = {
        "words": "text_with_title title_with_text title_with_title",
        "encoder": "inverse_match cosine",
        "types": "",
    }[kind]
    gaps = " ".join(f"{name}_gap" for name in ["match", *matches.split(), "best_voter"])
    return (
        "chance match vote_share best_voter answers_max answers_mean head_neighbours_max "
        "head_neighbours_mean other_heads_max other_heads_mean tail_neighbours_max "
        f"tail_neighbours_mean {matches} {gaps} tail_typicality head_typicality"
    )

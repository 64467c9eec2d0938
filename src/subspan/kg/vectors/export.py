"""A model as plain arrays under OpenKE's names, and the recipe that scores a fact with them."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from subspan.kg.vectors import metrics
from subspan.kg.vectors.model import Model

ENTITIES = "ent_embeddings"
_E = f"{ENTITIES}[e]"
_R = "rel_embeddings[r]"
# The name of each model's table of projections, and an entity's point under it.
_PROJECTIONS = {
    "transh": ("normal_vectors", f"{_E} - ({_E} @ normal_vectors[r]) * normal_vectors[r]"),
    "transr": ("transfer_matrix", f"{_E} @ transfer_matrix[r].reshape({{dim}}, {{width}})"),
    "transd": (
        "rel_transfer",
        f"np.pad({_E}, (0, {{width}}))[:{{width}}] + ({_E} @ ent_transfer[e]) * rel_transfer[r]",
    ),
}
_COMPLEX_PRODUCT = f"(point(h).view(complex) * {_R}.view(complex)).view(float)"
_QUERIES = {"distmult": f"point(h) * {_R}", "complex": _COMPLEX_PRODUCT, "rotate": _COMPLEX_PRODUCT}
_METRICS = {
    metrics.dot: ("inner_product", "query @ point(t)"),
    metrics.l1: ("l1", "-abs(query - point(t)).sum()"),
    metrics.l2: ("l2", "-np.linalg.norm(query - point(t))"),
    metrics.modulus: ("complex_l1", "-abs((query - point(t)).view(complex)).sum()"),
}


@torch.no_grad()
def tables(model: Model) -> dict[str, NDArray[np.float32]]:
    """Return the model's vectors. Whatever it would scale to unit length on every use is scaled here."""
    settings = model.settings
    ids = torch.arange(2 * model.relation_count, device=model.entities.device)
    found = {ENTITIES: model.entities.data}
    by_relation = {"rel_embeddings": model.relation_points(ids)}
    if settings.model == "transd":
        found[ENTITIES], found["ent_transfer"] = model.entities.data.chunk(2, 1)
    if settings.model == "rotate":
        by_relation["rel_embeddings"] = metrics.as_turns(by_relation["rel_embeddings"])
    if model.projections is not None:
        own = model.projections[ids % len(model.projections)]
        by_relation[_PROJECTIONS[settings.model][0]] = (
            functional.normalize(own) if settings.model == "transh" else own
        )
    elif settings.normalize:
        found[ENTITIES] = functional.normalize(found[ENTITIES])
    for name, rows in by_relation.items():
        found[name], found[f"inverse_{name}"] = rows.chunk(2)
    return {name: table.cpu().contiguous().numpy() for name, table in found.items()}


def recipe(model: Model) -> dict[str, Any]:
    """Return the metric, and the NumPy expressions that give the score of a fact (h, r, t)."""
    settings = model.settings
    width = model.relations.shape[1]
    point = _E
    if model.projections is not None:
        point = _PROJECTIONS[settings.model][1].format(dim=settings.dim, width=width)
        point = f"(p := {point}) / np.linalg.norm(p)" if settings.normalize else point
    metric, score = _METRICS[model.metric]  # type: ignore[index]
    return {
        "model": settings.model,
        "width": width,
        "metric": metric,
        "index": "one for all relations" if model.projections is None else "one for each relation",
        "point": point,
        "query": _QUERIES.get(settings.model, f"point(h) + {_R}"),
        "score": score,
        "note": "NumPy, on tables read as float64; h, r, t and e are row numbers. Index point(e) of each entity e. "
        "To find heads, swap h and t, and use the inverse_ tables.",
    }

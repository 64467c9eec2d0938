"""Each model's counterpart among the kernels."""

import numpy as np

from subspan.kg.vectors import metrics
from subspan.kg.vectors.kernels.metrics import L1, L2, Dot, Modulus
from subspan.kg.vectors.kernels.points import Parts
from subspan.kg.vectors.kernels.projections import (
    Hyperplane,
    Identity,
    Matrix,
    Projection,
    Transfer,
)
from subspan.kg.vectors.kernels.queries import ComplexProduct, Product, Query, Rotation, Translation
from subspan.kg.vectors.model import Model

_PARTS: dict[str, tuple[Projection, Query]] = {
    "transe": (Identity(), Translation()),
    "transh": (Hyperplane(), Translation()),
    "transr": (Matrix(), Translation()),
    "transd": (Transfer(), Translation()),
    "distmult": (Identity(), Product()),
    "complex": (Identity(), ComplexProduct()),
    "rotate": (Identity(), Rotation()),
}
_METRICS = {metrics.dot: Dot(), metrics.l1: L1(), metrics.l2: L2(), metrics.modulus: Modulus()}


def uses_kernels(model: Model) -> bool:
    """Say whether the kernels serve this model, and not its torch definition."""
    return model.settings.kernels and model.entities.is_cpu


def parts_of(model: Model) -> Parts:
    """Return the model as the kernels see it. The tables are shared, so they follow its updates."""
    projections = np.empty((len(model.relations), 0), np.float32)
    return Parts(
        *_PARTS[model.settings.model],
        _METRICS[model.metric],  # type: ignore[index]
        model.entities.detach().numpy(),
        model.relations.detach().numpy(),
        projections if model.projections is None else model.projections.detach().numpy(),
        model.inverse_signs.numpy(),
        model.settings.normalize,
    )

"""The seven models in torch. Their specs give the formulas and the papers."""

import torch
from torch import Tensor
from torch.nn import functional

from subspan.kg.members.embeddings import metrics
from subspan.kg.members.embeddings.metrics import as_complex, as_pairs, as_rotations
from subspan.kg.members.embeddings.model import Model


class TransE(Model):
    """The relation is a translation."""

    def query(self, head: Tensor, relation: Tensor) -> Tensor:
        return head + relation

    @property
    def metric(self) -> metrics.Metric:
        return metrics.l1 if self.settings.norm == 1 else metrics.l2


class TransH(TransE):
    """Entities are projected on a hyperplane."""

    def project(self, entities: Tensor, projection: Tensor) -> Tensor:
        normal = functional.normalize(projection, dim=-1)
        return entities - (entities * normal).sum(-1, keepdim=True) * normal


class TransR(TransE):
    """Entities are multiplied by a matrix, which starts as the identity."""

    @torch.no_grad()
    def initialize(self, generator: torch.Generator) -> None:
        super().initialize(generator)
        assert self.projections is not None
        self.projections[:] = torch.eye(self.settings.dim, self.relations.shape[1]).flatten()

    def project(self, entities: Tensor, projection: Tensor) -> Tensor:
        return entities @ projection.reshape(*projection.shape[:-2], self.settings.dim, -1)


class TransD(TransE):
    """Each entity is shifted along the relation's projection vector, by its own amount."""

    def project(self, entities: Tensor, projection: Tensor) -> Tensor:
        entity, transfer = entities.chunk(2, dim=-1)
        fitted = functional.pad(entity, (0, projection.shape[-1] - entity.shape[-1]))
        return fitted + (entity * transfer).sum(-1, keepdim=True) * projection


class DistMult(Model):
    """The relation scales each coordinate."""

    def query(self, head: Tensor, relation: Tensor) -> Tensor:
        return head * relation

    @property
    def metric(self) -> metrics.Metric:
        return metrics.dot


class ComplEx(DistMult):
    """DistMult over complex numbers, which lets a relation be asymmetric."""

    def query(self, head: Tensor, relation: Tensor) -> Tensor:
        return as_pairs(as_complex(head) * as_complex(relation))


class RotatE(Model):
    """The relation rotates each complex coordinate."""

    def query(self, head: Tensor, relation: Tensor) -> Tensor:
        return as_pairs(as_complex(head) * as_complex(as_rotations(relation)))

    @property
    def metric(self) -> metrics.Metric:
        return metrics.modulus

"""The seven models."""

import torch
from torch import Tensor
from torch.nn import functional

from subspan.kg.vectors import metrics
from subspan.kg.vectors.metrics import as_complex, as_pairs, as_turns
from subspan.kg.vectors.model import Model
from subspan.kg.vectors.settings import GraphSettings


class TransE(Model):
    """−|h + r − t| (Bordes et al. 2013)."""

    def signs(self) -> list[float]:
        return [-1.0]

    def query(self, head: Tensor, relation: Tensor) -> Tensor:
        return head + relation

    @property
    def metric(self) -> metrics.Metric:
        return metrics.l1 if self.settings.norm == 1 else metrics.l2


class TransH(TransE):
    """TransE within a hyperplane of the relation's: P(e) = e − (e·n) n (Wang et al. 2014)."""

    @classmethod
    def widths(cls, settings: GraphSettings) -> tuple[int, int, int]:
        return settings.dim, settings.dim, settings.dim

    def project(self, entities: Tensor, own: Tensor) -> Tensor:
        normal = functional.normalize(own, dim=-1)
        return entities - (entities * normal).sum(-1, keepdim=True) * normal


class TransR(TransE):
    """TransE in a space of the relation's: P(e) = e·M, starting from the identity (Lin et al. 2015)."""

    @classmethod
    def widths(cls, settings: GraphSettings) -> tuple[int, int, int]:
        width = settings.relation_dim or settings.dim
        return settings.dim, width, settings.dim * width

    @torch.no_grad()
    def initialize(self, generator: torch.Generator) -> None:
        super().initialize(generator)
        assert self.projections is not None
        self.projections[:] = torch.eye(self.settings.dim, self.relations.shape[1]).flatten()

    def project(self, entities: Tensor, own: Tensor) -> Tensor:
        return entities @ own.reshape(*own.shape[:-2], self.settings.dim, -1)


class TransD(TransE):
    """P(e) = e + (e·e_p) r_p, with e cut or padded to fit (Ji et al. 2015). An entity's row is e, then e_p."""

    @classmethod
    def widths(cls, settings: GraphSettings) -> tuple[int, int, int]:
        width = settings.relation_dim or settings.dim
        return 2 * settings.dim, width, width

    def project(self, entities: Tensor, own: Tensor) -> Tensor:
        entity, transfer = entities.chunk(2, dim=-1)
        fitted = functional.pad(entity, (0, own.shape[-1] - entity.shape[-1]))
        return fitted + (entity * transfer).sum(-1, keepdim=True) * own


class DistMult(Model):
    """Σ h·r·t (Yang et al. 2015)."""

    def query(self, head: Tensor, relation: Tensor) -> Tensor:
        return head * relation

    @property
    def metric(self) -> metrics.Metric:
        return metrics.dot


class ComplEx(DistMult):
    """Re Σ h·r·conj(t) (Trouillon et al. 2016)."""

    is_complex = True

    def query(self, head: Tensor, relation: Tensor) -> Tensor:
        return as_pairs(as_complex(head) * as_complex(relation))


class RotatE(Model):
    """−Σ |h·r − t|, where each number of r is scaled to modulus 1 (Sun et al. 2019)."""

    is_complex = True

    def query(self, head: Tensor, relation: Tensor) -> Tensor:
        return as_pairs(as_complex(head) * as_complex(as_turns(relation)))

    @property
    def metric(self) -> metrics.Metric:
        return metrics.modulus


BY_NAME: dict[str, type[Model]] = {
    model.__name__.lower(): model
    for model in (TransE, TransH, TransR, TransD, DistMult, ComplEx, RotatE)
}

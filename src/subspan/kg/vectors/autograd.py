"""The objective in plain torch. This is its specification, and the path that a GPU takes."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from subspan.kg.graph.graph import Graph, pack
from subspan.kg.vectors.metrics import as_complex
from subspan.kg.vectors.model import Model
from subspan.kg.vectors.sampling import Batch
from subspan.kg.vectors.settings import GraphSettings
from subspan.optim.gradients import Gradients
from subspan.optim.updater import take_gradients
from subspan.outer.objective import Probe

_RULED_OUT = (
    -1e30
)  # finite, so that a fact whose rivals are all ruled out has a loss and a gradient of 0


class AutogradGradients:
    """Differentiates the loss of `probe` with autograd. Gradients come out row-sparse."""

    def __init__(self, model: Model, graph: Graph) -> None:
        self._model = model
        self._settings = model.settings
        self._relations = 2 * len(graph.relations)
        if self._settings.filter_negatives:
            self._known = torch.from_numpy(graph.directed_train).to(model.entities.device)

    def __call__(self, batch: Batch) -> tuple[float, Gradients]:
        loss = self.probe(batch).loss
        if loss.requires_grad:
            loss.backward()
        return loss.item(), take_gradients(dict(self._model.named_parameters()))

    def probe(self, batch: Batch) -> Probe:
        """Return the mean over the batch's facts of all terms, and the scores. Of c chunks, f facts and n negatives."""
        model = self._model
        settings = self._settings
        head, relation, tail = batch.facts.unbind(-1)  # [c, f]
        shared = relation[:, :1]  # a model that projects has one relation in a chunk
        heads = model.entity_points(head, shared)
        tails = model.entity_points(tail, shared)
        relations = model.relation_points(relation)
        queries = model.query(heads, relations)  # [c, f, d]
        answers = self._pairwise(queries, tails)
        rivals = model.metric(queries, model.entity_points(batch.negatives, shared))  # [c, f, n]
        rivals = self._filtered(
            rivals, head[..., None], relation[..., None], batch.negatives[:, None]
        )
        if settings.adds_self:
            own = self._filtered(self._pairwise(queries, heads), head, relation, head)
            rivals = torch.cat([rivals, own[..., None]], -1)
        losses = _contest(settings, answers, rivals, settings.is_complete)
        outputs = [answers, rivals]

        if settings.relation_negatives:
            others = batch.relation_negatives[..., None]  # [c, m, 1]
            swapped = model.query(
                model.entity_points(head[:, None], others), model.relation_points(others)
            )
            rivals = self._pairwise(
                swapped, model.entity_points(tail[:, None], others)
            ).mT  # [c, f, m]
            rivals = rivals.masked_fill(others.mT == relation[..., None], _RULED_OUT)
            rivals = self._filtered(rivals, head[..., None], others.mT, tail[..., None])
            losses = losses + _contest(settings, answers, rivals, complete=False)
            outputs.append(rivals)
        if settings.relation_prediction:
            # The score is linear in the relation, and its slope there scores all relations at once.
            slope = model.query(heads * model.inverse_signs, tails)
            scores = (
                slope @ model.relation_points(torch.arange(self._relations, device=head.device)).T
            )
            losses = losses + settings.relation_prediction * (scores.logsumexp(-1) - answers)
            outputs.append(scores)
        if settings.n3:
            for points in (heads, relations, tails):
                moduli = (as_complex(points) if model.is_complex else points).abs()
                losses = losses + settings.n3 * moduli.pow(3).sum(-1)

        is_fact = torch.arange(head.shape[1], device=head.device) < batch.sizes[:, None]
        return Probe((losses * is_fact).sum() / batch.sizes.sum(), int(batch.sizes.sum()), outputs)

    def _pairwise(self, queries: Tensor, tails: Tensor) -> Tensor:
        return self._model.metric(queries.unsqueeze(-2), tails.unsqueeze(-2))[..., 0, 0]

    def _filtered(self, scores: Tensor, head: Tensor, relation: Tensor, tail: Tensor) -> Tensor:
        if not self._settings.filter_negatives:
            return scores
        keys = pack(head, relation, tail, len(self._model.entities))
        places = torch.searchsorted(self._known, keys.contiguous()).clamp_(max=len(self._known) - 1)
        return scores.masked_fill(self._known[places] == keys, _RULED_OUT)


def _contest(settings: GraphSettings, answers: Tensor, rivals: Tensor, complete: bool) -> Tensor:
    """Return the loss of each answer [...] against its rivals [..., n]."""
    if settings.loss == "margin":
        return (settings.margin + rivals - answers[..., None]).relu().mean(-1)
    logits = torch.where(rivals == _RULED_OUT, _RULED_OUT, settings.sharpness * rivals)
    if settings.loss == "self_adversarial":
        weights = logits.detach().softmax(-1)
        return softplus(-answers - settings.margin) + (
            weights * softplus(rivals + settings.margin)
        ).sum(-1)
    odds = logits.logsumexp(-1) - settings.sharpness * answers
    return odds if complete else softplus(odds)

"""The loss in plain torch: the reference for the kernels, and the GPU path without Triton."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from subspan.kg.graph.graph import Graph
from subspan.kg.members.embeddings.metrics import as_complex
from subspan.kg.members.embeddings.model import Model
from subspan.kg.members.embeddings.sampling import Batch
from subspan.kg.members.embeddings.settings import GraphSettings
from subspan.optim.gradients import Gradients
from subspan.optim.updater import take_gradients
from subspan.outer.objective import Probe

# The score of a filtered negative. It is finite, so that a fact whose negatives are all filtered
# has a loss and a gradient of 0.
_FILTERED = -1e30


class AutogradGradients:
    """Differentiates the loss of `probe` with autograd. Gradients come out row-sparse."""

    def __init__(self, model: Model, graph: Graph) -> None:
        self._model = model
        self._settings = model.settings
        self.filter_by(graph)

    def filter_by(self, graph: Graph) -> None:
        """From now on, filter out negatives that form a training fact of this graph."""
        self._graph = graph
        if self._settings.filter_negatives:
            keys = torch.from_numpy(graph.directed_train.to_array())
            self._known = keys.to(self._model.entities.device)

    def __call__(self, batch: Batch) -> tuple[float, Gradients]:
        loss = self.probe(batch).loss
        if loss.requires_grad:
            loss.backward()
        return loss.item(), take_gradients(dict(self._model.named_parameters()))

    def probe(self, batch: Batch) -> Probe:
        """Return a batch's mean loss and scores. Shapes: c chunks of f facts, with n negatives."""
        model = self._model
        settings = self._settings
        head, relation, tail = batch.facts.unbind(-1)  # [c, f]
        shared = relation[:, :1]  # with projections, all facts of a chunk share one relation
        heads = model.entity_points(head, shared)
        tails = model.entity_points(tail, shared)
        relations = model.relation_points(relation)
        queries = model.query(heads, relations)  # [c, f, d]
        answers = self._pairwise(queries, tails)
        negatives = model.metric(queries, model.entity_points(batch.negatives, shared))  # [c, f, n]
        drawn = batch.negatives[:, None]
        negatives = self._filtered(negatives, head[..., None], relation[..., None], drawn)
        if settings.adds_self:
            loops = self._filtered(self._pairwise(queries, heads), head, relation, head)
            negatives = torch.cat([negatives, loops[..., None]], -1)
        losses = _loss(settings, answers, negatives, settings.is_complete)
        outputs = [answers, negatives]

        if settings.relation_negatives:
            others = batch.relation_negatives[..., None]  # [c, m, 1]
            other_heads = model.entity_points(head[:, None], others)
            swapped = model.query(other_heads, model.relation_points(others))
            negatives = self._pairwise(swapped, model.entity_points(tail[:, None], others)).mT
            negatives = negatives.masked_fill(others.mT == relation[..., None], _FILTERED)
            negatives = self._filtered(negatives, head[..., None], others.mT, tail[..., None])
            losses = losses + _loss(settings, answers, negatives, complete=False)
            outputs.append(negatives)
        if settings.relation_prediction:
            # The score is linear in the relation, so its gradient there scores all relations.
            pairs = model.query(heads * model.inverse_signs, tails)
            every = torch.arange(2 * len(self._graph.relations), device=head.device)
            scores = pairs @ model.relation_points(every).T
            losses = losses + settings.relation_prediction * (scores.logsumexp(-1) - answers)
            outputs.append(scores)
        if settings.n3:
            for points in (heads, relations, tails):
                moduli = (as_complex(points) if settings.spec.is_complex else points).abs()
                losses = losses + settings.n3 * moduli.pow(3).sum(-1)

        is_fact = torch.arange(head.shape[1], device=head.device) < batch.sizes[:, None]
        return Probe((losses * is_fact).sum() / batch.sizes.sum(), int(batch.sizes.sum()), outputs)

    def _pairwise(self, queries: Tensor, tails: Tensor) -> Tensor:
        return self._model.metric(queries.unsqueeze(-2), tails.unsqueeze(-2))[..., 0, 0]

    def _filtered(self, scores: Tensor, head: Tensor, relation: Tensor, tail: Tensor) -> Tensor:
        if not self._settings.filter_negatives:
            return scores
        facts = self._graph.facts_of(head, relation, tail).to_array().contiguous()
        places = torch.searchsorted(self._known, facts).clamp_(max=len(self._known) - 1)
        return scores.masked_fill(self._known[places] == facts, _FILTERED)


def _loss(settings: GraphSettings, answers: Tensor, negatives: Tensor, complete: bool) -> Tensor:
    """Return the loss of each answer [...] against its negatives [..., n]."""
    if settings.loss == "margin":
        return (settings.margin + negatives - answers[..., None]).relu().mean(-1)
    logits = torch.where(negatives == _FILTERED, _FILTERED, settings.sharpness * negatives)
    if settings.loss == "self_adversarial":
        weights = logits.detach().softmax(-1)
        missed = softplus(-answers - settings.margin)
        return missed + (weights * softplus(negatives + settings.margin)).sum(-1)
    log_ratio = logits.logsumexp(-1) - settings.sharpness * answers
    return log_ratio if complete else softplus(log_ratio)

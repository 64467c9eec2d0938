"""The reranker's network and loss in torch, as the reference for its kernels."""

import torch
from torch.nn import functional

from subspan.kg.blend.network import ABSENT, CLIP


def forward(network, mean, scale, features, counts, relation):
    """Return the logs of the shares, and the logits, for [query, candidate]."""
    guess = features[..., 0].float()
    inputs = features.float().sub(mean).div_(scale).clamp_(-CLIP, CLIP)
    bias = network["first_bias"] + network["relation_bias"][relation]
    hidden = (inputs @ network["first"]).add_(bias[:, None]).relu_()
    context = (guess + counts).softmax(1)[:, None] @ hidden @ network["context"]
    hidden = (hidden @ network["second"]).add_(context + network["second_bias"]).relu_()
    linear = network["linear"] + network["relation_linear"][relation]
    scores = guess + hidden @ network["last"] + (linear[:, None] @ inputs.mT)[:, 0]
    shares = scores - (scores + counts).logsumexp(1, keepdim=True)

    # The probability's loss is noisy, so its gradient must not reach the ranking.
    fixed = shares.detach()
    masses = (fixed + counts).exp()
    entropy = -(masses * fixed).sum(1, keepdim=True)
    summary = torch.cat([(masses[:, None] @ inputs)[:, 0], entropy], 1)
    bias = network["query_bias"] + network["relation_query_bias"][relation]
    hidden = (summary @ network["query_first"] + bias).relu()
    outputs = hidden @ network["query_last"] + network["query_last_bias"]
    offset = outputs[:, :1] + (guess + counts).logsumexp(1, keepdim=True)
    return shares, fixed * outputs[:, 1:].tanh().exp() + offset


def loss(shares, logits, counts, is_answer, weights, ratios):
    competitors = (shares + counts).masked_fill(is_answer, ABSENT).logsumexp(1, keepdim=True)
    ranking = (functional.softplus(competitors - shares) * is_answer * counts.exp()).sum()
    held = functional.logsigmoid(logits) + ratios.log()[:, None]
    weights = weights[:, None] * counts.exp()
    return ranking + functional.binary_cross_entropy_with_logits(held, is_answer.float(), weights, reduction="sum")

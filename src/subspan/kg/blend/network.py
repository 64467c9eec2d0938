"""The reranker in torch.

A network scores each candidate with two layers over its features, which correct the fixed guess.
The second layer also sees a summary of the query's other candidates. A softmax turns the scores
into shares, by which the candidates are ranked.

Most queries lack no answer, so a share is not a probability. A small second network reads the
features of the leading candidates, and gives the query an offset and a slope. Those turn the logs
of the shares into logits, and keep their order.

The last layers start at zero, so an untrained reranker returns the fixed guess.
"""

import torch
from torch import Tensor, nn

from subspan.kg.blend.reranker import CLIP, Weights

_QUERY_WIDTH = 32


class RerankerNetwork(nn.Module):
    """Several networks. Each parameter has a first axis for them."""

    mean: Tensor
    scale: Tensor

    def __init__(
        self, sample: Tensor, relations: int, networks: int, width: int, random: torch.Generator
    ) -> None:
        """`sample` has rows of features, by which the inputs are standardised."""
        super().__init__()
        self.networks = networks
        features = sample.shape[1]
        self.register_buffer("mean", sample.mean(0))
        self.register_buffer("scale", sample.std(0, correction=0).clamp(min=0.1))
        drawn = {
            "first": (features, width),
            "second": (width, width // 2),
            "query_first": (features + 1, _QUERY_WIDTH),
        }
        zero = {
            "first_bias": (width,),
            "relation_bias": (relations, width),
            "context": (width, width // 2),
            "second_bias": (width // 2,),
            "last": (width // 2,),
            "linear": (features,),
            "relation_linear": (relations, features),
            "query_bias": (_QUERY_WIDTH,),
            "relation_query_bias": (relations, _QUERY_WIDTH),
            "query_last": (_QUERY_WIDTH, 2),
            "query_last_bias": (2,),
        }
        for name, shape in drawn.items():
            values = torch.randn(networks, *shape, generator=random) / shape[0] ** 0.5
            self.register_parameter(name, nn.Parameter(values))
        for name, size in zero.items():
            self.register_parameter(name, nn.Parameter(torch.zeros(networks, *size)))

    def weights(self) -> Weights:
        """Return the arrays that `Reranker` takes, which share this module's memory."""
        return {name: tensor.numpy() for name, tensor in self.state_dict().items()}

    def network(self, number: int) -> dict[str, Tensor]:
        """Return one network's parameters, as leaves that share this module's memory."""
        return {name: p.detach()[number].requires_grad_() for name, p in self.named_parameters()}

    def forward(
        self, network: Weights, features: Tensor, counts: Tensor, relation: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the logs of the shares, and the logits, for [query, candidate].

        Candidates may be a sample. `counts` has the log of how many candidates each one represents,
        and ABSENT in an empty place.
        """
        guess = features[..., 0].float()
        inputs = features.float().sub(self.mean).div_(self.scale).clamp_(-CLIP, CLIP)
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

"""An eighth model, which subspan does not know of: a spec and a definition are all that it takes."""

from subspan.kg.members.embeddings import metrics, specs
from subspan.kg.members.embeddings.kernels import queries
from subspan.kg.members.embeddings.model import Model


class ToySpec(specs.ModelSpec):
    """−‖h ∘ r − t‖: the relation scales the head, and the tail should be near the result."""

    name = "toy"
    definition = "toy_model:Toy"
    query = queries.Product()
    metrics = (specs.L2,)
    query_formula = "point(h) * rel_embeddings[r]"


class Toy(Model):
    def query(self, head, relation):
        return head * relation

    @property
    def metric(self):
        return metrics.l2

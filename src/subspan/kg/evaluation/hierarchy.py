"""What kind of error a wrong answer is, by a class hierarchy."""

import logging

import numpy as np

from subspan.kg.graph.facts import Facts, Ids
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.hierarchy import Ontology
from subspan.kg.ranking.kernels import RankCounts

log = logging.getLogger(__name__)
ERRORS = ("generalisation", "specialisation", "misclassification")


def warn_of_gaps(ontology: Ontology, graph: Graph, facts: Facts) -> None:
    """Name the classes that the ontology lacks, among relations whose answers it mostly has."""
    relations = np.unique(facts.relation).tolist()
    answers = [set(graph.known.of_relations(relation).tail.tolist()) for relation in relations]
    classes = [some for some in answers if 2 * len(some & ontology.classes) >= len(some)]
    if lacking := sorted(set().union(*classes) - ontology.classes):
        shown = [graph.entities[i] for i in lacking[:5]] + (["..."] if len(lacking) > 5 else [])
        message = "The ontology lacks %d class(es), whose errors are misclassifications: %s"
        log.warning(message, len(lacking), ", ".join(shown))
    elif not classes and max(ontology.classes, default=0) >= 0:
        log.warning(
            "Most answers of the ranked relations are not in the ontology. "
            "Check its names, and `relation`."
        )


def kinds_of_error(ontology: Ontology, answers: Ids, rank_counts: RankCounts) -> Ids:
    """Return for each fact and setting the place of its error in ERRORS, or −1 if it is first."""
    is_wrong = rank_counts.ranks > 1
    competitors = rank_counts.competitors[is_wrong].tolist()
    truths = answers[np.nonzero(is_wrong)[0]].tolist()
    kinds = np.full(is_wrong.shape, -1)
    is_general = ontology.is_above(competitors, truths)
    is_special = ontology.is_above(truths, competitors)
    kinds[is_wrong] = np.where(is_general, 0, np.where(is_special, 1, 2))
    return kinds

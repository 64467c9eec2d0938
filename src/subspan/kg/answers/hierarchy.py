"""What kind of error a wrong answer is, by a class hierarchy."""

import logging

import numpy as np

from subspan.kg.evaluation.ranks import Standings
from subspan.kg.graph.graph import Graph, Ids
from subspan.kg.graph.ontology import Ontology

log = logging.getLogger(__name__)
ERRORS = ("generalisation", "specialisation", "misclassification")


def warn_of_gaps(ontology: Ontology, graph: Graph, keys: Ids) -> None:
    """Name the classes that the ontology lacks: the other answers of those relations whose answers it mostly has."""
    size = len(graph.entities)
    lacking = set[int]()
    is_used = False
    for relation in np.unique(keys // size**2).tolist():
        facts = graph.known[
            slice(*np.searchsorted(graph.known, [relation * size**2, (relation + 1) * size**2]))
        ]
        answers = set(np.unique(facts % size).tolist())
        if 2 * len(answers & ontology.classes) >= len(answers):
            lacking = lacking | (answers - ontology.classes)
            is_used = True
    if lacking:
        shown = ", ".join(graph.entities[i] for i in sorted(lacking)[:5]) + ", ..." * (
            len(lacking) > 5
        )
        log.warning(
            "The ontology lacks %d class(es), whose errors are misclassifications: %s",
            len(lacking),
            shown,
        )
    elif not is_used and max(ontology.classes, default=0) >= 0:
        log.warning(
            "Most answers of the ranked relations are not in the ontology. Check its names, and --relation."
        )


def kinds_of_error(ontology: Ontology, answers: Ids, standings: Standings) -> Ids:
    """Return for each fact and setting the place of its error among ERRORS, or −1 where it ranks first."""
    is_wrong = standings.ranks > 1
    rivals = standings.rivals[is_wrong].tolist()
    truths = answers[np.nonzero(is_wrong)[0]].tolist()
    kinds = np.full(is_wrong.shape, -1)
    is_general = ontology.is_above(rivals, truths)
    is_special = ontology.is_above(truths, rivals)
    kinds[is_wrong] = np.where(is_general, 0, np.where(is_special, 1, 2))
    return kinds

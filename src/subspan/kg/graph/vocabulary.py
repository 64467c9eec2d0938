"""Names that belong to RDF and OWL themselves, rather than to the data."""

from collections.abc import Sequence

import numpy as np

from subspan.kg.graph.facts import Flags

OWL = "http://www.w3.org/2002/07/owl#"
RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
RDFS = "http://www.w3.org/2000/01/rdf-schema#"


def are_syntax_entities(names: Sequence[str]) -> Flags:
    """Say of each name whether it is a blank node, or a term such as `owl:Class`."""
    prefixes = ("_:", OWL, RDF, RDFS, "owl:", "rdf:", "rdfs:", f"<{OWL}", f"<{RDF}", f"<{RDFS}")
    return np.fromiter((name.startswith(prefixes) for name in names), np.bool_, len(names))


def are_syntax_relations(names: Sequence[str]) -> Flags:
    """Say of each relation whether it is one of OWL's. `owl:sameAs` is about the data."""
    prefixes = (OWL, "owl:", f"<{OWL}")
    return np.array([name.startswith(prefixes) and "sameAs" not in name for name in names], bool)

"""What the audit needs to know of a graph, besides its facts."""

from typing import NamedTuple, Self

import numpy as np

from subspan.kg.graph.facts import Flags, Ids
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.schema import tables_of
from subspan.kg.matching.names import spellings_of


class Layout(NamedTuple):
    """Which relations are the columns of tables, and which entities are only text."""

    tables: list[Ids]
    """The rows of each table, in order."""
    is_column: Flags
    """Whether each relation is one. Then only a fact's tail can be wrong."""
    is_text: Flags
    """Whether each entity's name was typed, so that it can have a typing error. Ids cannot."""

    @classmethod
    def of(cls, graph: Graph) -> Self:
        """Work it out."""
        tables = tables_of(graph)
        is_column = np.zeros(len(graph.relations), np.bool_)
        is_text = (
            np.ones(len(graph.entities), np.bool_) if tables else ~spellings_of(graph).is_opaque
        )
        is_text[list(graph.entities.labels)] = False
        for rows, relations in tables:
            is_column[relations] = True
            is_text[rows] = False
        for table in graph.schema.tables if graph.schema else ():
            for relation in graph.relations.ids(each.relation for each in table.references):
                is_text[graph.facts.of_relations(relation).tail] = False
        return cls([table.rows for table in tables], is_column, is_text)

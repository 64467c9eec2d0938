"""The entity store, which says where each entity's vector is."""

from dataclasses import dataclass
from typing import Any, TypeVar

Array = TypeVar("Array")


@dataclass(frozen=True)
class EntityStore:
    """Hands a step or a query the rows that it needs, under local ids.

    Whoever reads a vector asks `rows` for its place in `table`, and gradients name those places.
    The number of entities is `count`, and never the table's length. This store keeps every entity
    in one array, in order.
    """

    count: int
    table: Any
    """A NumPy array for the kernels, or a tensor for the torch definitions."""

    def rows(self, entities: Array) -> Array:
        """Return the rows of `table` that hold these entities."""
        return entities

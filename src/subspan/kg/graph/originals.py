"""What a graph keeps of its merged names, so that a merge can be reversed."""

import io
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from subspan.kg.graph.attributes import KINDS, Attributes
from subspan.kg.graph.same import Pair

_PARTS = ("head", "relation", "tail")
_FACTS = pl.Schema(
    dict.fromkeys(_PARTS, pl.String)
    | {"is_false": pl.Boolean, "is_dropped": pl.Boolean}
    | {"retracted_head": pl.String, "retracted_tail": pl.String}
)
_PREFIX = "original_"


@dataclass(frozen=True, eq=False)
class Originals:
    """The pairs that were merged, and the facts and attributes of their names as they came."""

    pairs: list[Pair]
    facts: pl.DataFrame
    """`head`, `relation`, `tail`, `is_false`, and `is_dropped` if the merge removed the fact.

    If it was retracted under other names, those are its `retracted_head` and `retracted_tail`.
    """
    attributes: Attributes

    def updated(self, facts: pl.DataFrame, attributes: Attributes) -> "Originals":
        """Add later facts and attributes, which replace earlier ones."""
        both = pl.concat([self.facts, facts]).unique(_PARTS, keep="last", maintain_order=True)
        return Originals(self.pairs, both, self.attributes.updated(attributes))

    def to_state(self) -> dict[str, NDArray[np.uint8]]:
        """Return the parts as the bytes of JSON."""
        texts = {"pairs": json.dumps(self.pairs), "facts": self.facts.write_ndjson() or "\n"}
        state = {name: np.frombuffer(text.encode(), np.uint8) for name, text in texts.items()}
        state |= self.attributes.to_state()
        return {_PREFIX + name: array for name, array in state.items()}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self | None:
        """Undo `to_state`. Return None for a graph without merges."""
        names = (name for name in ("pairs", "facts", *KINDS) if _PREFIX + name in state)
        own = {name: state[_PREFIX + name] for name in names}
        if not own:
            return None
        pairs = list(map(tuple, json.loads(own["pairs"].tobytes())))
        facts = pl.read_ndjson(io.BytesIO(own["facts"].tobytes()), schema=_FACTS)
        return cls(pairs, facts, Attributes.from_state(own))

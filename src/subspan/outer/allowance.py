"""When a search is due. Work is counted in examples and never timed, so a resume is exact."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_MOST_CAUTION = 64


@dataclass
class Allowance:
    """Training earns work that searches may spend. With no `share`, there is always enough."""

    share: float | None
    saved: float = 0
    caution: int = 1
    """A search waits for this many times its cost. That doubles with each refused correction."""

    def earn(self, examples: int) -> None:
        """Hear that so many examples were trained on."""
        if self.share:
            self.saved += examples * self.share / (1 - self.share)

    def covers(self, cost: float) -> bool:
        """Say whether a search of that cost is due."""
        return not self.share or self.saved >= cost * self.caution

    def spend(self, cost: float, is_accepted: bool) -> None:
        """Hear how a search ended."""
        if self.share:
            self.saved = min(self.saved - cost * self.caution, cost)
            self.caution = 1 if is_accepted else min(2 * self.caution, _MOST_CAUTION)

    def state_dict(self) -> dict[str, Any]:
        """Return the savings and the caution."""
        return {"saved": self.saved, "caution": self.caution}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from what `state_dict` returned."""
        vars(self).update(state)

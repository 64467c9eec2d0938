"""Copy weights and optimizer state to a larger graph, and initialize the new rows."""

import logging
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from subspan.kg.graph.change import Change
from subspan.kg.graph.facts import Facts
from subspan.kg.members.embeddings.model import Model
from subspan.kg.members.embeddings.predictor import VectorPredictor
from subspan.runs.folder import RunFolder
from subspan.runtime.errors import DamagedFile

log = logging.getLogger(__name__)
_BLOCK = 2**12  # facts


class WarmStart:
    """Initializes `model`, which is sized for the changed graph, from an earlier run."""

    def __init__(self, earlier: VectorPredictor, change: Change, model: Model) -> None:
        self._old = earlier.graph
        self._new = change.graph
        self._added = change.train
        self._model = model
        self._weights = earlier.vectors.weights()
        self._old_entities = model.store.rows(torch.arange(len(self._old.entities)))

    def _new_rows(self, name: str) -> Tensor:
        """Map the rows of an old table to the new one. Inverse relations move: they come last."""
        if name == "entities":
            return self._old_entities
        rows = torch.arange(len(self._weights[name]))
        before = len(self._old.relations)
        return rows % before + rows // before * len(self._new.relations)

    @torch.no_grad()
    def copy_weights(self) -> None:
        """Copy the earlier model's rows into the new model."""
        model = self._model
        # With its old vector, a merged name would compete with its entity in every ranking.
        unused = model.store.rows(torch.from_numpy(self._new.entities.unused))
        fresh = model.entities[unused]
        for name, table in model.named_parameters():
            table[self._new_rows(name)] = torch.from_numpy(self._weights[name]).to(table.device)
        model.entities[unused] = fresh

    def optimizer_state(self, folder: RunFolder) -> dict[str, dict[str, Any]]:
        """Return the state that the earlier run ended with, with zeros for new rows.

        Without it, the first steps would be as large as a fresh run's, and undo what was learned.
        """
        try:
            checkpoint = folder.load_checkpoint()
        except DamagedFile:
            checkpoint = None
        if checkpoint is None:
            message = "%s has no whole checkpoint, so old facts will be kept less well."
            log.warning(message, folder.path)
            return {}
        states: dict[str, dict[str, Any]] = checkpoint["updater"]["rule"]
        for name, state in states.items():
            rows = self._new_rows(name)
            for key, value in state.items():
                if isinstance(value, Tensor) and value.ndim and len(value) == len(rows):
                    grown = value.new_zeros(len(getattr(self._model, name)), *value.shape[1:])
                    state[key] = grown.index_copy_(0, rows, value)
        return states

    @torch.no_grad()
    def start_relations(self) -> None:
        """Start each new relation at the mean of t − h, or of t·conj(h), over its old entities."""
        model = self._model
        facts: Facts = self._added
        if model.settings.inverses != "tied":
            facts += facts.inverses()
        head, _, tail = facts.ids()
        is_new = facts.forward_relation >= len(self._old.relations)
        facts = facts[is_new & (np.maximum(head, tail) < len(self._old.entities))]
        length = model.relations[: len(self._old.relations)].norm(dim=1).median()
        for relation in np.unique(facts.relation).tolist():
            examples = facts[facts.relation == relation]
            head, relations, tail = self._ids(examples[:: len(examples) // _BLOCK + 1])
            heads, tails = (model.entity_points(ids, relations[:1]) for ids in (head, tail))
            mean = model.query(heads * model.inverse_signs, tails).mean(0)
            if not model.settings.spec.is_translation:
                mean = functional.normalize(mean, dim=0) * length
            model.relations[relation] = mean

    @torch.no_grad()
    def start_entities(self) -> None:
        """Start each newly trained entity at the mean of its queries, such as h + r.

        This works only if queries and entities are in the same space.
        """
        model = self._model
        settings = model.settings
        if settings.spec.changes_space or settings.relation_dim not in (None, settings.dim):
            return
        is_old = np.zeros(len(self._new.entities), np.bool_)
        is_old[: len(self._old.entities)] = self._old.is_trained
        facts = self._added + self._added.inverses()
        head, _, tail = facts.ids()
        has_old_relation = facts.forward_relation < len(self._old.relations)
        facts = facts[is_old[head] & ~is_old[tail] & has_old_relation]
        heads, relations, tails = self._ids(facts)
        new, slots, counts = tails.unique(return_inverse=True, return_counts=True)
        totals = model.entities.new_zeros(len(new), model.relations.shape[1])
        length = model.entities.norm(dim=1)[self._old_entities].median()
        for start in range(0, len(facts), _BLOCK):
            block = slice(start, start + _BLOCK)
            points = model.entity_points(heads[block, None], relations[block, None])
            queries = model.query(points, model.relation_points(relations[block, None]))[:, 0]
            if settings.spec.is_bilinear:  # the length of a bilinear query has no meaning
                queries = functional.normalize(queries) * length
            totals.index_add_(0, slots[block], queries)
        model.entities[model.store.rows(new), : totals.shape[1]] = totals / counts[:, None]

    def _ids(self, facts: Facts) -> tuple[Tensor, Tensor, Tensor]:
        return facts.converted(lambda a: torch.tensor(a, device=self._model.entities.device)).ids()

"""A graph's attributes, made ready for the witnesses, and the test of which are worth hearing."""

import logging
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from subspan.kg.graph.adjacency import Adjacency, adjacency_of
from subspan.kg.graph.facts import Facts, Flags, Ids, groups
from subspan.kg.graph.graph import Graph
from subspan.kg.members.member import Witness
from subspan.kg.members.numbers import Measures, NumberWitness, measures_of
from subspan.kg.members.similarity.member import Likeness
from subspan.kg.members.similarity.spaces import BagSpace, VectorSpace
from subspan.kg.members.text.encoded import EncodedWitness
from subspan.kg.members.text.encoder import Encodings, encode_again
from subspan.kg.members.text.words import Words, WordWitness, texts_of, words_of
from subspan.runtime import progress

log = logging.getLogger(__name__)
_TRIED = 2000  # facts
_CONVINCING = 4  # standard errors
_STAND_INS = 5
_CALLED = {
    "words": "The words of the labels and text",
    "encoded": "The encoder's vectors",
    "types": "Pairs of types",
    "numbers": "The numbers",
}


class Content:
    """What does not depend on the facts is computed once, and shared by all folds."""

    def __init__(
        self, graph: Graph, kinds: Sequence[str] = (), encodings: Encodings | None = None
    ) -> None:
        self._graph = graph
        self.kinds = tuple(kinds)
        """Those of the witnesses that are heard, in order."""
        self.encodings = encodings

    @classmethod
    def relevant(cls, graph: Graph, encodings: Encodings | None) -> "Content":
        """Return the kinds of attribute that say something of a graph's facts.

        Features that are only noise would cost the weigher some accuracy, so each kind must first
        tell facts that it has not seen from the same facts with their tails shuffled.
        """
        attributes = graph.attributes
        offered = {
            "words": (attributes.labels.height or attributes.text.height)
            and texts_of(graph).height,
            "encoded": encodings,
            "types": attributes.types.height,
            "numbers": attributes.numbers.height,
        }
        content = cls(graph, [kind for kind, rows in offered.items() if rows], encodings)
        if not content.kinds:
            return content
        more = graph.train.sample(min(max(_TRIED - len(graph.valid), 0), len(graph.train) // 4))
        tried = (graph.valid.sample(_TRIED) + more).index()
        rest = graph.with_splits(graph.train.without(more))
        witnesses = content.witnesses(rest, adjacency_of(rest.directed_train))
        for kind, witness in witnesses.items():
            progress.announce(f"Trying the {kind}")
            if _significance(witness, tried) < _CONVINCING:
                log.info(
                    "%s do not tell which entities are linked, and are not weighed.", _CALLED[kind]
                )
                content.kinds = tuple(other for other in content.kinds if other != kind)
        return content

    def for_graph(self, graph: Graph) -> "Content":
        """Return the same kinds, of a graph with other entities or attributes."""
        encodings = self.encodings if "encoded" in self.kinds else None
        return Content(graph, self.kinds, encodings and encode_again(graph, self._graph, encodings))

    def stand_ins(self, entities: Ids, is_wanted: Flags) -> dict[int, Ids]:
        """Return for each entity the wanted ones that are most like it, by text or by types."""
        found: dict[int, Ids] = {}
        for space in (self._types, self._words.whole):  # the later wins
            rows = space.nearest(entities, is_wanted, _STAND_INS).entities
            pairs = zip(entities.tolist(), rows, strict=True)
            found |= {entity: others[others >= 0] for entity, others in pairs if others[0] >= 0}
        return found

    def witnesses(
        self, graph: Graph, adjacency: Adjacency, proposals: int = 0
    ) -> dict[str, Witness]:
        """Return the witness of each kind, for a graph with the same entities.

        Those of text each propose that many entities for being like the head.
        """
        makers: dict[str, Callable[[], Witness]] = {
            "words": lambda: WordWitness(graph, adjacency, self._words, proposals),
            "encoded": lambda: EncodedWitness(graph, adjacency, self._encoded, proposals),
            "types": lambda: Likeness(graph, adjacency, self._types, "its types", 0),
            "numbers": lambda: NumberWitness(graph, adjacency, self._measures),
        }
        return {kind: makers[kind]() for kind in self.kinds}

    @cached_property
    def _words(self) -> Words:
        progress.announce("Indexing the text")
        return words_of(self._graph)

    @cached_property
    def _encoded(self) -> VectorSpace:
        assert self.encodings
        return VectorSpace(self.encodings.vectors.astype(np.float32))

    @cached_property
    def _types(self) -> BagSpace:
        # Types that are facts are evidence already, and may be held out.
        graph = self._graph
        declared = graph.with_splits(graph.train.sample(0)).declared
        rarity = np.log((declared.is_typed.sum() + 1) / declared.sizes, dtype=np.float32)
        shape = len(graph.entities), len(declared.sizes)
        return BagSpace(declared.entities, declared.types, rarity[declared.types], shape)

    @cached_property
    def _measures(self) -> Measures:
        return measures_of(self._graph)


def _significance(witness: Witness, facts: Facts) -> float:
    """Return by how many standard errors the best feature favours facts over shuffled ones.

    Tails are shuffled within a relation, so whatever depends on one end alone cancels out.
    """
    random = np.random.default_rng(0)
    heads, relations, tails = facts.ids()
    nobody = np.zeros(len(witness.graph.entities), np.bool_)
    gains = [np.zeros((1, witness.paired))]
    for relation, rows in groups(relations).items():
        pairs = np.stack([tails[rows], random.permutation(tails[rows])], 1)
        features = witness.testify(heads[rows], relation, pairs, nobody).describe(pairs)
        gain = (features[:, 0] - features[:, 1])[:, 1 : 1 + witness.paired]
        is_fair = (pairs != heads[rows, None]).all(1)
        is_fair &= ~witness.graph.train.holds(facts.like(heads[rows], relation, pairs[:, 1]))
        gains.append(gain[is_fair])
    gain = np.concatenate(gains)
    return float(np.max(gain.sum(0) / np.sqrt(np.square(gain).sum(0) + 1e-12)))

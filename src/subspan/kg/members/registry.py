"""The members that a blend may have."""

from subspan.kg.members.commonest import Commonest
from subspan.kg.members.embeddings.member import Embeddings
from subspan.kg.members.frequency import Frequency
from subspan.kg.members.hierarchy import HierarchyMember
from subspan.kg.members.member import Member
from subspan.kg.members.numbers import NumberMember
from subspan.kg.members.rules.member import RuleMember
from subspan.kg.members.structure import Structure
from subspan.kg.members.text.encoded import EncoderMember
from subspan.kg.members.text.words import WordMember
from subspan.kg.members.types import TypeMember

# They propose in this order. The rules propose last, because then one walk over the graph gives
# both their proposals and their features.
MEMBERS: list[type[Member]] = [
    Embeddings,
    Frequency,
    WordMember,
    EncoderMember,
    TypeMember,
    NumberMember,
    HierarchyMember,
    Commonest,
    RuleMember,
    Structure,
]

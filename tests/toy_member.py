"""A member from outside subspan. The member contract tests add it to `MEMBERS`, in one line."""

import numpy as np

from subspan.kg.members.member import Member


class Namesakes(Member):
    """Proposes entities whose names have the head's number, such as `b7` for `a7`."""

    name = "namesakes"

    def __init__(self, evidence):
        super().__init__(evidence)
        digits = ["".join(filter(str.isdigit, name.partition("_")[0])) for name in self.graph.entities]
        self.numbers = np.unique(digits, return_inverse=True)[1]

    def propose(self, queries, given):
        is_namesake = self.numbers[queries.heads, None] == self.numbers
        found = np.where(is_namesake, np.arange(len(self.numbers)), -1)
        return self.evidence.new_answers(queries.heads, queries.relation, given, found, 2)

    def features(self, queries, candidates):
        return {"same_number": self.numbers[queries.heads, None] == self.numbers[candidates]}

    def reason(self, head, relation, tail):
        return "their names have one number" if self.numbers[head] == self.numbers[tail] else None

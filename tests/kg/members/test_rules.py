"""Walks, counts and mined bodies, against naive versions on small graphs."""

import itertools
from collections import Counter, defaultdict

import numpy as np
import pytest
from graphs import graph_of, random_graph, triples

from subspan.kg.graph.adjacency import adjacency_of
from subspan.kg.members.evidence import Evidence
from subspan.kg.members.rules import walk
from subspan.kg.members.rules.member import RuleMember
from subspan.kg.members.rules.mine import mine_rules
from subspan.kg.members.rules.rules import BAND_EDGES, longest_body, smoothed
from subspan.kg.members.settings import MemberSettings, RuleSettings
from subspan.runtime import machine

EVERYTHING = {"bodies": 10**4, "mined": 10**4, "counted": 10**4, "paths": 10**4}


def mined(graph, **settings):
    adjacency = adjacency_of(graph.directed_train)
    rules = mine_rules(graph.directed_train, adjacency, RuleSettings(**EVERYTHING | settings), seed=0)
    return RuleMember(Evidence(graph, MemberSettings()), rules)


def answers_in(facts):
    answers = defaultdict(list)
    for head, relation, tail in facts:
        answers[head, relation].append(tail)
    return answers


def naive_walk(answers, head, steps, floor):
    chances = {head: 1.0}
    for length, step in enumerate(steps, 1):
        reached = Counter()
        for entity, chance in chances.items():
            tails = answers[entity, step]
            if tails and chance / len(tails) > floor:
                reached.update(dict.fromkeys(tails, chance / len(tails)))
        chances = {entity: chance for entity, chance in reached.items() if entity != head or length == 1}
    return chances


def bands(chance):
    """A probability such as 1/6 lies on an edge, where rounding decides."""
    return {int((chance * factor < BAND_EDGES).sum()) for factor in (0.9999, 1.0001)}


def rules_of(rules, relation):
    return range(*rules.span(relation).indices(len(rules.bodies)))


@pytest.mark.parametrize("floor", [0, 0.0713])
def test_confidences_are_counted_with_each_fact_taken_out(floor):
    graph = random_graph(entities=12, relations=2, facts=70)
    rules = mined(graph, floor=floor).rules
    facts = triples(graph.directed_train)
    assert len(rules.bodies) > 100
    for relation in range(4):
        expected = defaultdict(Counter)
        for head, _, tail in (fact for fact in facts if fact[1] == relation):
            answers = answers_in(set(facts) - {(head, relation, tail), (tail, (relation + 2) % 4, head)})
            for rule in rules_of(rules, relation):
                for entity, chance in naive_walk(answers, head, rules.steps(rule), floor).items():
                    if entity not in answers[head, relation]:
                        expected[rule].update(tries=1, hits=entity == tail)
                        expected[rule].update(bands(chance) if len(bands(chance)) == 1 else ())
        for rule in rules_of(rules, relation):
            assert (rules.support[rule], rules.tries[rule].sum()) == (expected[rule]["hits"], expected[rule]["tries"])
            assert all(rules.tries[rule, band] >= expected[rule][band] for band in range(len(BAND_EDGES)))


@pytest.mark.parametrize("longest", [1, 2, 3, 4])
def test_every_body_of_a_simple_path_is_found(longest):
    graph = random_graph(entities=14, relations=2, facts=40)
    rules = mined(graph, longest=longest, floor=0).rules
    facts = triples(graph.directed_train)

    def bodies(stops, steps, tail):
        for head, step, entity in facts:
            if head == stops[-1] and entity == tail:
                yield (*steps, step)
            elif head == stops[-1] and entity not in stops and len(steps) + 1 < longest:
                yield from bodies([*stops, entity], [*steps, step], tail)

    for relation in range(4):
        found = {tuple(rules.steps(rule)) for rule in rules_of(rules, relation) if rules.support[rule]}
        expected = {body for h, r, t in facts if r == relation and h != t for body in bodies([h], [], t)}
        assert found >= expected - {(relation,)}
        assert all(len(body) <= longest for body in found)


def test_summaries_and_proposals_are_the_naive_ones():
    graph = random_graph(entities=30, relations=2, facts=130)
    member = mined(graph, floor=0, bodies=30)
    rules = member.rules
    confidence = smoothed(rules.hits, rules.tries)
    answers = answers_in(triples(graph.directed_train))
    heads = np.arange(30)
    given = np.stack([(heads + 1) % 30, np.full(30, -1)], 1)
    candidates, summaries = member.walk_from(heads, 3, given, 30)
    for head in heads:
        found = defaultdict(list)
        for rule in rules_of(rules, 3):
            for entity, chance in naive_walk(answers, head, rules.steps(rule), 0).items():
                if rules.support[rule]:
                    found[entity].append(sorted(confidence[rule, list(bands(chance))]))
        proposed = [entity for entity in candidates[head, 2:] if entity >= 0]
        assert len(set(proposed)) == len(proposed)
        assert set(proposed) >= found.keys() - {*answers[head, 3], given[head, 0]}
        assert not set(proposed) & {*answers[head, 3], given[head, 0]}
        for entity, summary in zip(candidates[head], summaries[head], strict=True):
            bounds = []
            for end in (0, -1):
                values = np.sort([each[end] for each in found[entity]] + [0] * 3)[::-1]
                bounds.append([len(found[entity]), values.sum(), values @ values, *values[:3]])
            places = [walk.COUNT, walk.SUM, walk.SQUARES, walk.BEST, walk.SECOND, walk.THIRD]
            assert (summary[places] >= np.array(bounds[0]) - 1e-5).all()
            assert (summary[places] <= np.array(bounds[1]) + 1e-5).all()


def test_nearness_sums_a_walk_over_all_facts():
    graph = random_graph(entities=30, relations=2, facts=80)
    heads, _, tails = graph.directed_train.ids()
    links = np.zeros((30, 30))
    np.add.at(links, (heads, tails), 1)
    steps = links / links.sum(1, keepdims=True).clip(1)
    head = heads[0]
    chances = np.eye(30)[head]
    expected = np.zeros(30)
    for _ in range(walk.new_walk(1, 0).wandered):
        chances = chances @ steps
        expected += chances
        chances[head] = 0
    _, summaries = mined(graph, floor=0, bodies=1).walk_from(np.array([head]), 0, np.arange(30)[None], 1)
    np.testing.assert_allclose(summaries[0, :30, walk.NEARNESS], expected, rtol=1e-4)


def test_no_entity_is_reached_twice_at_a_floor_of_zero():
    member = mined(random_graph(), floor=0, bodies=1)
    member.walk_from(np.array([3]), 0, np.array([[-1]]), 1)
    scratch = member._walk()
    for reached, size in zip(scratch.reached, scratch.sizes, strict=True):
        assert len(set(reached[:size])) == size


def test_a_path_is_made_of_other_facts_and_follows_its_rule():
    graph = random_graph(entities=12, relations=2, facts=70)
    member = mined(graph)
    known = set(triples(graph.train))
    count = 0
    for row in range(0, len(graph.directed_train), 5):
        fact = graph.directed_train[row : row + 1]
        ((head, relation, tail),) = triples(fact.forward())
        for path in member.paths(fact, 4):
            count += 1
            facts = triples(path.facts)
            assert set(facts) <= known - {(head, relation, tail)}
            stops = [head]
            for h, _, t in facts:
                assert stops[-1] in (h, t)
                stops.append(h + t - stops[-1])
            assert stops[-1] == tail
            variables = dict(zip(stops, ["X", *"AB"[: len(facts) - 1], "Y"], strict=True))
            atoms = ", ".join(f"r{r}({variables[h]}, {variables[t]})" for h, r, t in facts)
            assert path.rule == f"r{relation}(X, Y) <= {atoms}"
    assert count > 40


def test_rules_do_not_depend_on_threads():
    graph = random_graph(entities=60, relations=4, facts=900)
    found = []
    for threads in (1, 3):
        with machine.using_threads(threads):
            rules = mined(graph, mined=20, counted=50, paths=30, bodies=40).rules
        found.append([part.tolist() for part in (rules.starts, rules.bodies, rules.hits, rules.tries)])
    assert found[0] == found[1]


def test_bodies_are_shortened_to_fit_their_number():
    relations = 3200
    assert longest_body(2 * relations) == 4
    last = relations - 1
    rings = [(6 * k + i, last, 6 * k + i + 1) for k, i in itertools.product(range(3), range(4))]
    graph = graph_of(18, relations, rings + [(6 * k, 0, 6 * k + 4) for k in range(3)])
    rules = mined(graph, longest=8).rules
    assert [rules.steps(rule) for rule in rules_of(rules, 0) if rules.support[rule]] == [[last] * 4]

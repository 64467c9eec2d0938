"""Finding duplicates: on graphs whose right answer is known by construction, and on public data."""

import itertools
import json
import random
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from subspan import kg
from subspan.kg.io.read import read_facts
from subspan.kg.matching.blocking import candidates
from subspan.kg.matching.differences import Difference, NameComparer
from subspan.kg.matching.groups import Links, clustered
from subspan.kg.matching.names import spellings_of
from subspan.runtime.errors import InputError

WORLD = Path(__file__).parents[2] / "examples" / "world.tsv"
QUICK = {"blend.steps": 50, "blend.networks": 1, "blend.folds": 1}


def pairs_in(table):
    return set(map(frozenset, table.select("head", "tail").rows()))


def closure(pairs):
    groups = {}
    for pair in pairs:
        joined = set().union(*(groups.get(name, {name}) for name in pair))
        groups |= dict.fromkeys(joined, joined)
    return {frozenset((name, other)) for name, group in groups.items() for other in group if name != other}


def f1(found, truth):
    return 2 * len(found & truth) / (len(found) + len(truth))


def word(draw):
    return "".join(draw.choices("abcdefghijklmnopqrstuvwxyz", k=8))


def bibliographies(count=80):
    """The same papers twice. The second source abbreviates first names, and has other names for the venues."""
    draw = random.Random(0)
    authors = [(word(draw), word(draw)) for _ in range(count)]
    venues = [(word(draw), word(draw)) for _ in range(3)]
    first, second, labels = [], [], {}
    for number in range(count):
        a, b = f"a:{number}", f"b:{count - number}"
        labels[a] = " ".join(word(draw) for _ in range(5))
        labels[b] = labels[a].title()
        year, venue = str(draw.randrange(1990, 2000)), draw.choice(venues)
        first += [(a, "year", year), (a, "venue", venue[0])]
        second += [(b, "year", year), (b, "venue", venue[1])]
        for given, family in draw.sample(authors, 2):
            first.append((a, "authors", f"{given} {family}"))
            second.append((b, "authors", f"{given[0]}. {family}"))
    papers = {frozenset((f"a:{number}", f"b:{count - number}")) for number in range(count)}
    return first, second, labels, papers, set(map(frozenset, venues))


@pytest.mark.parametrize(
    ("one", "other", "difference"),
    [
        ("New York", "new_york", "NONE"),
        ("São Paulo", "SAO PAULO", "NONE"),
        ("http://a.org/x/NewYork", "New York", "NONE"),
        ("J&#252;rgen", "Jürgen", "NONE"),
        ("I.B.M.", "IBM", "NONE"),
        ("Łódź", "Lodz", "NONE"),
        ("Straße", "STRASSE", "NONE"),
        ("Jean - Luc", "Jean-Luc", "NONE"),
        ("3M", "3M Company", "ORDER"),
        ("Bank of Korea", "Korea, Bank of", "ORDER"),
        ("北京", "北京市", "FEW_ADDED"),
        ("AB", "AB-", "CONTRAST_ADDED"),
        ("-5 C", "5 C", "CONTRAST_ADDED"),
        ("Daniel Meyer", "Daniela Meyer", "CONTRAST_ADDED"),
        ("山西", "西山", "MANY_REPLACED"),
        ("London to Paris", "Paris to London", "MANY_REPLACED"),
        ("Mr. John Smith", "Mrs. John Smith", "MANY_REPLACED"),
        ("$100 million", "€100 million", "NUMBER_REPLACED"),
        ("<65 years", ">65 years", "NUMBER_REPLACED"),
        ("65+ years", "65 years", "NUMBER_REPLACED"),
        ("Rocky II", "Rocky 2", "ORDER"),
        ("Lovelace, Ada", "Ada Lovelace", "ORDER"),
        ("Acme Inc.", "The Acme", "ORDER"),
        ("Germany", "Germny", "TYPO"),
        ("Iran", "Iraq", "SHORT_TYPO"),
        ("Georgia", "Georgia (country)", "BRACKETS"),
        ("A. Lovelace", "Ada Lovelace", "ABBREVIATION"),
        ("WHO", "World Health Organization", "ABBREVIATION"),
        ("Guinea", "Guinea-Bissau", "MANY_ADDED"),
        ("Sudan", "South Sudan", "CONTRAST_ADDED"),
        ("Toy Story", "Toy Story 2", "CONTRAST_ADDED"),
        ("Georgia (state)", "Georgia (country)", "MANY_REPLACED"),
        ("Vitamin A", "Vitamin B", "MANY_REPLACED"),
        ("Niger", "Nigeria", "ALL_REPLACED"),
        ("C", "C++", "ALL_REPLACED"),
        ("Joins, part 1", "Joins, part II", "NUMBER_REPLACED"),
        ("Python 1.10", "Python 11.0", "NUMBER_REPLACED"),
        ("Route 1-2", "Route 2-1", "NUMBER_REPLACED"),
        ("Q1", "Q2", "OPAQUE"),
    ],
)
def test_how_names_differ(one, other, difference):
    graph, _ = read_facts([(one, "r", other), *((f"Q{number}", "r", "x") for number in range(5))], {})
    ids = graph.entities.ids([one, other])
    found = NameComparer(spellings_of(graph)).compare(ids, ids[::-1]).difference
    assert [Difference(each).name for each in found] == [difference] * 2


def test_matches_spread_from_papers_to_their_venues_and_authors():
    first, second, labels, papers, venues = bibliographies()
    table = kg.duplicates(first + second, labels=labels)
    found = pairs_in(table)
    authors = {(tail, f"{tail[0]}. {tail.split()[1]}") for _, relation, tail in first if relation == "authors"}
    assert found == papers | venues | set(map(frozenset, authors))
    assert table["probability"].is_sorted(descending=True)
    reason = table.filter(head="a:0")["reason"].item()
    assert set(reason.split("; ")) == {"same name", "2 of 2 authors shared", "same year", "similar venue"}
    reasons = table.filter(pl.col("head").is_in(set().union(*venues)))["reason"]
    assert reasons.str.contains("their incoming venue links come from likely duplicates").all()


def test_the_order_of_the_rows_changes_nothing():
    first, second, labels, *_ = bibliographies(20)
    assert kg.duplicates(first + second, labels=labels).equals(kg.duplicates(second[::-1] + first, labels=labels))


def test_related_entities_stay_apart():
    first, second, labels, papers, _ = bibliographies()
    facts = [(part, *fact[1:]) for part in ("a:101", "a:102") for fact in first if fact[0] == "a:1"]
    labels |= {"a:101": f"{labels['a:2']} revisited, part 1", "a:102": f"{labels['a:2']} revisited, part 2"}
    # The same title and authors, but another year and venue.
    facts += [("a:103", *fact[1:]) for fact in first if fact[:2] == ("a:3", "authors")]
    facts += [("a:103", "year", "2020"), ("a:103", "venue", "a journal")]
    labels["a:103"] = labels["a:3"]
    found = pairs_in(kg.duplicates(first + second + facts, labels=labels))
    assert {pair for pair in found if pair <= labels.keys()} == papers


def test_respelled_countries_are_found_and_few_others():
    draw = random.Random(0)
    rows = kg.read(WORLD).rows()
    countries = sorted({head for head, relation, _ in rows if relation == "borders"})
    forms = itertools.cycle([str.upper, lambda name: name[:2] + name[3:], "{} (country)".format, "{}_".format])
    spellings = {name: next(forms)(name) for name in draw.sample(countries, 40)}
    rows = [[spellings.get(name, name) if draw.random() < 0.4 else name for name in row] for row in rows]
    truth = {frozenset(pair) for pair in spellings.items() if set(pair) <= set(itertools.chain(*rows))}
    assert f1(closure(pairs_in(kg.duplicates(rows))), truth) >= 0.9
    clean = pairs_in(kg.duplicates(WORLD))
    assert len(clean) <= 2
    assert not any(pair & set(countries) for pair in clean)


def test_records_without_names_are_matched_by_their_values():
    draw = random.Random(0)
    people = [{field: word(draw) for field in ("given", "family", "street", "mail")} for _ in range(200)]
    people += [person | {"street": word(draw)} for person in people[:40]]
    facts = [(f"r{number}", *cell) for number, person in enumerate(people) for cell in person.items()]
    found = {pair for pair in pairs_in(kg.duplicates(facts)) if all(name[1].isdigit() for name in pair)}
    assert found == {frozenset((f"r{number}", f"r{200 + number}")) for number in range(40)}


def test_numbers_and_text_tell_namesakes_apart():
    draw = random.Random(0)
    labels = {f"e{number}": f"{word(draw)} {word(draw)}" for number in range(40)}
    labels |= {f"e{40 + number}": labels[f"e{number}"] for number in range(20)}
    same = [*range(40), *range(16), *range(56, 60)]  # whose description each has
    texts = [" ".join(word(draw) for _ in range(6)) for _ in range(60)]
    text = {name: texts[number] for name, number in zip(labels, same, strict=True)}
    numbers = [(name, "born", 1800 + 3 * number) for name, number in zip(labels, same, strict=True)]
    table = kg.duplicates([(name, "is", "person") for name in labels], labels=labels, text=text, numbers=numbers)
    assert pairs_in(table) == {frozenset((f"e{number}", f"e{40 + number}")) for number in range(16)}
    assert "same born" in table["reason"][0]


def test_ids_are_no_evidence_and_stated_pairs_are_known(caplog):
    facts = [(f"Q{number}", "P31", "Q5") for number in range(40, 50)]
    assert kg.duplicates(facts, min_probability=0).height == 0
    assert "Give `labels`" in caplog.text
    table = kg.duplicates([*facts, ("Q49", "owl:sameAs", "Q41")])
    assert [row[:4] for row in table.rows()] == [("Q41", "same_as", "Q49", 1.0)]


def test_years_make_no_ids_of_names_that_begin_with_a_digit():
    ids = ["deadbeef-0a1b-4c2d-8e3f-0123456789ab", "fade" * 7 + "0123", *(f"{number}XYZ" for number in range(5))]
    facts = [(name, "founded", str(1990 + number)) for number, name in enumerate([*ids, "3M", "7-Eleven"])]
    graph, _ = read_facts(facts, {})
    named = graph.entities.of(np.flatnonzero(~spellings_of(graph).is_opaque))
    assert named.to_list() == ["3M", "7-Eleven"]


def test_a_prefix_may_be_a_type_or_a_source():
    names = ["Ford", "Dell", "Disney", "Boeing", "Siemens", "Porsche"]
    founded = [(f"person:{one}", "founded", f"company:{other}") for one, other in itertools.pairwise(names)]
    assert not kg.duplicates(founded).height
    sources = [(f"{source}:{name}", "in", f"city:{name[::-1]}") for name in names for source in ("dbr", "yago")]
    assert pairs_in(kg.duplicates(sources)) == {frozenset((f"dbr:{name}", f"yago:{name}")) for name in names}


def test_a_denied_pair_is_not_listed():
    facts = [("Ada Lovelace", "in", "London"), ("ada_lovelace", "in", "London")]
    denied = [("ada_lovelace", "same_as", "Ada Lovelace")]
    different = ("Ada Lovelace", "<http://www.w3.org/2002/07/owl#differentFrom>", "ada_lovelace")
    assert kg.duplicates(facts).height == 1
    assert not kg.duplicates(facts, false=denied, min_probability=0).height
    assert not kg.duplicates([*facts, different], min_probability=0).height


def customers():
    """Two wide tables that number their own rows. Row n + 10 of the first is row n of the second."""
    draw = random.Random(0)
    rows = [(word(draw), word(draw), draw.randrange(100, 999), draw.randrange(1000, 9999)) for _ in range(30)]
    first = [(f"{a} {b}", f"{a}@{b}.org", f"555-{c}-{d}") for a, b, c, d in rows[:20]]
    second = [(f"{b}, {a}", f"{a}@{b}.org".upper(), f"555{c}{d}") for a, b, c, d in rows[10:]]
    return [
        pl.DataFrame(each, ["name", "mail", "phone"], orient="row").with_row_index("id") for each in (first, second)
    ]


@pytest.mark.parametrize("option", ["one_to_one", "separate_ids"])
def test_wide_tables_with_their_own_ids_are_matched_and_merged(option):
    tables = customers()
    pairs = kg.duplicates(tables, subject="id", **{option: True})
    rows = pairs.filter(~pl.col("reason").str.starts_with("cell values"))
    assert pairs_in(rows) == {frozenset((f"table1:{number + 10}", f"table2:{number}")) for number in range(10)}
    assert set(rows["reason"][0].split("; ")) >= {"same mail", "same phone"}
    assert any("same words" in reason for reason in pairs["reason"])
    merged = kg.read(tables, subject="id", same=pairs, separate_ids=option == "separate_ids")
    assert merged["head"].n_unique() == merged.filter(relation="name").height == 30


def test_only_wide_tables_that_disagree_have_their_own_ids(tmp_path, caplog):
    first, second = customers()
    orders = first.with_columns(id=pl.col("id") % 2)
    shards = first[:12], first[8:]
    other_columns = first.select("id", "name"), second.select("id", "phone")
    for tables in (shards, other_columns, (orders[:10], orders[10:])):
        assert kg.read(tables, subject="id", separate_ids=True)["head"].str.starts_with("id:").all()
    assert "disagree" not in caplog.text
    first.write_csv(tmp_path / "shop.csv")
    second.write_csv(tmp_path / "crm.csv")
    assert kg.read(tmp_path, subject="id")["head"].n_unique() == 20
    assert "share ids, but disagree" in caplog.text
    assert {"shop:0", "crm:0"} <= set(kg.read(tmp_path, subject="id", separate_ids=True)["head"])


def test_one_to_one_gives_each_entity_one_partner(cli, tmp_path):
    first, second, labels, papers, _ = bibliographies(30)
    # An erratum has the title, year and venue of its paper, and one of its authors.
    first += [("a:99", *fact[1:]) for fact in first[:3]]
    labels["a:99"] = labels["a:0"]
    for name, rows in {"a": first, "b": second, "labels": labels.items()}.items():
        (tmp_path / f"{name}.tsv").write_text("".join("\t".join(row) + "\n" for row in rows))
    arguments = "kg", "duplicates", tmp_path / "a.tsv", tmp_path / "b.tsv", "--labels", tmp_path / "labels.tsv"
    rows = json.loads(cli(*arguments, "--one-to-one", "--json").out)
    assert {"head", "relation", "tail", "probability", "reason"} <= rows[0].keys()
    assert {pair for pair in pairs_in(pl.DataFrame(rows)) if pair <= labels.keys()} == papers
    assert any("a:99" in row.values() for row in json.loads(cli(*arguments, "--json").out))
    refused = cli("kg", "duplicates", tmp_path / "a.tsv", "--one-to-one")
    assert (refused.code, "needs a file for each source" in refused.err) == (2, True)


def test_a_block_of_namesakes_gives_few_candidates():
    count = 3000
    labels = {f"e{number}": "John Smith" for number in range(count)}
    graph, _ = read_facts([(name, "is", "person") for name in labels], {"labels": labels})
    none = np.empty(0, np.int64)
    assert count / 2 < len(candidates(spellings_of(graph), (none, none), np.not_equal)) < 5 * count


def naive_average_linkage(logits):
    groups = [[entity] for entity in range(len(logits))]
    while len(groups) > 1:
        mean, one, other = max((logits[np.ix_(a, b)].mean(), a, b) for a, b in itertools.combinations(groups, 2))
        if mean <= 0:
            break
        groups = [group for group in groups if group not in (one, other)] + [sorted(one + other)]
    return sorted(groups)


@pytest.mark.parametrize("seed", range(20))
def test_groups_are_those_of_average_linkage(seed):
    logits = np.triu(np.random.default_rng(seed).uniform(-6, 5, (12, 12)), 1)
    left, right = np.triu_indices(12, 1)
    found = clustered(Links(left, right, logits[left, right], np.zeros(len(left))), np.zeros(12, np.int64))
    groups = [np.flatnonzero(found.groups == group).tolist() for group in np.unique(found.groups)]
    assert groups == naive_average_linkage(logits + logits.T)
    assert (found.logits > 0).sum() == 12 - len(groups)


@pytest.fixture(scope="module")
def doubled(tmp_path_factory):
    """A run on two bibliographies. The second lacks some authors, which the first has."""
    first, second, labels, papers, _ = bibliographies(150)
    second = [fact for fact in first if fact[1] != "authors" or random.Random(str(fact)).random() < 0.85]
    second = [(f"b:{150 - int(head[2:])}", *rest) for head, *rest in second]
    run = tmp_path_factory.mktemp("doubled") / "run"
    return kg.fit(first + second, run, labels=labels, model="rules", settings=QUICK), first + second, papers


def test_suggestions_and_the_trial_leave_out_what_a_duplicate_states(doubled):
    model, facts, papers = doubled
    twin = {name: other for pair in papers for name, other in itertools.permutations(pair)}
    copies = {(twin[head], *rest) for head, *rest in facts} - set(facts)
    head, relation, tail = min(copies)
    assert tail in model.predict(head=head, relation=relation, top=3)["tail"]  # so the model does believe it
    for table in (model.suggest(top=200), model.suggest(head=head)):
        assert table.height > 10
        assert not copies & set(table[:, :3].rows())
    hidden = set(model.graph.named(model.graph.test).rows())
    visible = set(facts) - hidden
    assert (
        model.quality["hidden"] == sum((twin[head], *rest) not in visible for head, *rest in hidden) < len(hidden) / 2
    )


def test_decisions_leave_the_list_and_move_similar_pairs(tmp_path):
    draw = random.Random(0)
    towns = [word(draw) for _ in range(30)]
    facts = [(town + suffix, "in", f"{town[::-1]} county") for town in towns for suffix in ("", " heights")]
    model = kg.fit(facts, tmp_path / "run", model="transe", epochs=1)

    def listed():
        return model.duplicates(min_probability=0).filter(pl.col("tail") == pl.col("head") + " heights").sort("head")

    before = listed()
    assert before.height == 30
    model.decide(reject=before[:15, :3])
    assert pairs_in(listed()) == pairs_in(before[15:])
    assert (listed()["probability"] < before[15:]["probability"] * 0.9).all()
    model.decide(undo=before[:15, :3])
    assert listed().equals(before)
    with pytest.raises(InputError, match="`one_to_one` is for files"):
        model.duplicates(one_to_one=True)


@pytest.mark.realdata
@pytest.mark.parametrize(
    ("folder", "files", "one_to_one", "least"),
    [("dblp-acm", "dblp acm", True, 0.985), ("dblp-acm", "dblp acm", False, 0.92), ("cora", "facts", False, 0.86)],
)
def test_public_data(real_data, folder, files, one_to_one, least):
    folder = real_data / folder
    paths = [folder / f"{name}.tsv" for name in files.split()]
    table = kg.duplicates(paths, labels=folder / "labels.tsv", one_to_one=one_to_one)
    truth = pl.read_csv(next(folder.glob("pairs*")), separator="\t", has_header=False).rows()
    papers = table.filter(pl.col("head").str.contains(r"^\w+:\d+$"))
    assert f1(closure(pairs_in(papers)), set(map(frozenset, truth))) >= least


def test_the_invoices_of_one_customer_are_not_duplicates():
    draw = random.Random(0)
    customers = [{field: word(draw) for field in ("street", "city", "phone")} for _ in range(40)]
    facts = [(f"c{number}", "country", "Peru") for number in range(40)]
    for number in range(160):
        cells = customers[number % 40] | {"customer": f"c{number % 40}", "day": str(number)}
        facts += [(f"i{number}", *cell) for cell in cells.items()]
    assert kg.duplicates(facts).height == 0

"""The review page, in a real browser."""

import re
import shutil
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest
from playwright.sync_api import expect
from servers import served

from subspan import kg
from subspan.kg.queries.duplicates import duplicates

pytestmark = pytest.mark.slow
expect.set_options(timeout=30_000)
WHY = "#/why?head=a0&relation=married_to&tail=b0"
PROGRESS = {
    "decided": 312,
    "recent": {"decided": 100, "accepted": 81},
    "expected_left": 2140.2,
    "learned": [{"what": f"occupation {i}", "accepted": 41, "decided": 44} for i in range(9)],
}
ARABIC = "القاهرة", "عاصمة", "مصر"
WIDE = "WWW MMM " * 12


@pytest.fixture
def visit(browser):
    """Open a view in a new tab, with `mocks` of some routes. No tab may raise an error, or ask another server."""
    context = browser.new_context()
    faults = []

    def open_tab(client, view="", width=1280, **mocks):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 720})
        base = str(client.base_url)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda note: "Content Security Policy" in note.text and faults.append(note.text))
        page.on("request", lambda request: request.url.startswith(base) or faults.append(request.url))
        for path, reply in mocks.items():
            mock(page, path, reply)
        page.goto(f"{base}/{view}")
        return page

    yield open_tab
    context.close()
    assert faults == []


@pytest.fixture(scope="module")
def odd_server(tmp_path_factory):
    """A read-only server of a random graph without rules, with a hub, numbers and unusual labels."""
    draw = np.random.default_rng(0)
    facts = [(f"n{h}", f"r{r}", f"n{t}") for h, r, t in draw.integers(0, [100, 3, 100], (1500, 3))]
    facts += [("hub", "has", f"n{i}") for i in range(250)] + [("hub", "has", "hub"), ARABIC]
    folder = tmp_path_factory.mktemp("odd")
    (folder / "numbers.tsv").write_text(
        "id\tattribute\tvalue\nhub\tP1\t1412345678\nhub\tP2\t1990-10-03\nhub\tP3\t1990.75\n"
    )
    labels = {"hub": "Łódź", "P1": "population", "P2": "founded"} | {f"n{i}": f"{WIDE}{i}" for i in range(100)}
    kg.train(facts, folder / "run", epochs=1, labels=labels, numbers=folder / "numbers.tsv")
    with served(folder / "run", "--read-only") as client:
        yield client


@pytest.fixture(scope="module")
def shared_paper_server(papers, tmp_path_factory):
    run = shutil.copytree(papers, tmp_path_factory.mktemp("twins") / "run")
    with served(run) as client:
        client.run = run
        yield client


@pytest.fixture
def paper_server(papers, shared_paper_server):
    """A server whose only decision is the merged pair."""
    shutil.copy(papers / "decisions.sqlite", shared_paper_server.run)
    return shared_paper_server


def mock(page, path, reply):
    """Answer a route with JSON, or with what a function of its parameters returns."""

    def answer(route):
        asked = {key: values[0] for key, values in parse_qs(urlsplit(route.request.url).query).items()}
        route.fulfill(json=reply(asked) if callable(reply) else reply)

    page.route(re.compile(rf"\d/{path}(\?|$)"), answer)


def hold_next_post(page):
    """Return a function that waits for the next POST, which is not sent on until its route is told to."""
    held = []
    page.route("**/decisions", lambda route: held.append(route), times=1)
    page.evaluate("fetch('health').then(() => {})")  # a request that follows at once may miss a new route

    def route():
        for _ in range(1500):
            if held:
                return held[0]
            page.wait_for_timeout(20)
        raise AssertionError("No POST was held.")

    return route


def rows(page):
    return page.locator(".review > li")


def selected(page):
    return page.locator(".review > [aria-current=true]")


def notice(page):
    return page.get_by_role("status")


def facts_shown(page, count=None):
    expect(rows(page).nth((count or 1) - 1)).to_be_visible()
    return rows(page).locator(".claim > .fact").all_inner_texts()[:count]


def in_words(table):
    return [" ".join(row) for row in table.select("head_label", "relation_label", "tail_label").rows()]


def decided(server):
    listed = server.get("/decisions").json()
    return {f"{row['head_label']} {row['relation_label']} {row['tail_label']}": row["decision"] for row in listed}


def press(page, keys, words):
    """Press keys, and wait until all is saved and the notice has some words."""
    page.keyboard.type(keys)
    page.evaluate("import('./page/store.js').then(store => store.whenSaved())")
    expect(notice(page)).to_contain_text(words)


def made_up(count):
    """Return rows like those of /suggest, the likeliest first."""
    fact = {"relation": "knows", "reason": "A reason.", "implied": False}
    return [
        fact | {"head": f"a{i % 60}", "tail": f"c{i // 60}_0", "probability": 1 - (i + 1) / 500} for i in range(count)
    ]


def test_rows_stay_in_place_under_the_mouse_and_a_second_click_is_answered(server, visit):
    page = visit(server)
    facts = facts_shown(page)
    assert facts == in_words(kg.suggest(server.run, top=20))
    boxes = [row.bounding_box() for row in rows(page).all()]
    for place, button in enumerate(("Accept", "Reject", "Skip")):
        rows(page).nth(place).get_by_role("button", name=button).dblclick(delay=50)
    expect(rows(page).locator(".mark")).to_have_text(["Accepted", "Rejected", "Skipped"] + [""] * 17)
    assert decided(server) == {facts[0]: "accept", facts[1]: "reject"}
    assert (facts_shown(page), [row.bounding_box() for row in rows(page).all()]) == (facts, boxes)
    notice(page).get_by_role("button", name="Undo").dblclick(delay=100)
    expect(rows(page).locator(".mark")).to_have_text(["Accepted", "Rejected"] + [""] * 18)
    rows(page).first.get_by_role("button", name="Accept").click()
    expect(notice(page)).to_contain_text("Already done")
    page.get_by_role("button", name="Show more").click()
    expect(rows(page)).to_have_count(40)


def test_the_keys_alone_do_it_all_however_fast_they_come_and_with_caps_lock(server, visit):
    page = visit(server)
    facts = facts_shown(page, 6)
    press(page, "mreviewer A\nArsjauuSa", f"Accepted: {facts[3]}")
    press(page, "rauu", "Undone")
    expect(selected(page)).to_contain_text(facts[4])
    assert decided(server) == {facts[0]: "accept", facts[1]: "reject", facts[3]: "accept"}
    assert set(kg.decide(server.run)["reviewer"]) == {"reviewer A"}
    page.keyboard.press("w")
    expect(page.locator("h1")).to_have_text(facts[4])
    page.keyboard.press("r")
    expect(page.get_by_text("It has been rejected by reviewer A.")).to_be_visible()
    page.keyboard.press("u")
    expect(page.get_by_text("Its probability is")).to_be_visible()
    page.keyboard.press("b")
    expect(selected(page)).to_contain_text(facts[4])
    page.keyboard.press("b")
    expect(selected(page)).to_contain_text(facts[2])
    page.keyboard.press("/")
    expect(page.get_by_role("searchbox")).to_be_focused()
    page.keyboard.type("zoe a\n")
    expect(page).to_have_title(re.compile("^Zoë Adams · "))
    assert len(decided(server)) == 3  # typing decided nothing
    expect(visit(server).get_by_placeholder("Your name")).to_have_value("reviewer A")


def test_an_undo_takes_back_only_my_own_decision(server, visit):
    one, other = visit(server), visit(server)
    (fact,) = facts_shown(one, 1)
    assert facts_shown(other, 1) == [fact]
    press(one, "mreviewer A\na", "Accepted")
    press(other, "r", "is now accepted by reviewer A")
    assert decided(server) == {fact: "accept"}
    expect(selected(other).locator(".mark")).to_have_text("Accepted")
    other.keyboard.press("Escape")
    press(other, "r", "Rejected")
    press(one, "u", "has changed since")
    assert decided(server) == {fact: "reject"}
    press(other, "u", "Undone")
    assert kg.decide(server.run).select("decision", "reviewer").rows() == [("accept", "reviewer A")]


def test_several_decisions_on_one_fact_are_undone_in_turn(server, visit):
    page = visit(server, WHY)
    expect(page.locator("#verdict")).to_be_visible()
    press(page, "arauu", "Undone")
    assert list(decided(server).values()) == ["accept"]
    press(page, "u", "Undone")
    assert decided(server) == {}


def test_after_a_failed_save_keys_are_dropped_and_the_error_stays(server, visit):
    page = visit(server)
    (first,) = facts_shown(page, 1)
    post = hold_next_post(page)
    page.keyboard.type("ra")
    post().abort()
    expect(notice(page)).to_contain_text("was dropped")
    press(page, "aasu", "Not saved")
    expect(selected(page)).to_contain_text(first)
    assert (decided(server), set(rows(page).locator(".mark").all_inner_texts())) == ({}, {""})
    page.keyboard.press("Escape")
    press(page, "u", "nothing to undo")
    press(page, "r", "Rejected")
    assert decided(server) == {first: "reject"}


def test_a_slow_double_click_in_why_decides_once(server, visit):
    page = visit(server, WHY)
    box = page.get_by_role("button", name="Reject").bounding_box()
    for words in ("It has been rejected.", "Already done"):
        page.mouse.click(box["x"] + 5, box["y"] + 5)
        expect(page.get_by_text(words)).to_be_visible()
    assert list(decided(server).values()) == ["reject"]


def test_a_replacement_is_saved_shown_and_undone_as_one(server, visit):
    page = visit(server, "#/doubts")
    row = server.get("/doubts").json()[0]
    wrong = f"{row['head']} lives_in {row['tail']}"
    meant = f"{row['head']} lives_in town{(int(row['tail'][4:]) - 1) % 9}"
    expect(selected(page)).to_contain_text(f"Probably meant: {meant}")
    expect(page.locator(".keys")).to_contain_text("c replace")
    post = hold_next_post(page)
    page.keyboard.press("c")
    assert len(post().request.post_data_json["decisions"]) == 2
    post().abort()
    page.get_by_role("button", name="Continue").click()
    assert decided(server) == {}
    selected(page).get_by_role("button", name="Replace").click()
    expect(rows(page).first.locator(".mark")).to_have_text("Replaced")
    assert decided(server) == {meant: "accept", wrong: "reject"}
    page.keyboard.press("4")
    expect(rows(page)).to_have_text([re.compile(f"Replaced{wrong} with {meant}")])
    press(page, "x", "Undone")
    assert decided(server) == {}


def test_only_doubtful_facts_are_listed_and_no_reason_argues_for_its_fact(server, visit):
    findings = server.get("/doubts?top=1000").json()
    doubtful = [row for row in findings if row["probability"] <= 0.5]
    assert len(facts_shown(visit(server, "#/doubts"))) == len(doubtful) < 20 < len(findings)
    counts = [re.search(r"(\d+) have .*, and (none|one|\d+) ha", row["reason"]) for row in findings]
    assert any(counts)
    assert all(int(found[1]) >= int({"none": 0, "one": 1}.get(found[2], found[2])) for found in counts if found)


def test_a_key_never_decides_a_row_that_is_out_of_view(server, visit):
    page = visit(server)
    (first,) = facts_shown(page, 1)
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    press(page, "a", "out of view")
    assert decided(server) == {}
    expect(selected(page)).to_be_in_viewport()
    press(page, "a", f"Accepted: {first}")


def test_the_list_goes_on_with_no_fact_skipped_or_repeated_while_its_order_changes(server, visit):
    facts = made_up(70)
    facts[0]["implied"] = True
    draw = np.random.default_rng(0)

    def suggest(asked):
        taken = {(row["head"], row["tail"]) for row in server.get("/decisions").json()}
        left = [fact for fact in facts if (fact["head"], fact["tail"]) not in taken]
        return [left[i] for i in draw.permutation(len(left))[: int(asked["top"])]]

    page = visit(server, suggest=suggest)
    first = facts_shown(page)
    for place in range(70):
        expect(rows(page).nth(place)).to_have_attribute("aria-current", "true")
        page.keyboard.press("j" if place < 50 and place % 2 else "rs"[place % 7 == 3])
        if place < 69:
            expect(rows(page).nth(place + 1)).to_be_attached()
    shown = facts_shown(page)
    assert shown[:20] == first
    assert sorted(shown) == sorted(f"{fact['head']} knows {fact['tail']}" for fact in facts)
    expect(rows(page).filter(has_text="implied")).to_contain_text(["a0 knows c0_0"])
    press(page, "a", "")  # one key too many
    assert set(decided(server).values()) == {"reject"}


def test_keys_decide_after_a_filter_is_chosen_and_filters_have_addresses(server, visit):
    page = visit(server)
    facts_shown(page)
    page.keyboard.press("f")
    page.get_by_label("Relation").select_option("married_to")
    expect(rows(page).filter(has_not_text="is married to")).to_have_count(0)
    facts = facts_shown(page, 2)
    expect(page.get_by_label("Relation")).to_be_focused()
    press(page, "aslu", "Undone")
    assert decided(server) == {facts[0]: "accept"}
    page.reload()
    expect(page.get_by_label("Relation")).to_have_value("married_to")
    page.go_back()
    expect(page.get_by_label("Relation")).to_have_value("")


@pytest.mark.parametrize("where", ["#/decisions", "#/missing?relation=knows"])
def test_leaving_during_a_slow_save_loses_neither_the_decision_nor_the_keys(server, visit, where):
    page = visit(server)
    (first,) = facts_shown(page, 1)
    post = hold_next_post(page)
    page.keyboard.press("a")
    held = post()
    page.goto(f"{server.base_url}/{where}")
    expect(page.locator(".loading")).to_be_visible()
    held.continue_()
    (top,) = facts_shown(page, 1)
    if where == "#/decisions":
        assert top == first
    else:
        press(page, "r", "Rejected")
        assert decided(server) == {first: "accept", top: "reject"}


def test_reload_and_back_keep_the_place_and_the_undo(server, visit):
    page = visit(server)
    facts = facts_shown(page)
    press(page, "a" + "j" * 11, "Accepted")
    page.keyboard.press("e")
    expect(page.locator("#known")).to_be_visible()
    for come_back in (page.go_back, page.reload):
        come_back()
        expect(page.locator("h1")).to_have_text("Missing facts")
        expect(selected(page)).to_contain_text(facts[12])
        expect(selected(page)).to_be_in_viewport()
    press(page, "u", "Undone")
    assert decided(server) == {}


def test_a_decision_that_an_update_took_in_is_marked_and_can_be_reversed(serve, visit, tmp_path):
    facts = [(f"n{i}", f"plus{k}", f"n{i + k}") for i in range(50) for k in (1, 2)]
    model = kg.fit(facts, model="transe", epochs=1)
    model.decide(accept=[("n1", "plus1", "n9")], reject=[facts[0]])
    updated = model.update(out=tmp_path / "updated", epochs=1)
    updated.decide(accept=[("n2", "plus1", "n9")])
    page = visit(serve(tmp_path / "updated"), "#/decisions")
    expect(rows(page).filter(has_text="Taken in")).to_have_count(2)
    expect(page.get_by_role("button", name="Undo")).to_have_count(1)
    rows(page).filter(has_text="n1 plus1 n9").get_by_role("button", name="Reverse").click()
    expect(selected(page).locator(".mark")).to_have_text("Reversed")
    assert updated.decide().row(-1)[:4] == ("n1", "plus1", "n9", "reject")
    page.keyboard.press("5")
    expect(page.locator("#trial")).to_contain_text("too few facts to say")
    expect(page.locator("#trial")).not_to_contain_text("So it")


def test_progress_changes_without_moving_the_rows(server, visit):
    start = PROGRESS | {"decided": 0, "recent": {"decided": 0, "accepted": 0}, "learned": []}
    page = visit(server, width=360, progress=lambda _: PROGRESS if decided(server) else start)
    expect(page.locator("#progress")).to_have_text("0 decided · about 2,140 true facts left")
    expect(page.locator(".lead")).not_to_contain_text("likely to be true")
    box = rows(page).first.bounding_box()
    rows(page).first.get_by_role("button", name="Accept").click()
    expect(page.locator("#progress")).to_contain_text("81 of the last 100 accepted")
    expect(page.locator("#progress")).to_contain_text("occupation 0: 41 of 44 accepted")
    assert rows(page).first.bounding_box() == box


def test_quality_leads_with_the_review_and_keeps_the_trial_apart(server, visit):
    found = server.get("/quality").json()
    page = visit(server, "#/quality", quality=found | {"review": None})
    expect(page.locator("h2")).to_have_text(["What the real list promises", "A separate trial"])
    expect(page.locator("#promised")).to_contain_text(f"About {round(found['list'][0]['expected'])} of the top 100")
    top = found["suggestions"][0]
    for words in (
        f"{top['found']} were hidden facts, where the probabilities promised {top['expected']}",
        "not about the rows in Missing",
        "1 if the right answer comes first",
        "On the dashed line",
    ):
        expect(page.locator("#trial")).to_contain_text(words)
    expect(page.locator("svg.chart circle")).to_have_count(7)
    page = visit(server, "#/quality", quality=found | {"review": PROGRESS})
    expect(page.locator("section").first).to_contain_text("81 of the last 100 suggestions")


def test_a_group_is_sampled_confirmed_and_undone_by_keys(server, visit):
    facts = made_up(44)
    group = {"relation": "knows", "rule": None, "implied": False}
    groups = [group | {"facts": facts[41:], "implied": True}, group | {"facts": facts[:41], "rule": "knows <= likes"}]
    page = visit(server, "#/groups", 360, groups=groups)
    expect(rows(page).first).to_contain_text("only mirrors a known fact")
    page.keyboard.type("j\n")
    expect(page.locator("h1")).to_have_text("knows: 41 facts")
    assert facts_shown(page) == [f"a{i} knows c0_0" for i in (0, 10, 20, 30, 40)]
    press(page, "aars", "Skipped")
    page.keyboard.press("n")
    expect(page.get_by_role("dialog")).to_contain_text("Reject 37 facts as one group?")
    page.keyboard.press("a")
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert len(decided(server)) == 3
    page.keyboard.press("y")
    expect(page.get_by_role("dialog")).to_contain_text("you accepted 2 and rejected 1")
    press(page, "\n", "Accepted: a group of 37 facts")
    ids = [row["group"] for row in server.get("/decisions").json()]
    assert ids == [None] * 3 + [ids[-1] or "an id"] * 37
    page.keyboard.press("4")
    expect(rows(page)).to_have_count(4)
    expect(rows(page).first).to_contain_text("37 facts as a group")
    assert page.evaluate("scrollY") == 0
    press(page, "u", "Undone")
    assert len(decided(server)) == 3


def test_decisions_show_in_entity_why_and_missing(server, visit):
    lacking = {"head": "a0", "relation": "married_to", "tail": "b0"}
    found = server.get("/explain", params=lacking).json()
    support = " ".join(found["labels"][name] for name in found["paths"][0]["facts"][0])
    page = visit(server, "#/missing?relation=married_to")
    reason = rows(page).filter(has_text="Zoë Adams is married to b0").locator(".reason")
    expect(reason).to_contain_text(support)
    page.goto(f"{server.base_url}/#/entity?name=a0")
    page.locator("#known li", has_text=support).get_by_role("link", name="Why?").click()
    expect(page.locator("h1")).to_have_text(support)
    page.get_by_role("button", name="Reject").click()
    page.goto(f"{server.base_url}/{WHY}")
    expect(page.locator("h1")).to_have_text("Zoë Adams is married to b0")
    expect(page.locator("#paths")).not_to_contain_text(support)
    page.goto(f"{server.base_url}/#/missing?relation=married_to")
    facts_shown(page)
    expect(reason.filter(has_text=support)).to_have_count(0)
    server.post("/decisions", json=lacking | {"decision": "accept"})
    page.goto(f"{server.base_url}/#/entity?name=a0")
    expect(page.locator("#rejected")).to_contain_text(support)
    expect(page.locator("#known")).to_contain_text("Zoë Adams is married to b0 Accepted")
    expect(page.locator("#known")).not_to_contain_text(support)


def test_an_entity_is_found_and_says_that_its_missing_facts_were_skipped(server, visit):
    page = visit(server, "#/entity", suggest=made_up(2))
    page.get_by_role("searchbox").fill("ADAM")
    expect(page.locator(".matches li")).to_have_count(1)
    page.get_by_role("link", name="Zoë Adams").click()
    expect(page.get_by_text("A painter.")).to_be_visible()
    assert page.locator("#similar a").all_inner_texts() == kg.nearest(server.run, "a0")["label"].to_list()
    facts_shown(page)
    press(page, "ss", "Skipped")
    page.reload()
    expect(page.get_by_role("button", name="Bring back 2 skipped")).to_be_visible()
    expect(page.get_by_text("Nothing seems to be missing")).to_be_hidden()
    page.go_back()
    expect(page.get_by_role("searchbox")).to_have_value("ADAM")


def test_the_search_says_where_it_stops_ignores_strokes_and_tries_again(odd_server, visit):
    page = visit(odd_server, "#/entity?q=n")
    expect(page.get_by_text("These are the first 20 matches")).to_be_visible()
    page.get_by_role("button", name="Show more").click()
    expect(page.locator(".matches li")).to_have_count(100)
    page.route("**/entities*", lambda route: route.abort(), times=1)
    page.get_by_role("searchbox").fill("lodz")
    page.get_by_role("button", name="Try again").click()
    expect(page.locator(".matches a")).to_have_text(["Łódź"])
    page.get_by_role("searchbox").fill(ARABIC[0])
    expect(page.locator(".matches li > small")).to_have_text(["1 fact"])


def test_an_entity_shows_its_values_as_given_and_all_its_facts(odd_server, visit):
    page = visit(odd_server, "#/entity?name=hub")
    expect(page.get_by_text("population: 1412345678 · founded: 1990-10-03 · P3: 1990.75")).to_be_visible()
    expect(page.locator("#known li")).to_have_count(200)
    page.get_by_role("button", name="Show more (51 left)").click()
    expect(page.locator("#known li")).to_have_count(251)
    assert len(set(page.locator("#known li").all_inner_texts())) == 251


def test_a_fact_in_arabic_begins_on_the_right_and_a_model_without_rules_says_so(odd_server, visit):
    page = visit(odd_server, "#/why?head={}&relation={}&tail={}".format(*ARABIC))
    expect(page.locator("#paths")).to_contain_text("This model has no rules")
    head, relation, tail = (page.locator("h1").get_by_text(part).bounding_box()["x"] for part in ARABIC)
    assert head > relation > tail


def test_quality_says_that_nothing_was_learned_from_a_random_graph(odd_server, visit):
    page = visit(odd_server, "#/quality")
    expect(page.locator("#trial")).to_contain_text("The model learned nothing")


def test_a_read_only_server_invites_no_decision_and_answers_the_keys(odd_server, visit):
    page = visit(odd_server)
    facts_shown(page)
    press(page, "a", "read-only")
    expect(page.get_by_role("button", name=re.compile("Accept|Reject"))).to_have_count(0)
    expect(page.locator(".keys")).not_to_contain_text("accept")
    page.keyboard.press("4")
    expect(page.locator(".empty")).not_to_contain_text("Accept")


def test_why_draws_the_paths_and_says_what_speaks_against(server, visit):
    page = visit(server, WHY)
    paths = kg.explain(server.run, head="a0", relation="married_to", tail="b0")["paths"]
    expect(page.locator("svg.paths .edge:not(.asked)")).to_have_count(sum(len(path["facts"]) for path in paths))
    assert page.locator("svg.paths .end text").all_text_contents() == ["Zoë Adams", "b0"]
    page.locator("svg.paths .end").last.click()
    expect(page.locator("h1")).to_have_text("b0")
    page.goto(f"{server.base_url}/#/why?head=a20&relation=married_to&tail=b21")
    expect(page.locator("#against")).to_contain_text("a20 is married to b20")


def test_every_view_fits_a_narrow_window_even_with_long_labels(server, odd_server, visit):
    kg.decide(server.run, reject=[("a3", "knows", "a4")], reviewer="A" * 100)
    found = server.get("/explain?head=a0&relation=lives_in&tail=town3").json()
    found["paths"] = [{"facts": [["a0", "knows", "b1"], ["b1", "lives_in", "town3"]], "support": 1, "confidence": 1}]
    found["similar"] = [{"entity": "b1", "like": "a0", "fact": ["b1", "lives_in", "town3"]}]
    found["labels"] = dict.fromkeys(["a0", "b1", "town3", "knows"], WIDE)
    groups = [{"relation": "knows", "rule": "x" * 200, "implied": False, "facts": made_up(9)}]
    views = [(server, view) for view in ("#/doubts", "#/decisions", "#/quality", "#/groups")]
    views += [(odd_server, view) for view in ("#/missing", "#/entity", "#/entity?name=n1")]
    for client, view in [*views, (server, WHY)]:
        page = visit(client, view, 360, explain=found, groups=groups, progress=PROGRESS)
        expect(page.locator("h1")).to_be_visible()
        expect(page.locator(".state.loading, .state.error"), view).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, view
    expect(page.locator(".node")).to_have_count(3)
    for node in page.locator(".node").all():
        assert node.locator("text").bounding_box()["width"] < node.locator("rect").bounding_box()["width"]


def test_any_decision_can_be_found_undone_in_place_and_redone(server, visit):
    kg.decide(server.run, accept=[("a3", "lives_in", "town3")], reviewer="reviewer B")
    kg.decide(server.run, reject=[(f"a{i}", "knows", f"a{j}") for i in range(3, 15) for j in range(3, 53)])
    page = visit(server, "#/decisions")
    expect(rows(page)).to_have_count(50)
    page.keyboard.type("j" * 55)
    box = selected(page).bounding_box()
    press(page, "x", "Undone")
    expect(rows(page).nth(55).locator(".mark")).to_have_text("Undone")
    assert (len(decided(server)), selected(page).bounding_box()) == (600, box)
    press(page, "y", "Redone")
    assert len(decided(server)) == 601
    page.keyboard.type("fREVIEWER b\n")
    expect(rows(page)).to_contain_text(["a3 lives_in town3"])
    expect(rows(page)).to_contain_text(["by reviewer B"])
    page.get_by_label("Show").select_option("reject")
    expect(page.locator("h2")).to_have_text("0 of 601 decided facts")


def test_decisions_are_downloaded_and_names_stay_text(server, visit, hostile):
    kg.decide(server.run, accept=[("a3", "citizen_of", hostile)], reject=[("a3", "knows", "a4")], reviewer=hostile)
    page = visit(server, "#/decisions")
    for shown, label, name, words in [
        ("reject", "Rejected as RDF", "rejected.nt", "NegativePropertyAssertion"),
        ("accept", "Accepted as CSV", "accepted.csv", "'=1+1"),
        ("", "All as CSV", "decisions.csv", "reject"),
    ]:
        page.get_by_label("Show").select_option(shown)
        with page.expect_download() as download:
            page.get_by_label(label).click()
        assert download.value.suggested_filename == name
        assert words in download.value.path().read_text("utf-8")
    expect(rows(page).first).to_contain_text(f"by {hostile}")
    page.get_by_role("link", name=hostile).click()
    expect(page.locator("h1")).to_have_text(hostile)
    rows(page).first.get_by_role("link", name="Why?").click()
    expect(page.locator("svg.paths")).to_contain_text("=1+1 <img")
    assert page.locator("img").count() == 0


def made_up_pairs(*pairs):
    """Return rows like those of /duplicates."""
    return [{"head": h, "relation": "same_as", "tail": t, "probability": 0.9, "reason": "Alike."} for h, t in pairs]


def test_the_duplicates_are_the_commands_in_either_order(paper_server, visit):
    def listed(**parameters):
        return paper_server.get("/duplicates", params=parameters).json()

    assert listed() == duplicates(paper_server.run).to_dicts() != []
    everything = duplicates(paper_server.run, min_probability=0).to_dicts()
    assert listed(min_probability=0, top=2, offset=1) == everything[1:3]
    uncertain = sorted(everything, key=lambda row: abs(row["probability"] - 0.5))
    assert listed(order="uncertain") == uncertain
    for parameters in ({"one_to_one": True}, {"order": "best"}, {"top": 10_001}):
        assert paper_server.get("/duplicates", params=parameters).status_code == 422
    page = visit(paper_server, "#/decisions")
    facts_shown(page)
    page.keyboard.press("7")
    expect(page.locator(".comparison")).to_contain_text(everything[0]["head"])
    page.get_by_label("Order").select_option("uncertain")
    expect(page).to_have_url(re.compile("#/duplicates.order=uncertain$"))
    expect(rows(page).locator(".fact > a:first-child")).to_have_text([row["head_label"] for row in uncertain[:10]])


def test_pairs_are_compared_decided_and_undone_in_place(paper_server, visit, hostile):
    pairs = made_up_pairs(("twin0", "p0"), ("twin1", "p1"), ("p2", "twin2"), ("twin3", "p3"))
    page, other = (visit(paper_server, "#/duplicates", duplicates=pairs) for _ in range(2))
    for part, words in [
        ("thead", f"{hostile} 4 facts"),
        (".conflicting", "≠ Conflicting pages 13 12 year y1 y0"),
        (".shared", "= Shared author Zoë Wu w1 Zoë Wu w1"),
        (".unshared", "author w9 w0"),
        (".links", "cites Sparse hashing"),
    ]:
        expect(page.locator(f".comparison {part}")).to_contain_text(words, use_inner_text=True)
    assert page.locator("img").count() == 0
    facts_shown(other)
    sizes = [row.evaluate("row => [row.offsetTop, row.offsetHeight]") for row in rows(page).all()]
    press(page, "mreviewer A\nrasau", "Undone")
    expect(rows(page).locator(".mark")).to_have_text(["Different", "Same", "Skipped", ""])
    expect(page.locator(".comparison")).to_contain_text("twin3")
    assert [row.evaluate("row => [row.offsetTop, row.offsetHeight]") for row in rows(page).all()] == sizes
    stored = kg.decide(paper_server.run).select("head", "tail", "decision", "reviewer").rows()
    assert stored[1:] == [("p0", "twin0", "reject", "reviewer A"), ("p1", "twin1", "accept", "reviewer A")]
    assert paper_server.get("/progress").json()["decided"] == 0
    press(other, "a", "is now rejected by reviewer A")
    expect(selected(other).locator(".mark")).to_have_text("Different")
    page.reload()
    expect(rows(page).locator(".mark")).to_have_text(["Different", "Same", "Skipped", ""])
    press(page, "uu", "Undone (Accepted: twin1 same as p1)")
    page.keyboard.press("w")
    expect(page.locator("#verdict")).to_have_text("This pair is not decided.")
    page.get_by_role("button", name="Same").click()
    expect(page.locator("#verdict")).to_have_text("They were marked as the same by reviewer A.")


def test_a_merged_name_is_an_alias_and_its_decision_can_be_reversed(paper_server, visit):
    assert paper_server.get("/entities?q=old").json() == [
        {"name": "w1", "label": "Zoë Wu", "alias": "Zoë Former", "facts": 4}
    ]
    page = visit(paper_server, "#/entity?q=former")
    expect(page.locator(".matches > li")).to_contain_text(["also called Zoë Former"])
    page.keyboard.press("Enter")
    expect(page.locator("#aliases")).to_have_text("Also called: Zoë Former old")
    page.keyboard.press("4")
    expect(rows(page)).to_contain_text(["Taken in"])
    page.keyboard.type("fsame as zoe wu\n")
    press(page, "x", "Reversed: Zoë Former same as Zoë Wu")
    assert kg.decide(paper_server.run)["decision"].to_list() == ["reject"]
    page.get_by_role("link", name="Compare").click()
    expect(page.locator(".empty")).to_contain_text("These two are merged")


def test_duplicates_fit_a_narrow_read_only_window_and_say_when_none_is_left(odd_server, visit):
    page = visit(odd_server, "#/duplicates", 360, duplicates=made_up_pairs(*(("hub", f"n{i}") for i in range(9))))
    expect(page.locator(".comparison")).to_contain_text("and 240 more")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    expect(page.get_by_role("button", name=re.compile("Same|Different"))).to_have_count(0)
    press(page, "jjjjjka", "read-only")
    page.evaluate("scrollBy(0, document.querySelector('.review > [aria-current=true]').getBoundingClientRect().y - 50)")
    press(page, "s", "out of view")  # it is under the comparison
    mock(page, "duplicates", [])
    page.get_by_label("Probability").first.select_option("0.9")
    expect(page.locator(".empty")).to_contain_text("Choose a lower probability")


def test_empty_and_error_states(server, odd_server, visit):
    expect(visit(odd_server, "#/doubts").locator(".empty")).to_contain_text("subspan kg audit")
    page = visit(server, "#/decisions")
    expect(page.locator(".empty")).to_contain_text("Nothing is decided")
    page.route("**/suggest*", lambda route: route.abort(), times=1)
    page.keyboard.press("1")
    page.get_by_role("button", name="Try again").click()
    facts_shown(page)
    for view, state, words in [
        ("missing?min_probability=1", ".empty", "No missing fact"),
        ("entity?q=zzz", ".empty", "No entity matches"),
        ("entity?name=town33", ".error", "Did you mean 'town3'"),
        ("nowhere", ".empty", "no such view"),
    ]:
        page.goto(f"{server.base_url}/#/{view}")
        expect(page.locator(f".state{state}:visible")).to_contain_text(words)

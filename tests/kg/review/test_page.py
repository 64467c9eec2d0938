"""The review page, in a real browser."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from subspan import kg

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")]
expect.set_options(timeout=30_000)
VIEWS = [
    "missing",
    "doubts",
    "entity",
    "entity?name=a0",
    "why?head=a0&relation=married_to&tail=b0",
    "decisions",
    "quality",
]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(browser):
    """Open a view in a new tab. No tab may raise an error, or ask anything of another server."""
    context = browser.new_context()
    faults = []

    def open_tab(client, view=""):
        page = context.new_page()
        base = str(client.base_url)
        page.on("pageerror", faults.append)
        page.on("console", lambda note: "Content Security Policy" in note.text and faults.append(note.text))
        page.on("request", lambda request: request.url.startswith(base) or faults.append(request.url))
        page.goto(f"{base}/{view}")
        return page

    yield open_tab
    context.close()
    assert faults == []


def rows(page):
    return page.locator(".review > li")


def facts_shown(page, count):
    expect(rows(page).nth(count - 1)).to_be_visible()
    return rows(page).locator(".claim > .fact").all_inner_texts()[:count]


def in_words(table):
    return [" ".join(row) for row in table.select("head_label", "relation_label", "tail_label").rows()]


def decided(run):
    table = kg.decide(run)
    return dict(zip(in_words(table), table["decision"], strict=True))


def test_missing_facts_are_decided_by_mouse(run, serve, visit):
    page = visit(serve(run))
    first, second, third, fourth = facts_shown(page, 4)
    assert [first, second, third, fourth] == in_words(kg.suggest(run, top=4))
    for fact, button in ((first, "Accept"), (second, "Reject"), (third, "Skip")):
        expect(rows(page).first).to_contain_text(fact)
        rows(page).first.get_by_role("button", name=button).dblclick(delay=100)
    expect(rows(page).first).to_contain_text(fourth)
    assert decided(run) == {first: "accept", second: "reject"}
    for fact in (third, second):
        page.get_by_role("button", name="Undo").click() if fact == third else page.keyboard.press("u")
        expect(rows(page).first).to_contain_text(fact)
    assert decided(run) == {first: "accept"}
    page.reload()
    assert facts_shown(page, 2) == [second, third]
    page.get_by_role("button", name="Show more").click()
    expect(rows(page)).to_have_count(100)
    fact = facts_shown(page, 71)[-1]
    rows(page).nth(70).get_by_role("link", name="Why?").click()
    expect(page.locator("h1")).to_have_text(fact)
    page.go_back()
    expect(page.locator(".review > [aria-current=true]")).to_contain_text(fact)
    expect(page.locator(".review > [aria-current=true]")).to_be_in_viewport()


def test_the_keys_alone_do_it_all_however_fast_they_come(run, serve, visit):
    page = visit(serve(run))
    facts = facts_shown(page, 6)
    page.keyboard.type("arsjaauk")
    expect(page.locator(".review > [aria-current=true]")).to_contain_text(facts[3])
    expect(page.get_by_role("status")).to_contain_text("Undone")
    assert decided(run) == {facts[0]: "accept", facts[1]: "reject", facts[4]: "accept"}
    page.keyboard.press("w")
    expect(page.locator("h1")).to_have_text(facts[3])
    page.keyboard.press("r")
    expect(page.get_by_role("status")).to_contain_text("Rejected")
    expect(page.get_by_text("It has been rejected.")).to_be_visible()
    page.keyboard.press("u")
    expect(page.get_by_text("It has been rejected.")).to_have_count(0)
    page.get_by_role("button", name="Reject").click()
    expect(page.get_by_text("It has been rejected.")).to_be_visible()
    page.keyboard.press("1")
    assert facts_shown(page, 1) == [facts[5]]
    page.get_by_role("button", name="Bring back 1 skipped").press("Enter")
    expect(rows(page).first).to_contain_text(facts[2])
    page.keyboard.press("/")
    expect(page.get_by_role("searchbox")).to_be_focused()
    page.keyboard.type("zoe a")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Zoë Adams a0")
    assert len(decided(run)) == 4  # typing decided nothing


def test_filters_have_addresses_that_survive_a_reload_and_the_back_button(run, serve, visit):
    page = visit(serve(run))
    unfiltered = facts_shown(page, 10)
    page.get_by_label("Relation").select_option("married_to")
    page.locator("#min_probability").select_option("0.25")
    expected = in_words(kg.suggest(run, relation="married_to", min_probability=0.25))
    expect(rows(page)).to_have_count(len(expected))
    page.reload()
    assert facts_shown(page, len(expected)) == expected
    expect(page.get_by_label("Relation")).to_have_value("married_to")
    page.go_back()
    page.go_back()
    expect(page.get_by_label("Relation")).to_have_value("")
    assert facts_shown(page, 10) == unfiltered


def test_doubtful_facts_are_reviewed_and_corrected(run, serve, visit):
    client = serve(run)
    page = visit(client, "#/doubts")
    row = next(row for row in client.get("/doubts").json() if row["replacement_head"])
    wrong = f"{row['head']} lives_in {row['tail']}"
    meant = f"{row['head']} lives_in town{(int(row['tail'][4:]) - 1) % 9}"
    mistake = rows(page).filter(has_text=wrong)
    expect(mistake).to_contain_text(f"most like {row['head']}")
    expect(mistake).to_contain_text(f"Probably meant: {meant}")
    mistake.get_by_role("button", name="Replace").click()
    expect(mistake).to_have_count(0)
    assert decided(run) == {meant: "accept", wrong: "reject"}
    page.keyboard.press("u")
    expect(mistake).to_have_count(1)
    assert decided(run) == {}
    (first,) = facts_shown(page, 1)
    rows(page).first.get_by_role("button", name="Accept as true").click()
    expect(page.get_by_role("status")).to_contain_text("Accepted")
    page.reload()
    assert first not in facts_shown(page, 20)


def test_an_entity_is_found_and_shows_what_it_has_and_lacks(run, serve, visit):
    page = visit(serve(run), "#/entity")
    page.get_by_role("searchbox").fill("ADAM")
    expect(page.locator(".matches li")).to_have_count(1)
    page.get_by_role("link", name="Zoë Adams").click()
    expect(page.get_by_text("A painter.")).to_be_visible()
    expect(page.locator("#known")).to_contain_text("b0 is married to Zoë Adams")
    assert facts_shown(page, 1) == ["Zoë Adams is married to b0"]
    assert page.locator("#similar a").all_inner_texts() == kg.nearest(run, "a0")["label"].to_list()
    page.go_back()
    expect(page.get_by_role("searchbox")).to_have_value("ADAM")


def test_why_draws_the_paths_and_says_what_speaks_against(run, serve, visit):
    page = visit(serve(run), "#/why?head=a0&relation=married_to&tail=b0")
    paths = kg.explain(run, head="a0", relation="married_to", tail="b0")["paths"]
    expect(page.locator("svg.paths .edge:not(.asked)")).to_have_count(sum(len(path["facts"]) for path in paths))
    assert page.locator("svg.paths .end text").all_text_contents() == ["Zoë Adams", "b0"]
    page.locator("svg.paths .end").last.click()
    expect(page.locator("h1")).to_have_text("b0")
    page.goto(page.url.partition("#")[0] + "#/why?head=a20&relation=married_to&tail=b21")
    expect(page.locator("#against")).to_contain_text("a20 is married to b20")


def test_quality_is_put_in_words_beside_a_chart(run, serve, visit):
    page = visit(serve(run), "#/quality")
    top = kg.evaluate(run)["suggestions"][0]
    found, promised = (round(100 * top[key]) for key in ("precision", "probability"))
    expect(page.locator("main")).to_contain_text(
        f"{found} were hidden facts, where the probabilities promised {promised}"
    )
    expect(page.locator("svg.chart circle")).to_have_count(7)


def test_decisions_are_listed_downloaded_and_undone_and_names_stay_text(run, serve, visit, hostile):
    kg.decide(run, accept=[("a3", "citizen_of", hostile)], reject=[("a3", "knows", "a4")])
    page = visit(serve(run), "#/decisions")
    for label, name, words in [
        ("Accepted as CSV", "accepted.csv", "'=1+1"),
        ("Rejected as RDF", "rejected.nt", "NegativePropertyAssertion"),
        ("All as CSV", "decisions.csv", "reject"),
    ]:
        with page.expect_download() as download:
            page.get_by_label(label).click()
        assert download.value.suggested_filename == name
        assert words in download.value.path().read_text("utf-8")
    page.locator("li", has_text="knows").get_by_role("button", name="Undo").click()
    expect(page.get_by_text("Rejected (1)")).to_have_count(0)
    page.get_by_role("link", name=hostile).click()
    expect(page.locator("h1")).to_have_text(hostile)
    rows(page).first.get_by_role("link", name="Why?").click()
    expect(page.locator("svg.paths")).to_contain_text("=1+1 <img")
    assert page.locator("img").count() == 0


def test_two_tabs_work_at_once(run, serve, visit):
    client = serve(run)
    one, other = visit(client), visit(client)
    facts = facts_shown(one, 3)
    assert facts_shown(other, 3) == facts
    one.keyboard.type("a")
    other.keyboard.type("jr")
    for page in (one, other):
        expect(page.get_by_role("status")).to_contain_text("ed:")
    assert decided(run) == {facts[0]: "accept", facts[1]: "reject"}
    other.keyboard.type("kr")
    expect(other.get_by_role("status")).to_contain_text("It had been accepted")
    other.keyboard.type("u")
    expect(other.get_by_role("status")).to_contain_text("Undone")
    assert decided(run)[facts[0]] == "accept"
    one.reload()
    assert facts_shown(one, 1) == [facts[2]]


def test_loading_empty_and_error_states(run, serve, visit):
    shutil.rmtree(run / "lists")
    client = serve(run)
    page = visit(client, "#/doubts")
    expect(page.locator(".empty")).to_contain_text("subspan kg audit")
    held = []
    page.route("**/suggest*", lambda route: held.append(route), times=1)
    page.get_by_role("link", name="Missing").click()
    expect(page.locator(".loading")).to_contain_text("Searching the graph")
    while not held:
        page.wait_for_timeout(20)
    held[0].abort()
    page.get_by_role("button", name="Try again").click()
    (first,) = facts_shown(page, 1)
    for view, state, words in [
        ("missing?min_probability=1", ".empty", "No missing fact"),
        ("decisions", ".empty", "Nothing is decided"),
        ("entity?q=zzz", ".empty", "No entity matches"),
        ("entity?name=town33", ".error", "Did you mean 'town3'"),
        ("nowhere", ".empty", "no such view"),
    ]:
        page.goto(f"{client.base_url}/#/{view}")
        expect(page.locator(f".state{state}")).to_contain_text(words)
    page.goto(f"{client.base_url}/#/missing")
    facts_shown(page, 1)
    client.process.kill()
    page.keyboard.press("a")
    expect(page.get_by_role("status")).to_contain_text("Not saved")
    assert facts_shown(page, 1) == [first]


def test_every_view_fits_a_narrow_window_and_read_only_has_no_buttons(run, serve, visit):
    kg.decide(run, reject=[("a3", "knows", "a4")])
    client = serve(run, "--read-only", "--token", "open-sesame")
    page = visit(client, "?token=open-sesame")
    page.set_viewport_size({"width": 340, "height": 700})
    for view in VIEWS:
        page.goto(f"{client.base_url}/#/{view}")
        expect(page.locator("h1")).to_be_visible()
        expect(page.locator(".state.loading, .state.error")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") <= 340, view
        assert page.get_by_role("button", name=re.compile("Accept|Reject|Replace|Undo")).count() == 0

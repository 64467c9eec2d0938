// Find an entity, and show what is known of it and what it probably lacks.

import {address, aliasList, count, el, empty, entityLink, factLine, get, loading, plural} from "./dom.js";
import {keysHelp, review, whyLink} from "./rows.js";
import {DONE, notify, refresh, standingOn, state} from "./store.js";

const MATCHES = 20;
const MAX_TOP = 1000;

function match({name, label, alias, facts}) {
  const notes = [label !== name && ` ${name}`, alias && [" also called ", el("bdi", {}, alias)]];
  return el("li", {}, el("span", {}, entityLink(name, label), el("small", {}, notes)), el("small", {}, plural(facts, "fact")));
}

function finder(view) {
  const results = el("div");
  const input = el("input", {id: "q", type: "search", value: view.asked.q, placeholder: "Part of a name or label", "aria-label": "Find an entity", autocomplete: "off", "data-first": true});
  let latest;

  function matches(found, shown) {
    if (!found.length) return empty("No entity matches", "Try a shorter part of the name.");
    const more = shown < MAX_TOP - 1 && el("button", {onclick: () => search(Math.min(5 * shown, MAX_TOP - 1))}, "Show more");
    return el("div", {},
      el("ul", {class: "plain matches"}, found.slice(0, shown).map(match)),
      found.length > shown && el("p", {}, `These are the first ${count(shown)} matches. Type more to narrow them. `, more));
  }

  function search(shown = MATCHES) {
    const box = loading("Looking", async () => {
      latest = get("entities", {q: input.value, top: shown + 1});
      return matches(await latest, shown);
    });
    const mine = latest;
    // The earlier matches stay until the new ones are here, so that typing does not flicker.
    if (!results.firstChild) results.append(box);
    else mine.catch(() => {}).then(() => mine === latest && results.replaceChildren(box));
  }

  function move(step) {
    const stops = [input, ...results.querySelectorAll("a, button")];
    stops[stops.indexOf(document.activeElement) + step]?.focus();
  }
  Object.assign(view.keys, {j: () => move(1), arrowdown: () => move(1), k: () => move(-1), arrowup: () => move(-1)});
  input.addEventListener("input", () => {
    history.replaceState(null, "", address("entity", {q: input.value}));
    search();
  });
  input.addEventListener("keydown", async event => {
    if (event.key === "ArrowDown") move(1);
    if (event.key !== "Enter") return;
    const [first] = await latest.catch(() => []);
    if (first) location.assign(address("entity", {name: first.name}));
  });
  search();
  return [el("h1", {}, "Entities"), input, results];
}

function factItem(fact) {
  const decision = standingOn(fact)?.decision;
  return el("li", {}, el("span", {}, factLine(fact), " ", decision && el("small", {class: `tag ${decision}`}, DONE[decision])), whyLink(fact));
}

function knownFacts(found) {
  const list = el("ul", {class: "plain"});
  const more = el("button", {onclick: () => fetchMore().catch(error => notify(error.message))});
  function add(facts) {
    list.append(...facts.map(factItem));
    more.hidden = !facts.length || list.children.length >= found.fact_count;
    more.textContent = `Show more (${count(found.fact_count - list.children.length)} left)`;
  }
  async function fetchMore() {
    const offset = list.children.length;
    const {facts} = await get("entity", {name: found.name, offset});
    if (offset === list.children.length) add(facts);  // a second click may have been quicker
  }
  add(found.facts);
  return el("section", {id: "known"}, el("h2", {}, `Known facts (${count(found.fact_count)})`), list, el("p", {}, more));
}

async function details(view) {
  await refresh();
  const found = await get("entity", {name: view.asked.name});
  const {name, label} = found;
  const fetchTop = top => get("suggest", {head: name, tail: name, min_probability: 0.01, top});
  const ifEmpty = empty("Nothing seems to be missing", "No undecided fact about it has a probability of 1% or more.");
  const values = found.values.map(value => `${value.label}: ${value.text}`);
  const rejected = [...state.standing.values()].filter(fact => fact.decision === "reject" && [fact.head, fact.tail].includes(name));
  view.setTitle(label);
  return el("div", {},
    el("h1", {}, el("bdi", {}, label), label !== name && el("small", {}, ` ${name}`)),
    found.aliases.length > 0 && el("p", {class: "lead", id: "aliases"}, "Also called: ", aliasList(found)),
    [found.types.join(", "), found.text, values.join(" · ")].filter(Boolean).map(line => el("p", {class: "lead", dir: "auto"}, line)),
    el("section", {id: "lacking"}, el("h2", {}, "Possibly missing"), keysHelp(),
      loading("Searching", () => review(view, fetchTop, ifEmpty, {maxTop: MAX_TOP, held: 8}))),
    el("div", {class: "columns"},
      knownFacts(found),
      el("div", {},
        rejected.length > 0 && el("section", {id: "rejected"},
          el("h2", {}, `Rejected (${count(rejected.length)})`), el("ul", {class: "plain"}, rejected.map(factItem))),
        el("section", {id: "similar"},
          el("h2", {}, "Similar entities"),
          el("ul", {class: "plain"}, found.similar.map(other => el("li", {}, entityLink(other.name, other.label))))))));
}

export const entity = view => (view.asked.name == null ? finder(view) : loading("Reading the entity", () => details(view)));

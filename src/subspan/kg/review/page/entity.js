// Find an entity, and show what is known of it and what it probably lacks.

import {address, count, el, empty, entityLink, factLine, get, loading} from "./dom.js";
import {Review, keysHelp} from "./review.js";

function match({name, label, facts}) {
  return el("li", {}, el("span", {}, entityLink(name, label), label !== name && el("small", {}, ` ${name}`)), el("small", {}, `${count(facts)} facts`));
}

function finder(asked) {
  const results = el("div");
  const input = el("input", {id: "q", type: "search", value: asked.q, placeholder: "Part of a name or label", "aria-label": "Find an entity", autocomplete: "off", "data-first": true});
  let latest;
  function search() {
    latest = get("entities", {q: input.value});
    const mine = latest;
    const box = loading("Looking", async () => {
      const found = await mine;
      return found.length ? el("ul", {class: "plain matches"}, found.map(match)) : empty("No entity matches", "Try a shorter part of the name.");
    });
    // The earlier matches stay until the new ones are here, so that typing does not flicker.
    if (!results.firstChild) results.append(box);
    else mine.catch(() => {}).then(() => mine === latest && results.replaceChildren(box));
  }
  input.addEventListener("input", () => {
    history.replaceState(null, "", address("entity", {q: input.value}));
    search();
  });
  input.addEventListener("keydown", async event => {
    if (event.key === "ArrowDown") results.querySelector("a")?.focus();
    if (event.key !== "Enter") return;
    const [first] = await latest.catch(() => []);
    if (first) location.hash = address("entity", {name: first.name});
  });
  search();
  return [el("h1", {}, "Entities"), input, results];
}

async function details(name) {
  const found = await get("entity", {name});
  const review = new Review(
    top => get("suggest", {head: found.name, tail: found.name, min_probability: 0.01, top: Math.min(top, 1000)}),
    empty("Nothing seems to be missing", "No fact about it has a probability of 1% or more."));
  const numbers = Object.entries(found.numbers).map(([attribute, value]) => `${attribute} ${Number(value.toPrecision(8))}`);
  const more = found.fact_count - found.facts.length;
  return el("div", {},
    el("h1", {dir: "auto"}, found.label, found.label !== found.name && el("small", {}, ` ${found.name}`)),
    [found.types.join(", "), found.text, numbers.join(" · ")].filter(Boolean).map(line => el("p", {class: "lead"}, line)),
    el("section", {id: "lacking"}, el("h2", {}, "Likely missing"), keysHelp(), loading("Searching", () => review.start())),
    el("div", {class: "columns"},
      el("section", {id: "known"},
        el("h2", {}, `Known facts (${count(found.fact_count)})`),
        el("ul", {class: "plain"}, found.facts.map(fact => el("li", {}, factLine(fact)))),
        more > 0 && el("p", {class: "reason"}, `And ${count(more)} more.`)),
      el("section", {id: "similar"},
        el("h2", {}, "Similar entities"),
        el("ul", {class: "plain"}, found.similar.map(other => el("li", {}, entityLink(other.name, other.label)))))));
}

export function entity(asked) {
  return asked.name == null ? finder(asked) : [loading("Reading the entity", () => details(asked.name))];
}

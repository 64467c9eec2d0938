// The views that list facts: missing, doubtful and decided.

import {address, count, el, empty, factLine, get, loading, namesOf, notify, post} from "./dom.js";
import {Review, keysHelp, session} from "./review.js";

// Changing a filter changes the address, and so the back button undoes it.
function filter(view, asked, name, title, options) {
  const chosen = asked[name] ?? "";
  const all = options.some(([value]) => value === chosen) ? options : [...options, [chosen, chosen]];
  const onchange = event => { location.hash = address(view, {...asked, [name]: event.target.value}); };
  return el("label", {}, title, el("select", {id: name, onchange},
    all.map(([value, words]) => el("option", {value, selected: value === chosen}, words))));
}

function relationFilter(view, asked) {
  const relations = session.relations.map(({name, label}) => [name, label]).sort((a, b) => a[1].localeCompare(b[1]));
  return filter(view, asked, "relation", "Relation", [["", "All"], ...relations]);
}

export function missing(asked) {
  const least = [["", "Any"], ...[0.1, 0.25, 0.5, 0.75, 0.9].map(p => [`${p}`, `${100 * p}% or more`])];
  const advice = asked.relation || asked.min_probability ? "Try another relation, or a lower probability." : "Run “subspan kg update” to take your decisions in.";
  const review = new Review(
    top => get("suggest", {relation: asked.relation, min_probability: asked.min_probability, top}),
    empty("No missing fact is left", advice));
  return [
    el("h1", {}, "Missing facts"),
    el("p", {class: "lead"}, "The graph lacks these, and they are likely to be true. The likeliest come first.",
      !["blend", "rules"].includes(session.model) && " This model has vectors alone, which overstate these probabilities."),
    el("div", {class: "filters"}, relationFilter("missing", asked), filter("missing", asked, "min_probability", "Probability", least)),
    keysHelp(),
    loading("Searching the graph", () => review.start()),
  ];
}

export function doubts(asked) {
  const most = [["", "Any"], ...[0.1, 0.25, 0.5, 0.75].map(p => [`${p}`, `${100 * p}% or less`])];
  const review = new Review(
    top => get("doubts", {relation: asked.relation, max_probability: asked.max_probability, top}),
    empty("No doubtful fact is left", "Only the audit’s most doubtful facts are kept. Try another filter, or audit again with a larger --top."),
    {accept: "Accept as true", reject: "Reject"});
  const unlessUnaudited = error => {
    if (error.status !== 404) throw error;
    return empty("No audit yet", error.message, el("br"), "Then reload this page.");
  };
  return [
    el("h1", {}, "Doubtful facts"),
    el("p", {class: "lead"}, "The graph holds these, but they may be mistakes. The figure is the chance of being true."),
    el("div", {class: "filters"}, relationFilter("doubts", asked), filter("doubts", asked, "max_probability", "Probability", most)),
    keysHelp(["c", "correct"]),
    loading("Reading the audit", () => review.start().catch(unlessUnaudited)),
  ];
}

const SHOWN = 500;

function decidedRow(fact) {
  async function undo() {
    try {
      await post("decisions", {...namesOf(fact), decision: "undo"});
      dispatchEvent(new Event("hashchange"));
    } catch (error) {
      notify(true, `Not saved. ${error.message}`);
    }
  }
  return el("li", {}, factLine(fact), !session.isReadOnly && el("button", {onclick: event => event.detail < 2 && undo()}, "Undo"));
}

function downloads(parameters, what) {
  const link = (kind, words) => el("a", {class: "button", href: `decisions.${kind}${parameters}`, download: true, "aria-label": `${what} as ${words}`}, words);
  return el("span", {class: "buttons"}, link("csv", "CSV"), link("nt", "RDF"));
}

export function decisions() {
  function section(all, decision, title) {
    const facts = all.filter(fact => fact.decision === decision).reverse();
    return facts.length > 0 && el("section", {},
      el("div", {class: "heading"}, el("h2", {}, `${title} (${count(facts.length)})`), downloads(`?decision=${decision}`, title)),
      el("ul", {class: "plain"}, facts.slice(0, SHOWN).map(decidedRow)),
      facts.length > SHOWN && el("p", {class: "reason"}, `These are the latest ${SHOWN}. A download has them all.`));
  }
  return [
    el("h1", {}, "Decisions"),
    el("p", {class: "lead"}, "Each is saved in the run’s folder as you make it. “subspan kg update” takes them into the model."),
    loading("Reading the decisions", async () => {
      const all = await get("decisions");
      if (!all.length) return empty("Nothing is decided yet", "Accept or reject some ", el("a", {href: address("missing")}, "missing facts"), ".");
      return el("div", {},
        el("div", {class: "heading"}, el("span", {}, "Download them all"), downloads("", "All")),
        section(all, "accept", "Accepted"), section(all, "reject", "Rejected"));
    }),
  ];
}

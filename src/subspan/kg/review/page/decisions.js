// All decisions, the latest first, to search, undo, redo and download.

import {address, count, el, empty, factLine, fold, inWords, loading, plural} from "./dom.js";
import {filter} from "./lists.js";
import {Rows, keysLine, openingKeys, whyLink} from "./rows.js";
import {DONE, decide, isSaving, keyOf, listAt, refresh, state, statusOf} from "./store.js";

const PAGE = 50;
const OPPOSITE = {accept: "reject", reject: "accept"};

// Returns a list of decisions for each single one, and for each group.
function entries() {
  const byGroup = Map.groupBy([...state.standing.values()].reverse(), fact => fact.group ?? keyOf(fact));
  return [...byGroup.values()];
}

// Returns an entry's one-word `kind`, its `words` for a notice, and its `nodes` for the row.
function describe(facts) {
  const {accept = [], reject = []} = Object.groupBy(facts, fact => fact.decision);
  const [first] = facts;
  if (facts.length === 1) return {kind: DONE[first.decision], words: inWords(first), nodes: [factLine(first), " ", whyLink(first)]};
  if (accept.length === 1 && reject.length === 1) {
    return {kind: "Replaced", words: inWords(reject[0]), nodes: [factLine(reject[0]), " with ", factLine(accept[0])]};
  }
  const words = `a group of ${plural(facts.length, "fact")}`;
  const members = el("ul", {class: "plain"});
  const member = fact => el("li", {}, factLine(fact), el("small", {}, DONE[fact.decision]));
  const ontoggle = () => members.replaceChildren(...facts.map(member));
  const nodes = el("details", {ontoggle}, el("summary", {}, `${plural(facts.length, "fact")} as a group, such as ${inWords(first)}`), members);
  return {kind: accept.length && reject.length ? "Decided" : DONE[first.decision], words, nodes};
}

function entryRow(facts) {
  const {kind, words, nodes} = describe(facts);
  const [first] = facts;
  const isTakenIn = facts.some(fact => fact.taken_in);
  const mark = el("b", {class: "mark"});
  const canDecide = !state.run.read_only;
  const reversed = facts.map(fact => ({fact, decision: OPPOSITE[fact.decision], group: fact.group}));
  const undone = facts.map(fact => ({fact, decision: "undo"}));
  const redone = facts.map(fact => ({fact, decision: fact.decision, reviewer: fact.reviewer, group: fact.group}));
  const action = (button, done, changes) =>
    ({words: canDecide && button, run: onFailure => void decide(`${done}: ${words}`, changes, onFailure)});
  const stands = changes => changes.every(({fact, decision}) => statusOf(fact).replace("skip", "undo") === decision);
  const when = new Date(first.time).toLocaleString("en-GB", {dateStyle: "medium", timeStyle: "short"});
  return {
    content: [mark, el("div", {class: "claim"}, nodes, el("p", {class: "reason"},
      when, first.reviewer && [" by ", el("bdi", {}, first.reviewer)],
      isTakenIn && ". Taken in: the graph itself now agrees, so this can only be reversed."))],
    actions: {
      x: isTakenIn ? action("Reverse", "Reversed", reversed) : action("Undo", "Undone", undone),
      y: action("Redo", "Redone", redone),
      ...openingKeys(first),
    },
    paint(node) {
      const states = [[kind, redone], ["Undone", undone], ["Reversed", reversed]];
      const [now] = states.find(([, changes]) => stands(changes)) ?? ["Changed"];
      node.dataset.status = now === kind ? first.decision : "skip";
      mark.textContent = isSaving(first) ? "Saving…" : now;
    },
  };
}

function downloads(decision) {
  const what = DONE[decision] ?? "All";
  const query = decision ? `?${new URLSearchParams({decision})}` : "";
  const link = (kind, words) => el("a", {class: "button", href: `decisions.${kind}${query}`, download: true, "aria-label": `${what} as ${words}`}, words);
  return el("span", {class: "buttons"}, `Download ${what.toLowerCase()}`, link("csv", "CSV"), link("nt", "RDF"));
}

function browser(view, input) {
  const {decision} = view.asked;
  const all = entries().filter(facts => !decision || facts.some(fact => fact.decision === decision));
  const textOf = fact => fold([inWords(fact), fact.head, fact.relation, fact.tail, fact.reviewer].join(" "));
  const node = el("div");
  const place = listAt(address("decisions", {...view.asked, q: null}));

  function show(selected) {
    const part = fold(input.value.trim());
    const found = part ? all.filter(facts => facts.some(fact => textOf(fact).includes(part))) : all;
    const list = {rows: found.slice(0, selected + PAGE), selected: Math.max(0, Math.min(selected, found.length - 1))};
    const more = el("button", {onclick: () => { extend(); state.onChange(); }}, "Show more");
    const extend = () => list.rows.push(...found.slice(list.rows.length, list.rows.length + PAGE));
    view.painters = [() => {
      if (list.selected === list.rows.length - 1) extend();
      place.selected = list.selected;
      more.hidden = list.rows.length === found.length;
    }];
    const rows = new Rows(view, list, entryRow);
    rows.node.classList.add("decided");
    node.replaceChildren(
      el("div", {class: "heading"}, el("h2", {}, `${count(found.flat().length)} of ${plural(state.standing.size, "decided fact")}`), downloads(decision)),
      rows.node, el("p", {class: "buttons"}, more));
    state.onChange();
  }
  input.oninput = () => {
    view.asked.q = input.value;
    history.replaceState(null, "", address("decisions", view.asked));
    show(0);
  };
  show(place.selected);
  return node;
}

export function decisions(view) {
  const input = el("input", {type: "search", value: view.asked.q, placeholder: "Part of a fact, or a reviewer", "aria-label": "Search the decisions"});
  const changing = state.run.read_only ? [] : [["x", "undo or reverse this row"], ["y", "redo"]];
  return [
    el("h1", {}, "Decisions"),
    el("p", {class: "lead"}, "They are saved in the run’s folder. “subspan kg update” takes them into the graph."),
    input,
    el("div", {class: "filters"},
      filter(view, "decision", "Show", [["", "All"], ["accept", "Accepted"], ["reject", "Rejected"]])),
    keysLine([...changing, ["j k", "move"], ["w", "why"], ["f", "search"]]),
    loading("Reading the decisions", async () => {
      await refresh();
      if (state.standing.size) return browser(view, input);
      return empty("Nothing is decided yet", "See the ", el("a", {href: address("missing")}, "missing facts"), ".");
    }),
  ];
}

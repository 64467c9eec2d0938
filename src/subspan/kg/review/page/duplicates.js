// Pairs that may be one entity, beside a comparison of the selected pair.

import {comparison} from "./comparison.js";
import {SAME_AS, el, empty, get, inWords, loading} from "./dom.js";
import {AT_LEAST, filter} from "./lists.js";
import {PAIR_WORDS, keysHelp, keysLine, review} from "./rows.js";
import {decideOne, keyOf, refresh, standingOn, state, whenSaved} from "./store.js";

const HELD = 10;
const ORDERS = [["", "Likeliest first"], ["uncertain", "Least certain first (teaches most)"]];
const NOTE = "Two spellings count as shared here once you accept them. The pair’s reason also counts likely ones.";

const compare = pair => get("compare", {left: pair.head, right: pair.tail});

// The panel's size never moves the list.
function comparisonPanel() {
  const node = el("section", {id: "comparison", tabindex: 0, "aria-label": "The selected pair, side by side"});
  let shown;

  function show(pair) {
    const key = pair ? keyOf(pair) : null;
    if (key === shown) return;
    shown = key;
    node.scrollTop = 0;
    if (!pair) return node.replaceChildren();
    node.replaceChildren(loading("Comparing", async () => {
      await whenSaved();  // the last decision may turn two names into one shared value
      return key === shown ? el("div", {}, comparison(await compare(pair)), el("p", {class: "reason"}, NOTE)) : "";
    }));
  }
  return {node, show};
}

function pairList(view) {
  const {order} = view.asked;
  const least = view.asked.min_probability ?? (order === "uncertain" ? "0" : "0.5");
  const fetchTop = top => get("duplicates", {order, min_probability: least, top});
  const ifEmpty = empty("No likely duplicate is left",
    Number(least) > 0 && "Choose a lower probability to see less likely pairs. ",
    "“subspan kg update” merges the pairs that were marked as the same.");
  const panel = comparisonPanel();
  return [
    el("h1", {}, "Duplicates"),
    el("p", {class: "lead"}, "Each figure is the chance that two names are one entity."),
    el("div", {class: "filters"}, filter(view, "order", "Order", ORDERS), filter(view, "min_probability", "Probability", [["0", "Any"], ...AT_LEAST], least)),
    keysHelp({accept: "same", reject: "different", why: "compare"}),
    loading("Looking for duplicates", async () => {
      const list = await review(view, fetchTop, ifEmpty, {held: HELD, showSelected: panel.show});
      return el("div", {class: "pairs"}, list, panel.node);
    }),
  ];
}

function verdict(pair) {
  const standing = standingOn(pair);
  if (!standing) return "This pair is not decided.";
  const what = standing.decision === "accept" ? "the same" : "different";
  return `They were marked as ${what}${standing.reviewer ? ` by ${standing.reviewer}` : ""}.`;
}

async function onePair(view) {
  await refresh();
  const {head, tail} = view.asked;
  const found = await compare({head, tail});
  const labelOf = (name, entity) => (entity.name === name ? entity.label : name);  // an alias has no label
  const pair = {head, relation: SAME_AS, tail, head_label: labelOf(head, found.left), tail_label: labelOf(tail, found.right)};
  const status = el("p", {id: "verdict"}, verdict(pair));
  view.painters.push(() => { status.textContent = verdict(pair); });
  Object.assign(view.keys, {a: () => decideOne(pair, "accept"), r: () => decideOne(pair, "reject"), b: () => history.back()});
  view.setTitle(inWords(pair));
  const deciding = state.run.read_only ? [] : [["a", "same"], ["r", "different"], ["u", "undo"]];
  return el("div", {},
    el("h1", {}, "Are these one entity?"),
    !state.run.read_only && el("p", {class: "buttons"},
      el("button", {class: "accept", onclick: view.keys.a}, PAIR_WORDS.accept),
      el("button", {class: "reject", onclick: view.keys.r}, PAIR_WORDS.reject)),
    keysLine([...deciding, ["b", "back"]]),
    status,
    comparison(found));
}

export const duplicates = view => (view.asked.head == null ? pairList(view) : loading("Comparing", () => onePair(view)));

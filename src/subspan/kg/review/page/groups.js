// Suggestions that share a rule. The reviewer checks a few, and then decides the rest as one.

import {address, count, el, empty, factLine, get, labelOf, loading, percent, plural} from "./dom.js";
import {relationFilter} from "./lists.js";
import {FactRows, Rows, keysHelp, keysLine} from "./rows.js";
import {DONE, decide, isOpen, listAt, mayDecide, newGroup, notify, refresh, state, statusOf} from "./store.js";

const SAMPLE = 5;

const idOf = group => JSON.stringify([group.relation, group.rule, group.implied]);
const titleOf = group => `${labelOf(group.facts[0], "relation")}: ${plural(group.facts.length, "fact")}`;
const ruleOf = group => [group.implied && "Each only mirrors a known fact. ", el("bdi", {}, group.rule ?? (group.implied ? "" : "No rule"))];

// Returns a few facts at even steps from the likeliest to the least likely.
function sampleOf(facts) {
  if (facts.length <= SAMPLE) return facts;
  const ranked = facts.toSorted((a, b) => b.probability - a.probability);
  return Array.from({length: SAMPLE}, (_, i) => ranked[Math.round(i * (facts.length - 1) / (SAMPLE - 1))]);
}

// A group is kept as it was shown, because the server's groups change with each decision.
const keep = (where, group) => Object.assign(listAt(where), {group, rows: sampleOf(group.facts), selected: 0});

function groupRow(view, group) {
  const where = address("groups", {...view.asked, group: idOf(group)});
  const chances = group.facts.map(fact => fact.probability);
  function run() {
    keep(where, group);
    location.assign(where);
  }
  return {
    content: [
      el("div", {class: "chance"}, el("b", {}, count(group.facts.length))),
      el("div", {class: "claim"},
        el("b", {}, labelOf(group.facts[0], "relation")), ` ${percent(Math.min(...chances))} to ${percent(Math.max(...chances))}`,
        el("p", {class: "reason"}, ruleOf(group)),
        el("p", {class: "reason"}, "Such as: ", factLine(group.facts[0]))),
    ],
    actions: {o: {words: "Open", run}, enter: {run}},
  };
}

async function overview(view) {
  await refresh();
  const rows = await get("groups", {relation: view.asked.relation});
  if (!rows.length) return empty("No group is left", "Try another relation.");
  const list = listAt(view.address);
  const selected = Math.min(list.selected, rows.length - 1);
  const shown = {rows, selected};
  view.painters.push(() => { list.selected = shown.selected; });
  return new Rows(view, shown, group => groupRow(view, group)).node;
}

function confirmRest({group, rows}, decision) {
  const facts = group.facts.filter(isOpen);
  if (!mayDecide()) return;
  if (!facts.length) return notify("No fact of this group is left.");
  const verb = decision === "accept" ? "Accept" : "Reject";
  const size = plural(facts.length, "fact");
  const checked = kind => rows.filter(fact => statusOf(fact) === kind).length;
  function confirm(event) {
    if (event.detail > 1) return;  // the rest of the double click that opened this
    const id = newGroup();
    dialog.close();
    decide(`${DONE[decision]}: a group of ${size}`, facts.map(fact => ({fact, decision, group: id})));
  }
  const dialog = el("dialog", {onclose: () => dialog.remove(), "aria-labelledby": "question"},
    el("h2", {id: "question"}, `${verb} ${size} as one group?`),
    el("p", {}, `Of the ${rows.length} to check, you accepted ${checked("accept")} and rejected ${checked("reject")}. One undo takes the group back.`),
    el("p", {class: "buttons"},
      el("button", {class: decision, autofocus: true, onclick: confirm}, `${verb} ${size} (Enter)`),
      el("button", {onclick: () => dialog.close()}, "Cancel (Esc)")));
  document.querySelector("main").append(dialog);
  dialog.showModal();
}

async function details(view) {
  await refresh();
  let list = listAt(view.address);
  const back = el("a", {href: address("groups", {relation: view.asked.relation})}, "All groups");
  if (!list.group) {
    const found = (await get("groups", {relation: view.asked.relation})).find(group => idOf(group) === view.asked.group);
    if (!found) return empty("This group has no undecided fact left", back);
    list = keep(view.address, found);
  }
  const {group} = list;
  const tally = el("p");
  const paint = () => {
    const size = kind => count(group.facts.filter(fact => statusOf(fact) === kind).length);
    tally.textContent = `${size("undo")} undecided, ${size("accept")} accepted, ${size("reject")} rejected.`;
  };
  Object.assign(view.keys, {y: () => confirmRest(list, "accept"), n: () => confirmRest(list, "reject")});
  view.painters.push(paint);
  view.setTitle(titleOf(group));
  paint();
  return el("div", {},
    el("h1", {}, titleOf(group)),
    el("p", {class: "lead"}, ruleOf(group), " · ", back),
    el("p", {class: "lead"}, "This sample runs from its likeliest fact to its least likely."),
    keysHelp({more: [["y", "accept the rest"], ["n", "reject the rest"]]}),
    new FactRows(view, list).node,
    el("h2", {}, "The whole group"),
    !state.run.read_only && el("p", {class: "buttons"},
      el("button", {class: "accept", onclick: view.keys.y}, "Accept the rest"),
      el("button", {class: "reject", onclick: view.keys.n}, "Reject the rest")),
    tally,
    el("details", {}, el("summary", {}, "List them all"),
      el("ul", {class: "plain"}, group.facts.map(fact => el("li", {}, factLine(fact), el("small", {}, percent(fact.probability)))))));
}

export function groups(view) {
  if (view.asked.group) return loading("Reading the group", () => details(view));
  return [
    el("h1", {}, "Groups"),
    el("p", {class: "lead"}, "Missing facts that share a rule, among the likeliest 1,000, at 10% or more. The most promising groups come first."),
    el("div", {class: "filters"}, relationFilter(view)),
    keysLine([["Enter", "open"], ["j k", "move"], ["f", "filter"]]),
    loading("Grouping the suggestions", () => overview(view)),
  ];
}

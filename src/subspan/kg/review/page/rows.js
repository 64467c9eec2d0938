// Lists that are worked by mouse or by keys. A row stays in its place once it is shown, even when it is decided.

import {address, count, el, factLine, inWords, isNumber, isPair, namesOf, percent} from "./dom.js";
import {DONE, decide, decideOne, isOpen, isSaving, keyOf, listAt, newGroup, notify, refresh, state, statusOf, unskip} from "./store.js";

const HELD = 20;  // few, because each decision changes the order of the rest
const MAX_TOP = 10000;
export const PAIR_WORDS = {...DONE, accept: "Same", reject: "Different"};

// Whether a node can be read now: it is in the window, and not under the progress, the comparison or the notice.
function isSeen(node) {
  const {top, bottom, right} = node.getBoundingClientRect();
  const notice = document.getElementById("notice");
  const end = notice.firstChild ? notice.getBoundingClientRect().top : innerHeight;
  const panel = document.querySelector("#progress, #comparison")?.getBoundingClientRect();
  const start = panel?.left < right ? Math.max(0, panel.bottom) : 0;
  return top >= start - 1 && Math.min(bottom, top + 60) <= end;
}

// `list` is from the store. `draw(row)` returns the row's `content`, its `actions` by key, and `paint(node)`.
export class Rows {
  constructor(view, list, draw) {
    Object.assign(this, {list, draw, drawn: [], node: el("ol", {class: "review"})});
    const move = step => () => this.select(Math.min(list.selected + step, list.rows.length - 1));
    Object.assign(view.keys, {j: move(1), arrowdown: move(1), k: move(-1), arrowup: move(-1)});
    view.painters.push(() => this.paint());
    this.keys = view.keys;
    this.paint();
    requestAnimationFrame(() => list.selected && this.scroll());
  }

  // Draws the rows that are new, and brings the others up to date.
  paint() {
    for (const row of this.list.rows.slice(this.drawn.length)) this.add(row);
    this.drawn.forEach(({node, paint}, place) => {
      node.setAttribute("aria-current", place === this.list.selected);
      paint?.(node);
    });
  }

  add(row) {
    const place = this.drawn.length;
    const {content, actions, paint} = this.draw(row);
    const buttons = Object.values(actions).filter(action => action.words).map(({words, kind, run}) =>
      el("button", {class: kind, onclick: () => this.run(run, place, false)}, words));
    const choose = () => this.select(place, false);
    const node = el("li", {onpointerdown: choose, onfocusin: choose}, content, el("div", {class: "buttons"}, buttons));
    for (const key of Object.keys(actions)) this.keys[key] = () => this.press(key);
    this.drawn.push({node, actions, paint});
    this.node.append(node);
  }

  // An action returns true if the row is done. The selection then moves at once, so the next key means the next row.
  run(action, place, isScrolling) {
    const isDone = action(() => this.select(place));
    if (isDone === true) this.select(this.after(place), isScrolling);
  }

  after(place) {
    return Math.min(place + 1, this.list.rows.length - 1);
  }

  press(key) {
    const row = this.drawn[this.list.selected];
    if (!row) return notify("No row is selected, so nothing was done.");
    if (!isSeen(row.node.querySelector(".claim"))) {
      notify("The selected row was out of view, so nothing was done. Here it is.");
      return this.scroll();
    }
    if (row.actions[key]) this.run(row.actions[key].run, this.list.selected, true);
  }

  select(place, isScrolling = true) {
    this.list.selected = Math.max(0, place);
    state.onChange();
    if (!isScrolling) return;
    // Otherwise Enter would press a button of the row that was left.
    if (this.node.contains(document.activeElement)) document.activeElement.blur();
    this.scroll();
  }

  scroll() {
    if (!this.node.isConnected) return;
    if (this.list.selected === 0) scrollTo(0, 0);
    (this.drawn[this.list.selected] ?? this.drawn.at(-1))?.node.scrollIntoView({block: "nearest"});
  }
}

function replacementOf(fact) {
  if (fact.replacement_head == null) return null;
  return {
    head: fact.replacement_head, head_label: fact.replacement_head_label,
    relation: fact.relation, relation_label: fact.relation_label,
    tail: fact.replacement_tail, tail_label: fact.replacement_tail_label,
  };
}

function replace(fact, better, onFailure) {
  const group = newGroup();
  const changes = [{fact, decision: "reject", group}, {fact: better, decision: "accept", group}];
  return decide(`Replaced: ${inWords(fact)}, with ${inWords(better)}`, changes, onFailure);
}

const whyAddress = fact => (isPair(fact) ? address("duplicates", {head: fact.head, tail: fact.tail}) : address("why", namesOf(fact)));
export const whyLink = fact => !isNumber(fact) && el("a", {class: "why", href: whyAddress(fact)}, isPair(fact) ? "Compare" : "Why?");

export const openingKeys = fact => ({
  w: {run: () => (isNumber(fact) ? notify("A number has no page of evidence.") : location.assign(whyAddress(fact)))},
  e: {run: () => location.assign(address("entity", {name: fact.head}))},
});

function factRow(fact, acceptWords) {
  const better = replacementOf(fact);
  const mark = el("small", {class: "mark"});
  const canDecide = !state.run.read_only;
  const buttons = isPair(fact) ? PAIR_WORDS : {accept: acceptWords, reject: "Reject"};
  const marks = isPair(fact) ? PAIR_WORDS : DONE;
  const action = (kind, words) => ({kind, words, run: onFailure => decideOne(fact, kind, onFailure)});
  const skip = onFailure => (isOpen(fact) ? decideOne(fact, "skip", onFailure) : !state.error);
  return {
    content: [
      el("div", {class: "chance"}, el("b", {}, percent(fact.probability)), el("meter", {value: fact.probability, "aria-label": "Probability"}), mark),
      el("div", {class: "claim"},
        factLine(fact), " ",
        fact.implied === true && el("small", {class: "tag", title: "This only mirrors a fact that the graph has"}, "implied"),
        el("p", {class: "reason"}, el("bdi", {}, fact.reason), " ", whyLink(fact)),
        better && el("p", {class: "better"}, "Probably meant: ", factLine(better), ` (${percent(fact.replacement_probability)})`)),
    ],
    actions: {
      ...(better && {c: {kind: "replace", words: canDecide && "Replace", run: onFailure => replace(fact, better, onFailure)}}),
      a: action("accept", canDecide && buttons.accept),
      r: action("reject", canDecide && buttons.reject),
      s: {kind: "skip", words: "Skip", run: skip},
      ...openingKeys(fact),
    },
    paint(node) {
      const status = statusOf(fact);
      const isReplaced = better && status === "reject" && statusOf(better) === "accept";
      const words = isSaving(fact) ? "Saving…" : isReplaced ? "Replaced" : marks[status] ?? "";
      if (node.dataset.status === status && mark.textContent === words) return;
      node.dataset.status = status;
      mark.textContent = words;
    },
  };
}

// Rows of facts to accept, reject or skip.
export class FactRows extends Rows {
  constructor(view, list, acceptWords = "Accept") {
    super(view, list, fact => factRow(fact, acceptWords));
    view.reveal = facts => {
      const keys = new Set(facts.map(keyOf));
      const place = list.rows.findIndex(fact => keys.has(keyOf(fact)));
      if (place >= 0) this.select(place);
    };
  }

  // Past the last row nothing is selected, so that one more key cannot overrule the last decision.
  after(place) {
    const next = this.list.rows.findIndex((fact, i) => i > place && isOpen(fact));
    return next >= 0 ? next : this.list.rows.length;
  }
}

// Reads a long list that the server reorders. `fetchTop(n)` returns its first n undecided facts.
class Feed {
  constructor(list, fetchTop, maxTop, held) {
    Object.assign(this, {list, fetchTop, maxTop, held, found: [], isComplete: false});
  }

  unshown() {
    const shown = new Set(this.list.rows.map(keyOf));
    return this.found.filter(fact => isOpen(fact) && !shown.has(keyOf(fact)));
  }

  get hasMore() {
    return !this.isComplete || this.unshown().length > 0;
  }

  // Asking from the top, and not for the next page, skips nothing when the order has changed.
  async fetch(wanted) {
    const passed = this.list.rows.filter(fact => isOpen(fact) || statusOf(fact) === "skip");
    for (let top = passed.length + wanted; ; top *= 2) {
      this.found = await this.fetchTop(Math.min(top, this.maxTop));
      this.isComplete = this.found.length < top;
      if (this.isComplete || this.unshown().length >= wanted) return;
    }
  }

  async append(wanted) {
    await this.fetch(wanted);
    this.list.rows.push(...this.unshown().slice(0, wanted));
  }

  // On coming back to a list, keeps the place, and renews what decisions may have changed since.
  async resume() {
    const {list, held} = this;
    await this.fetch(held);
    const fresh = new Map(this.found.map(fact => [keyOf(fact), fact]));
    const isKept = (fact, place) => place === list.selected
      || (isOpen(fact) ? fresh.has(keyOf(fact)) : place > list.selected - held);
    const above = list.rows.slice(0, list.selected).filter(isKept).length;
    list.rows = list.rows.filter(isKept).map(fact => fresh.get(keyOf(fact)) ?? fact);
    list.selected = above;
    list.rows.push(...this.unshown().slice(0, Math.max(0, above + held - list.rows.length)));
  }
}

// Returns a list of facts that grows as it is worked through. `ifEmpty` is shown when none is left.
// `showSelected` is called with the selected fact, or with nothing, whenever the list is painted.
export async function review(view, fetchTop, ifEmpty, {acceptWords, maxTop = MAX_TOP, held = HELD, showSelected} = {}) {
  await refresh();
  const list = listAt(view.address);
  const feed = new Feed(list, fetchTop, maxTop, held);
  await feed.resume();
  const rows = new FactRows(view, list, acceptWords);
  const more = el("button", {onclick: () => extend(held)}, "Show more");
  const back = el("button", {onclick: bringBack});
  const problem = el("p", {class: "reject", role: "alert"});
  const skipped = () => [...new Map([...list.rows, ...feed.found].map(fact => [keyOf(fact), fact])).values()]
    .filter(fact => statusOf(fact) === "skip");
  let isFetching = false;

  async function extend(wanted) {
    if (isFetching) return;
    isFetching = true;
    problem.textContent = "";
    await feed.append(wanted).catch(error => { problem.textContent = `No more could be fetched. ${error.message}`; });
    isFetching = false;
    state.onChange();
  }

  function bringBack() {
    const facts = skipped();
    unskip(facts);
    view.reveal(facts);
  }

  function paint() {
    const skips = skipped().length;
    const ahead = list.rows.slice(list.selected).filter(isOpen).length;
    more.hidden = !feed.hasMore;
    back.hidden = !skips;
    back.textContent = `Bring back ${count(skips)} skipped (b)`;
    ifEmpty.hidden = feed.hasMore || skips > 0 || list.rows.some(isOpen);
    showSelected?.(list.rows[list.selected]);
    if (ahead < held / 3 && feed.hasMore && !problem.textContent) extend(held - ahead);
  }
  view.keys.b = bringBack;
  view.painters.push(paint);
  paint();
  return el("div", {}, rows.node, ifEmpty, problem, el("p", {class: "buttons"}, more, back));
}

export const keysLine = keys =>
  el("p", {class: "keys"}, keys.map(([key, meaning]) => el("span", {}, el("kbd", {}, key), ` ${meaning}`)));

export function keysHelp({accept = "accept", reject = "reject", why = "why", more = []} = {}) {
  const deciding = state.run.read_only ? [] : [["a", accept], ["r", reject], ...more];
  const naming = state.run.read_only ? [] : [["m", "my name"]];
  return keysLine([...deciding, ["s", "skip"], ["u", "undo"], ["j k", "move"], ["w", why], ["e", "entity"], ["f", "filter"], ...naming, ["1–7", "views"]]);
}

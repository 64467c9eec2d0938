// A list of facts to accept, reject or skip, by mouse or by keys. Missing and doubtful facts share it.

import {address, el, factLine, inWords, namesOf, notify, percent, post} from "./dom.js";

const PAGE = 50;
const keyOf = fact => JSON.stringify([fact.head, fact.relation, fact.tail]);

export const session = {isReadOnly: false};
// These outlast a view, so that a look at an entity or a reason loses neither the place nor the means to undo.
const history = [];
const skipped = new Set();
const places = new Map();  // by address: the selected fact, its place, and how long the list was
let shown = null;
let pending = Promise.resolve();

// Actions run in order, however fast the keys come.
function inTurn(action) {
  pending = pending.then(action).catch(error => notify(true, `Not saved. ${error.message}`));
}

function replacementOf(fact) {
  if (fact.replacement_head == null) return null;
  return {
    ...fact,
    head: fact.replacement_head, head_label: fact.replacement_head_label,
    tail: fact.replacement_tail, tail_label: fact.replacement_tail_label,
  };
}

const DONE = {skip: "Skipped", accept: "Accepted", reject: "Rejected", replace: "Replaced"};

// Posts pairs of a fact and a decision, and makes them a step that can be undone.
async function record(action, fact, decisions, where = {}) {
  const step = {fact, replies: [], ...where};
  for (const [each, decision] of decisions) {
    step.replies.push(await post("decisions", {...namesOf(each), decision}));
    if (step.replies.length === 1) history.push(step);
  }
  if (!decisions.length) history.push(step);
  const overruled = step.replies.find(({decision, previous}) => previous && previous !== decision);
  const warning = overruled ? ` It had been ${overruled.previous}ed.` : "";
  notify(false, el("span", {}, `${DONE[action]}: ${inWords(fact)}.${warning}`), el("button", {onclick: () => inTurn(undo)}, "Undo"));
}

export const decide = (fact, decision) => inTurn(async () => {
  await record(decision, fact, [[fact, decision]]);
  dispatchEvent(new Event("hashchange"));
});

async function undo() {
  const step = history.at(-1);
  if (!step) return notify(false, "There is nothing to undo here. Earlier decisions are under Decisions.");
  for (const reply of step.replies) await post("decisions", {...namesOf(reply), decision: reply.previous ?? "undo"});
  history.pop();
  skipped.delete(keyOf(step.fact));
  notify(false, `Undone: ${inWords(step.fact)}`);
  if (!step.list?.node.isConnected) dispatchEvent(new Event("hashchange"));
  else if (!step.replies.some(reply => reply.previous)) step.list.restore(step.fact, step.place);
}

export class Review {
  // `fetchTop(n)` returns the first n facts that are undecided. `words` name the decisions on the buttons.
  constructor(fetchTop, ifEmpty, words = {accept: "Accept", reject: "Reject"}) {
    Object.assign(this, {fetchTop, ifEmpty, words, facts: [], place: 0, hasMore: true, node: el("div")});
  }

  async start() {
    this.address = location.hash;
    const {key, place, length} = places.get(this.address) ?? {place: 0, length: 0};
    await this.fetchMore(Math.max(length, PAGE));
    const found = this.facts.findIndex(fact => keyOf(fact) === key);
    this.place = found >= 0 ? found : place;
    this.draw();
    if (this.place) requestAnimationFrame(() => this.select(this.place));
    return this.node;
  }

  // Asking from the top, and not for the next page, misses nothing when someone else decides meanwhile.
  async fetchMore(more = PAGE) {
    const top = Math.min(this.facts.length + skipped.size + more, 10000);
    const current = this.facts[this.place];
    const found = await this.fetchTop(top);
    this.hasMore = found.length === top && top < 10000;
    this.facts = found.filter(fact => !skipped.has(keyOf(fact)));
    this.skips = found.length - this.facts.length;
    const place = current ? this.facts.findIndex(fact => keyOf(fact) === keyOf(current)) : -1;
    if (place >= 0) this.place = place;
  }

  draw() {
    shown = this;
    const more = () => inTurn(async () => { await this.fetchMore(); this.draw(); });
    const unskip = () => { skipped.clear(); more(); };
    this.node.replaceChildren(el("div", {},
      this.facts.length ? el("ol", {class: "review"}, this.facts.map(fact => this.row(fact))) : this.ifEmpty,
      el("p", {class: "buttons"},
        this.hasMore && el("button", {onclick: more}, "Show more"),
        this.skips > 0 && el("button", {onclick: unskip}, `Bring back ${this.skips} skipped`))));
    this.select(this.place, false);
  }

  row(fact) {
    const better = replacementOf(fact);
    // The second click of a double click would land on the next fact.
    const button = (action, words) =>
      el("button", {class: action, onclick: event => event.detail < 2 && inTurn(() => this.act(action, fact))}, words);
    const choose = () => this.select(this.facts.indexOf(fact), false);
    const canDecide = !session.isReadOnly;
    return el("li", {onclick: choose, onfocusin: choose},
      el("div", {class: "chance"}, el("b", {}, percent(fact.probability)), el("meter", {value: fact.probability, "aria-label": "Probability"})),
      el("div", {class: "claim"},
        factLine(fact),
        el("p", {class: "reason"}, fact.reason, " ", el("a", {href: address("why", namesOf(fact))}, "Why?")),
        better && el("p", {class: "better"}, "Probably meant: ", factLine(better), ` (${percent(fact.replacement_probability)})`)),
      el("div", {class: "buttons"},
        canDecide && better && button("replace", "Replace"),
        canDecide && button("accept", this.words.accept),
        canDecide && button("reject", this.words.reject),
        button("skip", "Skip")));
  }

  select(place, isScrolling = true) {
    this.place = Math.max(0, Math.min(place, this.facts.length - 1));
    const rows = this.node.querySelectorAll(".review > li");
    rows.forEach((row, i) => row.setAttribute("aria-current", i === this.place));
    const fact = this.facts[this.place];
    if (fact) places.set(this.address, {key: keyOf(fact), place: this.place, length: this.facts.length});
    if (isScrolling) rows[this.place]?.scrollIntoView({block: "nearest"});
  }

  async act(action, fact = this.facts[this.place]) {
    if (!this.facts.includes(fact) || (action === "replace" && !replacementOf(fact))) return;
    const steps = {
      skip: [], accept: [[fact, "accept"]], reject: [[fact, "reject"]],
      replace: [[replacementOf(fact), "accept"], [fact, "reject"]],
    }[action];
    const place = this.facts.indexOf(fact);
    const hadFocus = this.node.contains(document.activeElement) && document.activeElement.matches("button:focus-visible");
    await record(action, fact, steps, {list: this, place});
    if (action === "skip") {
      skipped.add(keyOf(fact));
      this.skips += 1;
    }
    this.facts.splice(place, 1);
    this.place = place;
    this.draw();
    this.select(place);
    if (this.hasMore && this.facts.length - place < PAGE / 5) {
      await this.fetchMore().catch(error => notify(true, `Saved, but no more could be fetched. ${error.message}`));
      this.draw();
    }
    if (hadFocus) this.node.querySelector(`[aria-current=true] .${action}`)?.focus();
  }

  restore(fact, place) {
    this.facts = this.facts.filter(other => keyOf(other) !== keyOf(fact));
    this.facts.splice(place, 0, fact);
    this.skips = Math.min(this.skips, skipped.size);
    this.draw();
    this.select(place);
  }

  press(key) {
    const action = {a: "accept", r: "reject", s: "skip", c: "replace"}[key];
    const step = {j: 1, ArrowDown: 1, k: -1, ArrowUp: -1}[key];
    const open = where => this.facts.length && (location.hash = where(this.facts[this.place]));
    if (step) inTurn(() => this.select(this.place + step));
    else if (action && (action === "skip" || !session.isReadOnly)) inTurn(() => this.act(action));
    else if (key === "w") inTurn(() => open(fact => address("why", namesOf(fact))));
    else if (key === "e") inTurn(() => open(fact => address("entity", {name: fact.head})));
    else return false;
    return true;
  }
}

// Returns whether the key meant something.
export function press(key) {
  if (key !== "u") return Boolean(shown?.node.isConnected && shown.press(key));
  inTurn(undo);
  return true;
}

export function keysHelp(...more) {
  const deciding = session.isReadOnly ? [] : [["a", "accept"], ["r", "reject"], ...more];
  const keys = [...deciding, ["s", "skip"], ["u", "undo"], ["j k", "move"], ["w", "why"], ["e", "entity"], ["/", "search"]];
  return el("p", {class: "keys"}, keys.map(([key, meaning]) => el("span", {}, el("kbd", {}, key), ` ${meaning}`)));
}

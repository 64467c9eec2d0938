// A list of facts to accept, reject or skip, by mouse or by keys. Missing and doubtful facts share it.

import {address, el, factLine, inWords, namesOf, notify, percent, post} from "./dom.js";

const PAGE = 50;
const keyOf = fact => JSON.stringify([fact.head, fact.relation, fact.tail]);

export const session = {isReadOnly: false};
// These outlast a view, so that a look at an entity or a reason loses neither the place nor the means to undo.
const history = [];
const skipped = new Set();
let lastLookedAt = null;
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

function announce(text) {
  notify(false, el("span", {}, text), el("button", {onclick: () => inTurn(undo)}, "Undo"));
}

async function undo() {
  const step = history.at(-1);
  if (!step) return notify(false, "There is nothing to undo here. Earlier decisions are under Decisions.");
  for (const fact of step.decided) await post("decisions", {...namesOf(fact), decision: "undo"});
  history.pop();
  skipped.delete(keyOf(step.fact));
  lastLookedAt = keyOf(step.fact);
  notify(false, `Undone: ${inWords(step.fact)}`);
  if (step.list.node.isConnected) step.list.restore(step.fact, step.place);
  else dispatchEvent(new Event("hashchange"));
}

export class Review {
  // `fetchTop(n)` returns the first n facts that are undecided. `words` name the decisions on the buttons.
  constructor(fetchTop, ifEmpty, words = {accept: "Accept", reject: "Reject"}) {
    Object.assign(this, {fetchTop, ifEmpty, words, facts: [], place: 0, hasMore: true, node: el("div")});
  }

  async start() {
    await this.fetchMore();
    this.place = Math.max(0, this.facts.findIndex(fact => keyOf(fact) === lastLookedAt));
    this.draw();
    return this.node;
  }

  // Asking from the top, and not for the next page, misses nothing when someone else decides meanwhile.
  async fetchMore() {
    const top = Math.min(this.facts.length + skipped.size + PAGE, 10000);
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
    const button = (action, words) => el("button", {class: action, onclick: () => inTurn(() => this.act(action, fact))}, words);
    const canDecide = !session.isReadOnly;
    return el("li", {onclick: () => this.select(this.facts.indexOf(fact), false)},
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
    if (this.facts.length) lastLookedAt = keyOf(this.facts[this.place]);
    if (isScrolling) rows[this.place]?.scrollIntoView({block: "nearest"});
  }

  async act(action, fact = this.facts[this.place]) {
    if (!this.facts.includes(fact) || (action === "replace" && !replacementOf(fact))) return;
    const steps = {
      skip: [], accept: [[fact, "accept"]], reject: [[fact, "reject"]],
      replace: [[replacementOf(fact), "accept"], [fact, "reject"]],
    }[action];
    for (const [each, decision] of steps) await post("decisions", {...namesOf(each), decision});
    if (action === "skip") {
      skipped.add(keyOf(fact));
      this.skips += 1;
    }
    const place = this.facts.indexOf(fact);
    history.push({list: this, fact, place, decided: steps.map(([each]) => each)});
    this.facts.splice(place, 1);
    this.place = place;
    announce(`${{skip: "Skipped", accept: "Accepted", reject: "Rejected", replace: "Replaced"}[action]}: ${inWords(fact)}`);
    this.draw();
    this.select(place);
    if (this.hasMore && this.facts.length - place < PAGE / 5) {
      await this.fetchMore().catch(error => notify(true, `Saved, but no more could be fetched. ${error.message}`));
      this.draw();
    }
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

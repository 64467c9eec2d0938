// All of the page's state, and the only code that changes decisions. Views draw from it.

import {SAME_AS, get, inWords, isPair, namesOf, numberAttributes, post} from "./dom.js";

const UNDO_STEPS = 100;
const KEPT_LISTS = 20;

export const state = {
  run: null,  // from /health, with the `relations` and `attributes`
  reviewer: "",
  standing: new Map(),  // by fact: the decision that the server last reported
  skipped: new Set(),
  lists: new Map(),  // by address: the `rows` and the `selected` place
  history: [],  // the steps that can be undone
  queue: [],  // the jobs that are not saved yet
  saves: 0,  // how many transactions this tab has made
  notice: null,
  error: null,  // while there is one, nothing is decided
  onChange() {},
};

// A pair is the same in either order, unless it is a fact of the graph's own relation.
export function keyOf(fact) {
  const isSwapped = isPair(fact) && fact.tail < fact.head && !state.run.relations.some(({name}) => name === SAME_AS);
  return JSON.stringify(isSwapped ? [fact.tail, fact.relation, fact.head] : [fact.head, fact.relation, fact.tail]);
}

export const standingOn = fact => state.standing.get(keyOf(fact));
export const newGroup = () => crypto.getRandomValues(new Uint32Array(2)).join("-");

// Returns "accept", "reject", "skip" or "undo", which means undecided. Unsaved jobs count.
export function statusOf(fact) {
  const key = keyOf(fact);
  const queued = state.queue.findLast(job => job.statuses.has(key))?.statuses.get(key);
  return queued ?? state.standing.get(key)?.decision ?? (state.skipped.has(key) ? "skip" : "undo");
}

export const isOpen = fact => statusOf(fact) === "undo";
export const isSaving = fact => state.queue.some(job => job.statuses.has(keyOf(fact)));

export function notify(text, canUndo = false) {
  state.notice = {text, canUndo};
  state.onChange();
}

export function dismiss() {
  state.error = null;
  state.notice = null;
  state.onChange();
}

let idle = Promise.resolve();

// Jobs run in order. If one fails, those behind it are dropped, since they assumed that it would work.
function enqueue(job, history) {
  const earlier = state.history;
  state.history = history.slice(-UNDO_STEPS);
  state.queue.push(job);
  state.onChange();
  idle = idle.then(async () => {
    if (!state.queue.includes(job)) return;
    try {
      await job.run();
      state.queue.shift();
    } catch (error) {
      const dropped = state.queue.splice(0).length > 1 ? " What you pressed after it was dropped." : "";
      // A step that someone has overruled can never be undone, and must not block the earlier ones.
      state.history = earlier.filter(step => error.status !== 409 || step !== job.undone);
      state.error = `${job.failure}. ${error.message}${dropped}`;
      job.onFailure?.();
    }
    state.onChange();
  });
}

function remember(rows) {
  for (const row of rows) {
    if (row.version) state.standing.set(keyOf(row), row);
    else state.standing.delete(keyOf(row));
  }
}

// One transaction, which the server refuses unless each fact has the `expected` version.
async function send(changes) {
  const decisions = changes.map(({fact, decision, expected = null, reviewer, group}) =>
    ({...namesOf(fact), decision, expected, reviewer, group}));
  try {
    const reply = await post("decisions", {decisions});
    remember(reply.decisions.map((row, i) => ({...changes[i].fact, ...decisions[i], ...row})));
    state.saves += 1;
  } catch (error) {
    remember(error.standing ?? []);
    throw error;
  }
}

async function apply(step) {
  const befores = step.changes.map(({fact}) => standingOn(fact));
  await send(step.changes.map((change, i) => ({...change, expected: befores[i]?.version})));
  step.saved = step.changes.map(({fact}, i) => ({fact, before: befores[i], version: standingOn(fact)?.version}));
}

async function revert(step) {
  await send(step.saved.map(({fact, before, version}) =>
    ({fact, decision: before?.decision ?? "undo", expected: version, reviewer: before?.reviewer, group: before?.group})));
  // A restored decision has a new version, which the step that made it must expect from now on.
  const restored = new Map(step.saved.map(({fact, before}) => [keyOf(fact), before?.version]));
  const earlier = [...state.history, ...state.queue.slice(1).map(job => job.undone)];
  for (const each of earlier.flatMap(other => other?.saved ?? [])) {
    if (each.version && restored.get(keyOf(each.fact)) === each.version) each.version = standingOn(each.fact).version;
  }
}

export function mayDecide() {
  if (state.run.read_only) notify("This server is read-only, so nothing can be decided.");
  return !state.error && !state.run.read_only;
}

// Queues a step: some `changes`, each a `fact` and a `decision`. Returns whether it was taken.
export function decide(words, changes, onFailure) {
  const isSkip = changes[0].decision === "skip";
  if (isSkip ? state.error : !mayDecide()) return false;
  if (changes.every(({fact, decision}) => statusOf(fact) === decision)) {
    notify(`Already done. ${words}`);
    return false;
  }
  const step = {words, isSkip, changes: changes.map(({fact, ...change}) =>
    ({fact: namesOf(fact), was: statusOf(fact), reviewer: state.reviewer, ...change}))};
  async function run() {
    if (isSkip) state.skipped.add(keyOf(changes[0].fact));
    else await apply(step);
    state.notice = {text: words, canUndo: true};
  }
  const statuses = new Map(changes.map(({fact, decision}) => [keyOf(fact), decision]));
  enqueue({run, statuses, onFailure, failure: `Not saved (${words})`}, [...state.history, step]);
  return true;
}

export const DONE = {accept: "Accepted", reject: "Rejected", skip: "Skipped"};

export const decideOne = (fact, decision, onFailure) =>
  decide(`${DONE[decision]}: ${inWords(fact)}`, [{fact, decision}], onFailure);

// Takes back this tab's latest step, and returns its facts.
export function undo() {
  const step = state.history.at(-1);
  if (state.error) return [];
  if (!step) {
    notify("There is nothing to undo here. Earlier decisions are under Decisions.");
    return [];
  }
  async function run() {
    if (step.isSkip) state.skipped.delete(keyOf(step.changes[0].fact));
    else await revert(step);
    state.notice = {text: `Undone (${step.words})`};
  }
  const statuses = new Map(step.changes.map(({fact, was}) => [keyOf(fact), was]));
  enqueue({run, statuses, undone: step, failure: `Not undone (${step.words})`}, state.history.slice(0, -1));
  return step.changes.map(({fact}) => fact);
}

export function unskip(facts) {
  for (const fact of facts) state.skipped.delete(keyOf(fact));
  state.onChange();
}

// Reads everyone's decisions. It takes its turn among the jobs, so it never misses one of this tab's.
export function refresh() {
  const reading = idle.then(async () => {
    state.standing = new Map((await get("decisions")).map(row => [keyOf(row), row]));
  });
  idle = reading.catch(() => {});
  return reading;
}

export const whenSaved = () => idle;

// Each call takes over from the last, so a view that was left cannot change the rows of a later one.
export function listAt(address) {
  const kept = state.lists.get(address) ?? {rows: [], selected: 0};
  const list = {...kept, rows: [...kept.rows]};
  state.lists.delete(address);
  state.lists = new Map([...state.lists, [address, list]].slice(-KEPT_LISTS));
  return list;
}

// A browser may refuse storage, and the page works without it.
function withStorage(use) {
  try {
    use();
  } catch (error) {
    console.warn(error);
  }
}

export function setReviewer(name) {
  state.reviewer = name.trim();
  withStorage(() => localStorage.setItem("subspan-reviewer", state.reviewer));
}

// Opens the run, with what this tab knew of it before a reload.
export async function open() {
  const [health, relations, attributes] = await Promise.all([get("health"), get("relations"), get("attributes")]);
  state.run = {...health, relations, attributes};
  for (const {name} of attributes) numberAttributes.add(name);
  const id = `${health.run} ${health.weights_sha256}`;
  withStorage(() => {
    state.reviewer = localStorage.getItem("subspan-reviewer") ?? "";
    const kept = JSON.parse(sessionStorage.getItem("subspan"));
    if (kept?.id === id) Object.assign(state, {skipped: new Set(kept.skipped), lists: new Map(kept.lists), history: kept.history});
  });
  addEventListener("pagehide", () => withStorage(() => {
    const history = state.history.filter(step => step.saved || step.isSkip);
    sessionStorage.removeItem("subspan");
    sessionStorage.setItem("subspan", JSON.stringify({id, history, skipped: [...state.skipped], lists: [...state.lists]}));
  }));
  addEventListener("beforeunload", event => state.queue.length && event.preventDefault());
}

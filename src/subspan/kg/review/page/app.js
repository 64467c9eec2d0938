// Shows the view that the address names, and hands keys to it.
//
// A view is a function of its own `view` object. It adds `keys` and `painters`, which bring its nodes
// up to date with the store. Only the current view's are called, so a late reply disturbs nothing.

import {decisions} from "./decisions.js";
import {address, el, empty, loading} from "./dom.js";
import {duplicates} from "./duplicates.js";
import {entity} from "./entity.js";
import {groups} from "./groups.js";
import {doubts, missing} from "./lists.js";
import {quality} from "./quality.js";
import {dismiss, open, setReviewer, state, undo} from "./store.js";
import {why} from "./why.js";

const VIEWS = new Map(Object.entries({missing, doubts, entity, decisions, quality, groups, duplicates, why}));
const REPEATING = ["j", "k", "arrowdown", "arrowup", "pagedown", "pageup", "tab"];
const main = document.querySelector("main");
const tabs = [...document.querySelectorAll("nav a")];
const notice = document.getElementById("notice");
const reviewer = document.getElementById("reviewer");
let current;

function show() {
  const [, path, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  const name = path || "missing";
  const asked = Object.fromEntries(new URLSearchParams(query));
  const focused = document.activeElement.id;
  const view = current = {
    name, asked, address: address(name, asked), keys: {}, painters: [], reveal() {},
    setTitle(title) {
      if (view === current) document.title = `${title} · ${state.run.run} · subspan`;
    },
  };
  const unknown = () => [empty("There is no such view", "Go to the ", el("a", {href: address("missing")}, "missing facts"), ".")];
  view.setTitle(tabs.find(tab => tab.hash === address(name))?.textContent ?? "Why");
  main.replaceChildren(el("div", {}, (VIEWS.get(name) ?? unknown)(view)));
  scrollTo(0, 0);
  for (const tab of tabs) tab.setAttribute("aria-current", tab.hash === address(name) ? "page" : "false");
  (main.querySelector("[data-first]") ?? document.getElementById(focused))?.focus();
}

const undoLatest = () => current.reveal(undo());
let shownNotice;
let fading;

function paintNotice() {
  const latest = state.error ?? state.notice;
  if (latest === shownNotice) return;
  shownNotice = latest;
  clearTimeout(fading);
  notice.className = state.error ? "error" : "";
  if (!latest) return notice.replaceChildren();
  if (state.error) return notice.replaceChildren(el("span", {}, state.error), el("button", {onclick: dismiss}, "Continue (Esc)"));
  // The second click of a double click would undo one more step.
  const button = el("button", {onclick: event => event.detail < 2 && undoLatest()}, "Undo");
  notice.replaceChildren(el("span", {}, latest.text), ...(latest.canUndo ? [button] : []));
  fading = setTimeout(dismiss, 8000);
}

function paint() {
  for (const painter of current.painters) painter();
  paintNotice();
}

const KEYS = {
  u: undoLatest,
  f: () => main.querySelector("input, select")?.focus(),
  m: () => reviewer.focus(),
  "/": () => tabs[2].click(),
  ...Object.fromEntries(tabs.map((tab, i) => [i + 1, () => tab.click()])),
};

function onKey(event) {
  const key = event.key?.toLowerCase();  // Caps Lock may be on
  const {target} = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (key === "escape" && state.error) dismiss();
  if (target.matches("input")) {
    if (key !== "escape" && (key !== "enter" || target.matches("[data-first]"))) return;
    target.blur();
    return event.preventDefault();
  }
  // A key that is held down must not decide a whole list.
  if (event.repeat && !REPEATING.includes(key)) return event.preventDefault();
  if (document.querySelector("dialog[open]")) return;
  // A filter keeps its arrows. Its letters decide, and do not choose another option.
  if (target.matches("select") && key.length > 1) return key === "escape" && target.blur();
  if (key === "enter" && target.matches("a, button, summary")) return;
  const action = current.keys[key] ?? KEYS[key];
  if (action || (target.matches("select") && key !== " ")) event.preventDefault();
  action?.();
}

main.replaceChildren(loading("Opening the run", async () => {
  await open();
  document.getElementById("run").textContent = state.run.run + (state.run.read_only ? " · read-only" : "");
  Object.assign(reviewer, {value: state.reviewer, hidden: state.run.read_only, oninput: () => setReviewer(reviewer.value)});
  history.scrollRestoration = "manual";  // a list scrolls to its selected row
  state.onChange = paint;
  addEventListener("hashchange", show);
  addEventListener("keydown", onKey);
  show();
  return "";
}));

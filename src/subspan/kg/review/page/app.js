// Shows the view that the address names, and hands keys to it.

import {address, el, empty, get, loading} from "./dom.js";
import {entity} from "./entity.js";
import {decisions, doubts, missing} from "./lists.js";
import {quality} from "./quality.js";
import {press, session} from "./review.js";
import {why} from "./why.js";

const VIEWS = new Map(Object.entries({missing, doubts, entity, decisions, quality, why}));
const main = document.querySelector("main");
const tabs = [...document.querySelectorAll("nav a")];

function show() {
  const [, name, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  const view = name || "missing";
  const asked = Object.fromEntries(new URLSearchParams(query));
  const focused = document.activeElement.id;
  const unknown = () => [empty("There is no such view", "Go to the ", el("a", {href: address("missing")}, "missing facts"), ".")];
  main.replaceChildren(...(VIEWS.get(view) ?? unknown)(asked));
  for (const tab of tabs) tab.setAttribute("aria-current", tab.hash === address(view) ? "page" : "false");
  document.title = `${asked.name ?? view} · ${session.run} · subspan`;
  (main.querySelector("[data-first]") ?? document.getElementById(focused))?.focus();
}

function onKey(event) {
  const {key, target} = event;
  const isArrow = key.startsWith("Arrow");
  if (key === "Escape") return target.blur();
  if (event.ctrlKey || event.metaKey || event.altKey || target.matches("input, select")) return;
  if (event.repeat && !isArrow && !"jk".includes(key)) return;  // a key that is held down must not decide a whole list
  const button = [...main.querySelectorAll("[data-key]")].find(each => each.dataset.key === key);
  if (key === "/") location.hash = address("entity");
  else if (tabs[key - 1]) tabs[key - 1].click();
  else if (button) button.click();
  else if (!press(key)) return;
  event.preventDefault();
}

main.replaceChildren(loading("Opening the run", async () => {
  const [health, relations] = await Promise.all([get("health"), get("relations")]);
  Object.assign(session, health, {relations, isReadOnly: health.read_only});
  document.getElementById("run").textContent = health.run + (health.read_only ? " · read-only" : "");
  addEventListener("hashchange", show);
  addEventListener("keydown", onKey);
  show();
  return "";
}));

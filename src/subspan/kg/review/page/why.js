// Why a fact is believed: its paths as a small graph, and what speaks against it.

import {address, count, el, entityLink, factLine, get, inWords, loading, namesOf, percent} from "./dom.js";
import {keysLine} from "./rows.js";
import {decideOne, isSaving, refresh, standingOn, state} from "./store.js";

const NODE = {width: 150, height: 28};
const STEP = {x: 172, y: 84};

const ruler = document.createElement("canvas").getContext("2d");
ruler.font = "600 13px system-ui, sans-serif";

// Shortens text to a width in pixels. A long relation, such as an IRI, says most at its end.
function fitted(text, width, keepsEnd = false) {
  let shown = text;
  const letters = [...text];
  for (let kept = Math.min(letters.length - 1, 200); ruler.measureText(shown).width > width && kept > 0; kept--) {
    shown = keepsEnd ? `…${letters.slice(-kept).join("")}` : `${letters.slice(0, kept).join("")}…`;
  }
  return shown;
}

function node(name, label, {x, y}, width = NODE.width) {
  const open = () => { location.hash = address("entity", {name}); };
  return el("g", {class: width > NODE.width ? "node end" : "node", onclick: open},
    el("title", {}, label),
    el("rect", {x: x - width / 2, y: y - NODE.height / 2, width, height: NODE.height, rx: 14}),
    el("text", {x, y}, fitted(label, width - 16)));
}

// An arrow up or down, from a fact's head to its tail.
function arrow(from, to, words, kind) {
  const gap = Math.sign(to.y - from.y) * (NODE.height / 2 + 1);
  const [x1, y1, x2, y2] = [from.x, from.y + gap, to.x, to.y - gap];
  const turn = Math.atan2(y2 - y1, x2 - x1) * 180 / Math.PI;
  return el("g", {class: kind},
    el("title", {}, words),
    el("line", {x1, y1, x2, y2}),
    el("path", {d: "M0 0L-9 4L-9 -4Z", transform: `translate(${x2} ${y2}) rotate(${turn})`}),
    el("text", {x: x1, y: (y1 + y2) / 2}, fitted(words, STEP.x - 8, true)));
}

// The head is at the top and the tail at the bottom. Each path has a lane between them, and the fact itself the first.
function drawing(found, label, lanes) {
  const paths = found.paths.slice(0, lanes - 1);
  const width = STEP.x * (paths.length + 1);
  const height = STEP.y * Math.max(2, ...paths.map(path => path.facts.length)) + 2 * NODE.height + 40;
  const top = {x: STEP.x / 2, y: NODE.height};
  const bottom = {x: STEP.x / 2, y: height - NODE.height};
  const arrows = [arrow(top, bottom, `${label(found.relation)}?`, "edge asked")];
  const nodes = [];
  paths.forEach(({facts}, lane) => {
    const x = STEP.x * (lane + 1.5);
    let name = found.head;
    facts.forEach(([head, relation, tail], step) => {
      const at = i => ({x, y: top.y + (bottom.y - top.y) * i / facts.length});
      const [from, to] = head === name ? [at(step), at(step + 1)] : [at(step + 1), at(step)];
      arrows.push(arrow(from, to, label(relation), "edge"));
      name = head === name ? tail : head;
      if (step < facts.length - 1) nodes.push(node(name, label(name), at(step + 1)));
    });
  });
  // The two ends span all lanes, so that no path has to cross another.
  for (const [name, {y}] of [[found.head, top], [found.tail, bottom]]) {
    nodes.push(node(name, label(name), {x: width / 2, y}, width - 12));
  }
  return el("svg", {class: "paths", viewBox: `0 0 ${width} ${height}`, width, role: "img", "aria-label": "The paths from the head to the tail"}, arrows, nodes);
}

function evidence(found) {
  const labels = new Map(Object.entries(found.labels ?? {}));
  const label = name => labels.get(name) ?? name;
  const line = ([head, relation, tail]) =>
    factLine({head, relation, tail, head_label: label(head), relation_label: label(relation), tail_label: label(tail)});
  const list = (id, title, items, otherwise) => (items.length > 0 || otherwise) && el("section", {id},
    el("h2", {}, title),
    items.length ? el("ul", {class: "plain stacked"}, items.map(item => el("li", {}, item))) : el("p", {class: "reason"}, otherwise));
  const note = text => el("p", {class: "reason"}, text);
  const lanes = Math.max(2, Math.floor(document.querySelector("main").clientWidth / STEP.x));
  const hasRules = ["blend", "rules"].includes(state.run.model);
  return el("div", {},
    found.paths.length > 0 && drawing(found, label, lanes),
    list("against", "What speaks against it", found.conflicts.map(({fact, why}) => [line(fact), note(why)]), "No known fact contradicts it."),
    list("paths", "Paths that speak for it", found.paths.map(path => [
      path.facts.map((fact, i) => [i > 0 && "; ", line(fact)]),
      note(`Of the pairs that such a path connects, ${percent(path.confidence)} have the fact. That is ${count(path.support)} of them.`),
    ]), hasRules ? "No rule leads from the head to the tail." : "This model has no rules. Train a blend to see paths."),
    list("attributes", "What is known of the two", found.attributes ?? []),
    list("alike", "Similar entities with such a fact", found.similar.map(({entity, like, fact}) => [
      line(fact), note([entityLink(entity, label(entity)), " is like ", entityLink(like, label(like)), "."]),
    ])));
}

function verdict(found) {
  const standing = standingOn(found);
  if (standing) return `It has been ${standing.decision}ed${standing.reviewer ? ` by ${standing.reviewer}` : ""}.`;
  return found.known ? "The graph holds this fact. Here is what the others say of it." : `Its probability is ${percent(found.probability)}.`;
}

async function explanation(view) {
  await refresh();
  const fact = await get("explain", namesOf(view.asked));
  const body = el("div");
  const contentOf = found => el("div", {}, el("p", {id: "verdict"}, verdict(found)), evidence(found));
  let version = standingOn(fact)?.version;
  view.painters.push(() => {
    if (isSaving(fact) || version === standingOn(fact)?.version) return;
    version = standingOn(fact)?.version;
    body.replaceChildren(loading("Finding the reasons", async () => contentOf(await get("explain", namesOf(fact)))));
  });
  Object.assign(view.keys, {a: () => decideOne(fact, "accept"), r: () => decideOne(fact, "reject"), b: () => history.back()});
  view.setTitle(`Why: ${inWords(fact)}`);
  body.append(contentOf(fact));
  const deciding = state.run.read_only ? [] : [["a", "accept"], ["r", "reject"], ["u", "undo"]];
  // The buttons are above all that a decision changes, so they never move.
  return el("div", {},
    el("h1", {}, factLine(fact)),
    !state.run.read_only && el("p", {class: "buttons"},
      el("button", {class: "accept", onclick: view.keys.a}, "Accept"),
      el("button", {class: "reject", onclick: view.keys.r}, "Reject")),
    keysLine([...deciding, ["b", "back"]]),
    body);
}

export const why = view => loading("Finding the reasons", () => explanation(view));

// Building blocks. Text only ever enters the page as text nodes, so no name can become markup.

const SVG_TAGS = new Set(["svg", "g", "path", "rect", "circle", "line", "text", "title"]);

export function el(tag, attributes = {}, ...children) {
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...children.flat(Infinity).filter(child => child !== false && child != null));
  return node;
}

function queryOf(parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export const address = (view, parameters = {}) => `#/${view}${queryOf(parameters)}`;

async function request(path, options) {
  let response;
  try {
    response = await fetch(path, options);
  } catch {
    throw new Error("The server does not answer. Check that “subspan kg serve” is still running.");
  }
  const body = await response.json().catch(() => ({detail: `The server failed (${response.status}).`}));
  if (response.status === 401) throw new Error("You are signed out. Reload the page to sign in.");
  if (!response.ok) throw Object.assign(new Error(body.detail), {status: response.status, standing: body.standing});
  return body;
}

export const get = (path, parameters = {}) => request(path + queryOf(parameters));
export const post = (path, body) =>
  request(path, {method: "POST", headers: {"Content-Type": "application/json"}, body: JSON.stringify(body)});

export const count = number => number.toLocaleString("en");
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const fold = text => text.normalize("NFKD").replace(/\p{Mark}/gu, "").toLowerCase();
export const namesOf = ({head, relation, tail}) => ({head, relation, tail});
export const SAME_AS = "same_as";
export const isPair = fact => fact.relation === SAME_AS;
export const numberAttributes = new Set();  // filled when the run is opened
// A number is no entity, so it has no page and no evidence.
export const isNumber = fact => numberAttributes.has(fact.relation) && /^-?\d/.test(fact.tail);
export const labelOf = (fact, part) => (part === "relation" && isPair(fact) ? "same as" : fact[`${part}_label`] ?? fact[part]);
const labelsOf = fact => ["head", "relation", "tail"].map(part => labelOf(fact, part));
export const inWords = fact => labelsOf(fact).join(" ");

export function percent(share) {
  if (share === 0 || share === 1) return `${100 * share}%`;
  if (share < 0.005) return "<1%";
  return share >= 0.995 ? ">99%" : `${Math.round(100 * share)}%`;
}

export const entityLink = (name, label = name) =>
  el("a", {href: address("entity", {name}), title: name, dir: "auto"}, label);

export const aliasList = ({aliases}) => aliases.map(({name, label}, i) =>
  [i > 0 && "; ", el("bdi", {}, label), label !== name && el("small", {}, ` ${name}`)]);

// The first letter says in which direction a name is read.
const RIGHT_TO_LEFT = /^\P{Letter}*[\p{sc=Arabic}\p{sc=Hebrew}\p{sc=Syriac}\p{sc=Thaana}\p{sc=Nko}]/u;
const directionOf = fact => (labelsOf(fact).every(label => RIGHT_TO_LEFT.test(label)) ? "rtl" : "ltr");

export const factLine = fact => el("span", {class: "fact", dir: directionOf(fact)},
  entityLink(fact.head, labelOf(fact, "head")), " ",
  el("span", {class: "relation", title: fact.relation, dir: "auto"}, labelOf(fact, "relation")), " ",
  isNumber(fact) ? el("bdi", {}, fact.tail) : entityLink(fact.tail, labelOf(fact, "tail")));

export const empty = (title, ...advice) => el("div", {class: "state empty"}, el("h3", {}, title), el("p", {}, advice));

// Returns a box that shows that it is waiting, and then whatever `work` returns or the error that it throws.
export function loading(what, work) {
  const box = el("div");
  async function attempt() {
    const detail = el("p");
    box.replaceChildren(el("div", {class: "state loading", "aria-busy": "true"}, el("progress"), el("h3", {}, what), detail));
    const watch = setInterval(async () => {
      if (!box.isConnected) return clearInterval(watch);
      const {searching} = await get("health").catch(() => ({}));
      if (searching?.total) detail.textContent = `${searching.label}: ${percent(searching.done / searching.total)}. The result is kept.`;
    }, 1000);
    try {
      box.replaceChildren(await work());
    } catch (error) {
      box.replaceChildren(el("div", {class: "state error", role: "alert"},
        el("h3", {}, "That did not work"), el("p", {}, error.message), el("button", {onclick: attempt}, "Try again")));
    } finally {
      clearInterval(watch);
    }
  }
  attempt();
  return box;
}

// Two entities side by side: what is known of each, and which facts they share.

import {aliasList, count, el, empty, entityLink, factLine, plural} from "./dom.js";

const KINDS = [["conflicting", "≠ Conflicting"], ["shared", "= Shared"], ["unshared", "On one side only"]];

const text = words => words && el("bdi", {}, words);
const none = () => el("small", {}, "none");

function row(title, left, right) {
  return el("tr", {}, el("th", {scope: "row"}, title), el("td", {}, left || none()), el("td", {}, right || none()));
}

function section(kind, title, rows) {
  const heading = el("tr", {}, el("th", {scope: "rowgroup", colspan: 3}, title));
  return rows.length > 0 && el("tbody", {class: kind}, heading, rows);
}

function descriptionRows(left, right) {
  const parts = {
    Name: entity => entity.name !== entity.label && text(entity.name),
    Aliases: entity => entity.aliases.length > 0 && aliasList(entity),
    Types: entity => text(entity.types.join(", ")),
    Text: entity => text(entity.text),
  };
  return Object.entries(parts)
    .filter(([, of]) => of(left) || of(right))
    .map(([title, of]) => row(title, of(left), of(right)));
}

// Returns the rows of the two entities' numbers, by the same kinds as their facts.
function numberRows(left, right) {
  const labels = new Map([...left.values, ...right.values].map(value => [value.attribute, value.label]));
  const rows = {conflicting: [], shared: [], unshared: []};
  for (const [attribute, label] of labels) {
    const [one, other] = [left, right].map(entity => entity.values.find(value => value.attribute === attribute)?.text);
    const kind = one === other ? "shared" : one && other ? "conflicting" : "unshared";
    rows[kind].push(row(text(label), one, other));
  }
  return rows;
}

function valueList({values, count: total}) {
  const more = total > values.length && el("li", {}, el("small", {}, `and ${count(total - values.length)} more`));
  const item = ({name, label}) => el("li", {}, entityLink(name, label), label !== name && el("small", {}, ` ${name}`));
  return total > 0 && el("ul", {}, values.map(item), more);
}

function relationRow({relation_label: label, inverse, left, right}) {
  return row([inverse && "is ", text(label), inverse && " of"], valueList(left), valueList(right));
}

// `found` is from /compare.
export function comparison(found) {
  const {left, right, links} = found;
  if (left.name === right.name) {
    return empty("These two are merged", "They are now the entity ", entityLink(left.name, left.label), ". To split them, reject the pair and run “subspan kg update”.");
  }
  const numbers = numberRows(left, right);
  const heading = entity => el("th", {scope: "col"}, entityLink(entity.name, entity.label), " ", el("small", {}, plural(entity.fact_count, "fact")));
  const linkRow = fact => el("tr", {}, el("td", {colspan: 3}, factLine(fact)));
  return el("div", {},
    el("table", {class: "comparison"},
      el("thead", {}, el("tr", {}, el("td"), heading(left), heading(right))),
      el("tbody", {}, descriptionRows(left, right)),
      section("links", "↔ Linked to each other", links.map(linkRow)),
      KINDS.map(([kind, title]) => section(kind, title, [...numbers[kind], ...found[kind].map(relationRow)]))),
    found.omitted > 0 && el("p", {class: "reason"}, `Not shown: ${plural(found.omitted, "more row")}.`));
}

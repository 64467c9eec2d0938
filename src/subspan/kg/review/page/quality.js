// How good the model is, in plain words, with stated against observed probabilities.

import {count, el, empty, get, loading, percent} from "./dom.js";
import {session} from "./review.js";

function chart(stretches) {
  const size = 240;
  const x = share => 50 + size * share;
  const y = share => 10 + size * (1 - share);
  const ticks = [0, 0.25, 0.5, 0.75, 1].map(share => [
    el("line", {class: "grid", x1: x(0), x2: x(1), y1: y(share), y2: y(share)}),
    el("text", {x: x(0) - 20, y: y(share)}, `${100 * share}%`),
    el("text", {x: x(share), y: y(0) + 14}, `${100 * share}%`),
  ]);
  return el("svg", {class: "chart", viewBox: "0 0 310 295", width: 340, role: "img", "aria-label": "Stated against observed probabilities"},
    ticks,
    el("line", {class: "ideal", x1: x(0), y1: y(0), x2: x(1), y2: y(1)}),
    stretches.map(row => el("circle", {cx: x(row.stated), cy: y(row.observed), r: 5}, el("title", {}, `Suggestions ${row.first} to ${row.last}`))),
    el("text", {x: x(0.5), y: y(0) + 34}, "stated"),
    el("text", {transform: `translate(7 ${y(0.5)}) rotate(-90)`}, "observed"));
}

function verdict(stretches) {
  const top = stretches.filter(row => row.last <= 100);
  const sum = key => Math.round(top.reduce((total, row) => total + row[key] * (row.last - row.first + 1), 0));
  const size = top.at(-1).last;
  const gap = (sum("stated") - sum("observed")) / size;
  const judgement = gap > 0.1 ? "So its probabilities are too high: read them as an order."
    : gap < -0.1 ? "So its probabilities are cautious." : "So its probabilities can be taken at their word.";
  return `Of its top ${size} suggestions, ${sum("observed")} were hidden facts, where the probabilities promised ${sum("stated")}. ${judgement}`;
}

async function report() {
  const {hidden, test, baseline, stretches} = await get("quality");
  if (!hidden) return empty("This model was not tested", "No facts were hidden from it. Train it on more facts, or give it a test split.");
  const cells = (tag, values) => el("tr", {}, values.map(value => el(tag, {}, value)));
  return el("div", {},
    el("p", {class: "lead"}, `${count(hidden)} of the ${count(session.facts)} facts were hidden from the model, to see whether it finds them.`,
      hidden < 50 && " That is few, so these figures are rough."),
    test.mrr != null && el("section", {},
      el("h2", {}, "When it is asked a question"),
      el("p", {}, `Given one end of a hidden fact, it names the other end first ${percent(test["hits@1"])} of the time, and within its first ten `,
        `answers ${percent(test["hits@10"])} of the time, out of ${count(session.entities)} entities. Always giving the commonest answers `,
        `would score ${percent(baseline["hits@1"])} and ${percent(baseline["hits@10"])}. Its mean reciprocal rank is ${test.mrr.toFixed(3)}.`)),
    stretches.length > 0 && el("section", {},
      el("h2", {}, "When it searches by itself"),
      el("p", {}, verdict(stretches), " A suggestion that is no hidden fact may still be true."),
      el("div", {class: "columns"}, chart(stretches), el("table", {},
        cells("th", ["Suggestions", "Stated", "Observed"]),
        stretches.map(row => cells("td", [`${count(row.first)} to ${count(row.last)}`, percent(row.stated), percent(row.observed)]))))));
}

export const quality = () => [el("h1", {}, "How good is this model?"), loading("Testing the model", report)];

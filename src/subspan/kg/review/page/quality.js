// How far the list can be trusted: by the reviewers' decisions, by its own probabilities, and by a trial.

import {count, el, empty, get, loading, percent, plural} from "./dom.js";
import {learnedLine} from "./lists.js";
import {state, whenSaved} from "./store.js";

const FEW_FACTS = 50;
const CLEARLY_BETTER = 1.2;  // times the baseline's score

function chart(stretches) {
  const size = 240;
  const x = share => 50 + size * share;
  const y = share => 10 + size * (1 - share);
  const ticks = [0, 0.25, 0.5, 0.75, 1].map(share => [
    el("line", {class: "grid", x1: x(0), x2: x(1), y1: y(share), y2: y(share)}),
    el("text", {x: x(0) - 20, y: y(share)}, `${100 * share}%`),
    el("text", {x: x(share), y: y(0) + 14}, `${100 * share}%`),
  ]);
  return el("svg", {class: "chart", viewBox: "0 0 310 295", width: 340, role: "img", "aria-label": "The share found against the share promised"},
    ticks,
    el("line", {class: "ideal", x1: x(0), y1: y(0), x2: x(1), y2: y(1)}),
    stretches.map(row => el("circle", {cx: x(row.stated), cy: y(row.observed), r: 5}, el("title", {}, `Suggestions ${row.first} to ${row.last}`))),
    el("text", {x: x(0.5), y: y(0) + 34}, "promised"),
    el("text", {transform: `translate(7 ${y(0.5)}) rotate(-90)`}, "found"));
}

const section = (id, title, ...content) => el("section", {id}, el("h2", {}, title), content);

function reviewed({recent, expected_left: left, learned}) {
  return section("reviewed", "What the review shows",
    el("p", {}, `${recent.accepted} of the last ${plural(recent.decided, "suggestion")} that were checked one by one were accepted. `,
      `That measures the real list. About ${plural(Math.round(left), "true fact")} may be left.`),
    el("ul", {class: "plain"}, learned.map(lesson => el("li", {}, learnedLine(lesson)))));
}

function promised(list) {
  const sizes = new Map(list.filter(({top}) => top).map(({top, expected}) => [top, Math.round(expected)]));
  return sizes.size > 0 && section("promised", "What the real list promises", el("p", {},
    [...sizes].map(([top, expected]) => `About ${count(expected)} of the top ${count(top)} in Missing should be true. `),
    "Those are sums of their probabilities, and only a review can check them."));
}

// Returns why the trial proves nothing good, or null.
function warning({hidden, test, baseline}) {
  if (hidden < FEW_FACTS) return "That is too few facts to say how good the model is.";
  if (test.mrr <= CLEARLY_BETTER * baseline.mrr) return "The model learned nothing: it does about as well as always giving the commonest answers.";
  return null;
}

function verdict(stretches, isTelling) {
  const top = stretches.filter(row => row.last <= 100);
  const sum = key => Math.round(top.reduce((total, row) => total + row[key] * (row.last - row.first + 1), 0));
  const size = top.at(-1).last;
  const gap = (sum("stated") - sum("observed")) / size;
  const judgement = gap > 0.1 ? "So it promised too much." : gap < -0.1 ? "So it found more than it promised." : "So it found about what it promised.";
  return `Of the trial’s top ${size} suggestions, ${sum("observed")} were hidden facts, where the probabilities promised ${sum("stated")}. ${isTelling ? judgement : ""}`;
}

function trial(found) {
  const {hidden, test, baseline, stretches} = found;
  if (!hidden) return empty("This model was not tested", "No facts were hidden from it. Train it on more facts, or give it a test split.");
  const cells = (tag, values) => el("tr", {}, values.map(value => el(tag, {}, value)));
  const doubt = warning(found);
  return section("trial", "A separate trial",
    el("p", {}, `${count(hidden)} of the graph’s ${plural(state.run.facts, "fact")} were hidden from the model, to see whether it finds them. `,
      doubt && el("b", {}, `${doubt} `),
      "These figures are not about the rows in Missing, and facts that are really missing may be harder to find."),
    test.mrr != null && [
      el("h3", {}, "When it is asked a question"),
      el("p", {}, `Given one end of a hidden fact, it names the other end first ${percent(test["hits@1"])} of the time, and within its first ten `,
        `answers ${percent(test["hits@10"])} of the time, out of ${count(state.run.entities)} entities. Always giving the commonest answers `,
        `would score ${percent(baseline["hits@1"])} and ${percent(baseline["hits@10"])}.`),
      el("p", {}, `Its mean reciprocal rank (MRR) is ${test.mrr.toFixed(3)}. That is an average score: 1 if the right answer comes first, ½ if second, and so on.`)],
    stretches.length > 0 && [
      el("h3", {}, "When it searches by itself"),
      el("p", {}, verdict(stretches, !doubt)),
      el("p", {}, "Each dot is a part of the trial’s list. “Promised” is its average probability, and “found” is the share that were hidden facts. ",
        "On the dashed line the two are equal, and below it the model promised too much. A suggestion that is no hidden fact may still be true."),
      el("div", {class: "columns"}, chart(stretches), el("table", {},
        cells("th", ["Place in the trial", "Promised", "Found"]),
        stretches.map(row => cells("td", [`${count(row.first)} to ${count(row.last)}`, percent(row.stated), percent(row.observed)]))))]);
}

async function report() {
  await whenSaved();
  const found = await get("quality");
  return el("div", {}, found.review && reviewed(found.review), promised(found.list), trial(found));
}

export const quality = () => [el("h1", {}, "How good is this model?"), loading("Testing the model", report)];

// The views of missing and doubtful facts.

import {address, count, el, empty, get, loading, plural} from "./dom.js";
import {keysHelp, review} from "./rows.js";
import {state, whenSaved} from "./store.js";

const DOUBTFUL = "0.5";
export const AT_LEAST = [0.1, 0.25, 0.5, 0.75, 0.9].map(p => [`${p}`, `${100 * p}% or more`]);

// Changing a filter changes the address, and so the back button undoes it.
export function filter(view, name, title, options, chosen = view.asked[name] ?? "") {
  const all = options.some(([value]) => value === chosen) ? options : [...options, [chosen, chosen]];
  const onchange = event => location.assign(address(view.name, {...view.asked, [name]: event.target.value}));
  return el("label", {}, title, el("select", {id: name, onchange},
    all.map(([value, words]) => el("option", {value, selected: value === chosen}, words))));
}

export function relationFilter(view, attributes = []) {
  const relations = [...state.run.relations, ...attributes].map(({name, label}) => [name, label]).sort((a, b) => a[1].localeCompare(b[1]));
  return filter(view, "relation", "Relation", [["", "All"], ...relations]);
}

export const learnedLine = ({what, accepted, decided}) => `${what}: ${count(accepted)} of ${count(decided)} accepted`;

// The box has a fixed height, so the rows below it stay where they are.
function progress(view) {
  const totals = el("p");
  const lessons = el("p");
  let wanted = 0;
  let isFetching = false;

  async function update() {
    const mine = wanted;
    isFetching = true;
    await whenSaved();
    const found = await get("progress").catch(() => null);  // the list works without it
    isFetching = false;
    if (found) {
      const {decided, recent, expected_left: left, learned} = found;
      const share = recent.decided ? [`${recent.accepted} of the last ${recent.decided} accepted`] : [];
      totals.textContent = [`${count(decided)} decided`, ...share, `about ${plural(Math.round(left), "true fact")} left`].join(" · ");
      lessons.textContent = lessons.title = learned.map(learnedLine).join(" · ");
    }
    if (mine !== wanted) update();
  }

  function paint() {
    if (state.saves === wanted) return;
    wanted = state.saves;
    if (!isFetching) update();
  }

  function start() {
    view.painters.push(paint);
    wanted = state.saves;
    update();
  }
  return {start, node: el("div", {id: "progress"}, totals, lessons)};
}

export function missing(view) {
  const {relation, min_probability} = view.asked;
  const least = [["", "Any"], ...AT_LEAST];
  const advice = relation || min_probability ? "Try another relation, or a lower probability." : "Run “subspan kg update” to take the decisions in.";
  const summary = progress(view);
  return [
    el("h1", {}, "Missing facts"),
    el("p", {class: "lead"}, "The graph lacks these. Each figure is the chance of being true."),
    summary.node,
    el("div", {class: "filters"}, relationFilter(view), filter(view, "min_probability", "Probability", least)),
    keysHelp(),
    loading("Searching the graph", async () => {
      const list = await review(view, top => get("suggest", {relation, min_probability, top}), empty("No missing fact is left", advice));
      summary.start();
      return list;
    }),
  ];
}

export function doubts(view) {
  const {relation, max_probability = DOUBTFUL} = view.asked;
  const most = [0.1, 0.25, 0.5, 0.75, 0.9].map(p => [`${p}`, `${100 * p}% or less`]);
  const fetchTop = top => get("doubts", {relation, max_probability, top});
  const ifEmpty = empty("No doubtful fact is left", "Choose a higher probability to see less doubtful facts.");
  const unlessUnaudited = error => {
    if (error.status !== 404) throw error;
    return empty("No audit yet", error.message, el("br"), "Then reload this page.");
  };
  return [
    el("h1", {}, "Doubtful facts"),
    el("p", {class: "lead"}, "The graph holds these, but they may be mistakes. Each figure is the chance of being true."),
    el("div", {class: "filters"}, relationFilter(view, state.run.attributes), filter(view, "max_probability", "Probability", most, max_probability)),
    keysHelp({more: [["c", "replace"]]}),
    loading("Reading the audit", () => review(view, fetchTop, ifEmpty, {acceptWords: "Accept as true"}).catch(unlessUnaudited)),
  ];
}

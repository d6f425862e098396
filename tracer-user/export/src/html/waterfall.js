// @ts-check
// A teardown's steps, as bars on one time axis.

/** @type {Record<string, string>} */
const STATE_NOTES = { stuck: "never completed", recovered: "was stuck", running: "under way" };

/** The length of the axis, in milliseconds. @param {Entry} entry */
function axisLength({ steps, durationMs }) {
  const ends = steps.map(([, , , offset, duration]) => (offset ?? 0) + duration);
  return Math.max(durationMs ?? 0, ...ends, 0.001);
}

/** Each container's steps stay together, though containers stop side by side. @param {Step[]} steps */
function inReadingOrder(steps) {
  const group = (/** @type {Step} */ [name, container]) => {
    if (container) return steps.findIndex((step) => step[1] === container);
    return stepRank(name) < stepRank("signal") ? -1 : steps.length;
  };
  return [...steps].sort((a, b) => group(a) - group(b) || stepRank(a[0]) - stepRank(b[0]));
}

/** @param {Step} step @param {number} length of the axis */
function bar([name, , state, offset, duration, , detail], length) {
  if (offset === null && state === "done") return "";
  const made = element("span", "bar");
  made.dataset.state = name === "grace" && detail.includes("ran out") ? "forced" : state;
  // A step whose start was missed fades in from the left edge.
  made.classList.toggle("undated", offset === null);
  const width = offset === null && !hasEnded(state) ? 1 : duration / length;
  made.style.left = `min(${percent((offset ?? 0) / length)}, 100% - 3px)`;
  made.style.width = percent(width);
  return made;
}

/** The whole teardown in one line. @param {Entry} entry */
function strip(entry) {
  const length = axisLength(entry);
  return element("span", "strip", ...entry.steps.map((step) => bar(step, length)));
}

/** @param {Step} step @param {boolean} opensGroup @param {number} length of the axis */
function stepRow(step, opensGroup, length) {
  const [name, container, state, offset, duration, attempts, detail] = step;
  const note = STATE_NOTES[state] ? element("strong", "note", STATE_NOTES[state]) : "";
  const words = detail || (attempts > 1 ? `${attempts} attempts` : "");
  const row = element(
    "tr",
    opensGroup ? "opens-group" : "",
    element("td", "owner", opensGroup ? container || "pod" : ""),
    headerCell("step", name, "row"),
    element("td", "detail", note, note && words ? " " : "", words),
    element("td", "number", offset === null ? "?" : human(duration)),
    element("td", "chart", element("div", "track", bar(step, length))),
  );
  row.dataset.state = state;
  return row;
}

/** @param {Wait} wait @param {Step} step @param {number} length of the axis */
function waitRow({ summary, durationMs, chain, periods }, [, , , stepOffset], length) {
  const stretches = periods.length ? periods : [[stepOffset ?? 0, durationMs]];
  const bars = stretches.map(([offset, duration]) => {
    const made = element("span", periods.length ? "stretch" : "stretch unplaced");
    if (!periods.length) made.title = "It took this long in all. The bar does not say when.";
    made.style.left = `min(${percent(offset / length)}, 100% - 2px)`;
    made.style.width = percent(duration / length);
    return made;
  });
  const words = element("td", "waited", element("p", "", summary));
  if (chain) words.append(element("p", "links muted", chain));
  words.colSpan = 2;
  return element(
    "tr",
    summary === NOT_SAMPLED ? "wait unsampled" : "wait",
    element("td", "owner"),
    words,
    element("td", "number", human(durationMs)),
    element("td", "chart", element("div", "track", ...bars)),
  );
}

/** @param {Entry} entry */
function waterfall(entry) {
  const length = axisLength(entry);
  const steps = inReadingOrder(entry.steps);
  const isDated = steps.some(([, , , offset]) => offset !== null);
  const ticks = isDated ? ["0", human(length / 2), human(length)] : ["start not seen"];
  const head = element(
    "tr",
    "",
    headerCell("owner", "Container"),
    headerCell("step", "Step"),
    headerCell("detail", "Detail"),
    headerCell("number", "Took"),
    headerCell("chart", element("div", "axis", ...ticks.map((tick) => element("span", "", tick)))),
  );
  const rows = steps.flatMap((step, index) => [
    stepRow(step, steps[index - 1]?.[1] !== step[1], length),
    ...step[7].map((wait) => waitRow(wait, step, length)),
  ]);
  return element("table", "waterfall", element("thead", "", head), element("tbody", "", ...rows));
}

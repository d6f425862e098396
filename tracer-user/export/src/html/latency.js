// @ts-check
// A histogram and percentiles for each step, all on one logarithmic axis.

const SHORTEST_MS = 0.1;
const BUCKETS_PER_DECADE = 5;
/** The axis ends one decade after the last of these that it needs. */
const DECADES = ["100 µs", "1 ms", "10 ms", "100 ms", "1 s", "10 s", "100 s", "1,000 s"];
const WHOLE = "teardown";

/** Sorted durations by step, of what was seen from start to end. @param {Entry[]} entries */
function durationsByStep(entries) {
  /** @type {Map<string, number[]>} */
  const found = new Map();
  const add = (/** @type {string} */ name, /** @type {number} */ duration) => {
    if (!found.has(name)) found.set(name, []);
    found.get(name)?.push(duration);
  };
  for (const { steps, status, partial, durationMs } of entries) {
    for (const [name, , state, offset, duration] of steps) {
      if (offset !== null && hasEnded(state)) add(name, duration);
    }
    const isWhole = !partial && ["clean", "forced", "recovered", "leaked"].includes(status);
    if (isWhole && durationMs !== null) add(WHOLE, durationMs);
  }
  return [...found]
    .map(([name, durations]) => ({ name, sorted: Float64Array.from(durations).sort() }))
    .sort((a, b) => stepRank(a.name) - stepRank(b.name));
}

/** @param {number} ms */
function bucketOf(ms) {
  const bucket = Math.floor(Math.log10(Math.max(ms / SHORTEST_MS, 1)) * BUCKETS_PER_DECADE);
  return Math.min(bucket, DECADES.length * BUCKETS_PER_DECADE - 1);
}

/** @param {Float64Array} durations @param {number} decades */
function histogram(durations, decades) {
  /** @type {number[]} */
  const counts = new Array(decades * BUCKETS_PER_DECADE).fill(0);
  for (const duration of durations) counts[bucketOf(duration)] += 1;
  const tallest = Math.max(...counts);
  const bound = (/** @type {number} */ bucket) =>
    bucket ? human(SHORTEST_MS * 10 ** (bucket / BUCKETS_PER_DECADE)) : "0";
  const columns = counts.map((inBucket, bucket) => {
    const column = element("span", inBucket ? "filled" : "");
    column.style.height = percent(inBucket / tallest);
    if (inBucket) column.title = `${count(inBucket)} from ${bound(bucket)} to ${bound(bucket + 1)}`;
    return column;
  });
  return element("div", "histogram", ...columns);
}

/** Null when no step has ended. @param {Entry[]} entries */
function latencyTable(entries) {
  const steps = durationsByStep(entries);
  if (!steps.length) return null;
  const longest = Math.max(...steps.map(({ sorted }) => sorted[sorted.length - 1]));
  const decades = Math.floor(bucketOf(longest) / BUCKETS_PER_DECADE) + 1;
  const ticks = DECADES.slice(0, decades).map((tick) => element("span", "", tick));
  const head = element(
    "tr",
    "",
    headerCell("step", "Step"),
    ...["Count", "p50", "p90", "p99", "Max"].map((name) => headerCell("number", name)),
    headerCell("chart", element("div", "axis", ...ticks)),
  );
  const rows = steps.map(({ name, sorted }) => {
    const ranks = [0.5, 0.9, 0.99, 1].map((share) => sorted[Math.ceil(share * sorted.length) - 1]);
    return element(
      "tr",
      name === WHOLE ? "opens-group" : "",
      headerCell("step", name, "row"),
      ...[count(sorted.length), ...ranks.map(human)].map((text) => element("td", "number", text)),
      element("td", "chart", histogram(sorted, decades)),
    );
  });
  const table = element("table", "latency", element("thead", "", head), element("tbody", "", ...rows));
  table.style.setProperty("--divisions", String(decades));
  return table;
}

// @ts-check
// One workload's profile: a line that opens into where its time goes, and what would save the most.

const MOST_SHARES = 6;

/** The worst first. @param {Workload} workload */
function outcomeCounts({ outcomes }) {
  const rank = (/** @type {string} */ name) => STATUSES.findIndex((status) => status === name);
  const sorted = [...outcomes].sort(([a], [b]) => rank(a) - rank(b));
  return sorted.map(([name, total]) => {
    const made = element("span", "outcome", `${count(total)} ${name}`);
    made.dataset.status = name;
    return made;
  });
}

/** @param {number} fraction */
function shareBar(fraction) {
  if (!fraction) return element("span", "strip");
  const filled = element("span", "bar");
  filled.style.width = percent(fraction);
  return element("span", "strip", filled);
}

/** The largest parts of the critical path, and one row for the rest. @param {Workload} workload */
function shares({ stacks, totalMs }) {
  /** @param {number} ms @param {string} step @param {string} wait */
  const row = (ms, step, wait) =>
    element(
      "tr",
      wait === NOT_SAMPLED ? "unsampled" : "",
      element("td", "number", share(ms / totalMs)),
      headerCell("place", step, "row"),
      element("td", "waited", wait || (step === BETWEEN ? NO_STEP : "")),
      element("td", "number", human(ms)),
      element("td", "chart", shareBar(ms / totalMs)),
    );
  const sorted = [...stacks].sort(([a], [b]) => b - a);
  const largest = sorted.filter(([ms]) => ms >= totalMs / 200).slice(0, MOST_SHARES);
  const rows = largest.map(([ms, [step, ...chain]]) => row(ms, step, chain.at(-1) ?? ""));
  const rest = sorted.slice(largest.length).map(([ms]) => ms);
  if (rest.length) rows.push(row(sum(rest), "the rest", ""));
  const head = element(
    "tr",
    "",
    headerCell("number", "Share"),
    headerCell("place", "Step"),
    headerCell("waited", "Wait"),
    headerCell("number", "In all"),
    element("td", "chart"),
  );
  return element("table", "shares", element("thead", "", head), element("tbody", "", ...rows));
}

/** @param {Workload} workload @param {() => void} zoom */
function workloadBody(workload, zoom) {
  const { saving, stacks, graceMs, casualties, teardowns, percentilesMs } = workload;
  const made = element("div", "body");
  if (saving) made.append(labelled("saving", `To save up to ${human(saving[0])} each:`, saving[1]));
  made.append(stacks.length ? shares(workload) : element("p", "muted", "None of its teardowns has ended."));
  if (graceMs) {
    const [allowed, usual, most] = graceMs.map(human);
    made.append(labelled("grace", "Grace:", `of ${allowed}, usually ${usual} is used, and ${most} at most.`));
  }
  if (casualties) made.append(labelled("casualties", "Casualties:", casualties));
  const percentiles = ["p50", "p90", "p99", "Max"].map((name, index) => {
    const ms = percentilesMs[index];
    return [name, ms === null ? "" : human(ms)];
  });
  const foot = element("div", "heading", factList([["Teardowns", count(teardowns)], ...percentiles]));
  if (stacks.length) foot.append(Object.assign(element("button", "small", "Zoom to it"), { onclick: zoom }));
  made.append(foot);
  return made;
}

/** @param {Workload} workload @param {number} mostMs of any workload */
function workloadHeadline(workload, mostMs) {
  const [p50, , p99] = workload.percentilesMs;
  const usual = p50 === null || p99 === null ? "" : `p50 ${human(p50)} · p99 ${human(p99)}`;
  return element(
    "summary",
    "",
    element("bdi", "title", workload.title),
    element("span", "outcomes", ...outcomeCounts(workload)),
    element("span", "usual muted", usual),
    shareBar(workload.totalMs / mostMs),
    element("span", "number", workload.totalMs ? human(workload.totalMs) : ""),
  );
}

// @ts-check
// The page as a whole: the totals, the filter, and lists that are drawn a batch at a time.

const BATCH = 50;
/** More open pods than this would push the rest of the list out of sight. */
const MOST_OPENED = 3;

/** @type {Run} */
const run = JSON.parse(part("#run").textContent ?? "");
/** @type {Entry[]} */
const allEntries = JSON.parse(part("#entries").textContent ?? "");
const filterInput = /** @type {HTMLInputElement} */ (part("#filter"));
const orderSelect = /** @type {HTMLSelectElement} */ (part("#order"));
/** @type {Set<Status>} */
const chosenStatuses = new Set();
/** @type {Map<Entry, string>} */
const searchTexts = new Map();

/** @type {Record<string, (a: Entry, b: Entry) => number>} */
const ORDERS = {
  worst: (a, b) => STATUSES.indexOf(a.status) - STATUSES.indexOf(b.status) || ORDERS.slowest(a, b),
  slowest: (a, b) => (b.durationMs ?? 0) - (a.durationMs ?? 0),
  newest: (a, b) => (Date.parse(b.start ?? "") || 0) - (Date.parse(a.start ?? "") || 0),
};

/** @param {Entry} entry */
function searchText(entry) {
  let text = searchTexts.get(entry);
  if (text === undefined) {
    const { status, kind, uid, node, workload, trigger, traceId, sandboxId } = entry;
    const words = [fullName(entry), status, kind, uid, node, workload, traceId, sandboxId];
    // "unknown" is also a cause, which is what a search for it means.
    if (trigger !== "unknown") words.push(trigger);
    words.push(...entry.findings.flatMap(Object.values), ...entry.steps.map((step) => step[1]));
    text = words.join(" ").toLowerCase();
    searchTexts.set(entry, text);
  }
  return text;
}

/** @param {string} section @param {Entry[]} entries @param {number} opened how many begin open */
function showList(section, entries, opened) {
  const list = part(`${section} .entries`);
  const more = part(`${section} .more`);
  const drawBatch = () => {
    const drawn = list.childElementCount;
    const views = entries
      .slice(drawn, drawn + BATCH)
      .map((entry, index) => entryView(entry, drawn + index < opened));
    list.append(...views);
    const left = entries.length - list.childElementCount;
    more.hidden = left === 0;
    more.textContent = `Show ${Math.min(left, BATCH)} more (${count(left)} left)`;
    return views;
  };
  part(section).hidden = entries.length === 0;
  list.replaceChildren();
  drawBatch();
  // The keyboard carries on from the first new line.
  more.onclick = () => drawBatch()[0].querySelector("summary")?.focus();
}

function showMatches() {
  const words = filterInput.value.toLowerCase().split(/\s+/).filter(Boolean);
  const matches = allEntries.filter(
    (entry) =>
      (!chosenStatuses.size || chosenStatuses.has(entry.status)) &&
      words.every((word) => searchText(entry).includes(word)),
  );
  const stuck = matches.filter(({ status }) => status === "stuck").sort(ORDERS.slowest);
  const others = matches.filter(({ status }) => status !== "stuck").sort(ORDERS[orderSelect.value]);
  showList("#stuck", stuck, stuck.length <= MOST_OPENED ? MOST_OPENED : 1);
  showList("#others", others, matches.length === 1 ? 1 : 0);

  const table = latencyTable(matches);
  part("#latency").hidden = !table;
  part("#latency .card").replaceChildren(table ?? "");
  const isFiltered = words.length > 0 || chosenStatuses.size > 0;
  part("#matches").textContent = isFiltered
    ? `${count(matches.length)} of ${count(allEntries.length)} match`
    : "";
}

/** A total that is also a switch of the filter. @param {Status} status @param {number} total */
function statusButton(status, total) {
  const button = element("button", "", element("strong", "", count(total)), " ", status);
  button.dataset.status = status;
  button.ariaPressed = "false";
  button.disabled = total === 0;
  button.onclick = () => {
    if (!chosenStatuses.delete(status)) chosenStatuses.add(status);
    button.ariaPressed = String(chosenStatuses.has(status));
    showMatches();
  };
  return button;
}

function showTotals() {
  for (const status of STATUSES) {
    const total = allEntries.filter((entry) => entry.status === status).length;
    if (total || status === "stuck") part("#statuses").append(statusButton(status, total));
  }
}

function showNotices() {
  const dropped = Object.entries(run.dropped).map(([status, total]) => `${count(total)} ${status}`);
  const notices = [
    !allEntries.length && !run.gaps.length && "No teardown was seen, and nothing is stuck.",
    run.gaps.length > 0 && `Not everything could be seen. ${run.gaps.join("; ")}.`,
    run.lostEvents > 0 &&
      `${count(run.lostEvents)} kernel events were lost. Teardowns under way then are marked partial.`,
    dropped.length > 0 &&
      `Left out of the totals, the latencies and the lists: ${dropped.join(", ")}. ` +
        `A page holds ${count(run.most)} teardowns, and drops the oldest clean ones first.`,
  ];
  for (const notice of notices) if (notice) part("#notices").append(element("p", "notice", notice));
}

function showRun() {
  const starts = allEntries.flatMap(({ start }) => (start ? [dateAndTime(start)] : [])).sort();
  const [first, last] = [starts[0], starts[starts.length - 1]];
  if (first) {
    part("#period").textContent = `${first === last ? first : `${first} to ${last}`} UTC`;
  }
  const hook = run.ttrpcHook ? ` · ttrpc hook: ${run.ttrpcHook}` : "";
  part("#about").textContent = `termtrace ${run.version}${hook} · Press / to filter`;
}

filterInput.addEventListener("input", showMatches);
orderSelect.addEventListener("change", showMatches);
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === filterInput || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  filterInput.focus();
});
showRun();
showNotices();
showTotals();
showMatches();

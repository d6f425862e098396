// @ts-check
// The page as a whole: the totals, the notices and the filter.

/** More open pods than this would push the rest of the list out of sight. */
const MOST_OPENED = 3;

const isEmpty = !allEntries.length && !allWorkloads.length;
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
    const waits = entry.steps.flatMap((step) => step[7]);
    words.push(entry.casualties, ...waits.flatMap(({ summary, chain }) => [summary, chain]));
    text = words.join(" ").toLowerCase();
    searchTexts.set(entry, text);
  }
  return text;
}

/** @param {string} section @param {Entry[]} entries @param {number} opened how many begin open */
function showEntries(section, entries, opened) {
  showList(section, entries, BATCH, (entry, index) => entryView(entry, index < opened));
}

/** @param {number} entries @param {number} workloads that match */
function matchCounts(entries, workloads) {
  const ofWorkloads = `${count(workloads)} of ${counted(allWorkloads.length, "workload")}`;
  if (!allEntries.length) return ofWorkloads;
  if (!workloads) return `${count(entries)} of ${count(allEntries.length)}`;
  return `${count(entries)} of ${counted(allEntries.length, "teardown")} and ${ofWorkloads}`;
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
  showEntries("#stuck", stuck, stuck.length <= MOST_OPENED ? MOST_OPENED : 1);
  showEntries("#others", others, matches.length === 1 ? 1 : 0);

  const table = latencyTable(matches);
  part("#latency").hidden = !table;
  part("#latency .card").replaceChildren(table ?? "");
  const isFiltered = words.length > 0 || chosenStatuses.size > 0;
  // A profile's time is not divided by outcome, so it has nothing to show for one.
  const workloads = chosenStatuses.size ? [] : matchingWorkloads(words);
  showProfile(workloads, isFiltered);

  part("#matches").textContent = isFiltered ? `${matchCounts(matches.length, workloads.length)} match` : "";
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
  // A profile alone has no list of teardowns for the switches to act on.
  if (!allEntries.length) {
    part("#statuses").hidden = true;
    part("search").hidden = isEmpty;
    filterInput.placeholder = "Filter by workload, step, process or wait";
    return;
  }
  for (const status of STATUSES) {
    const total = allEntries.filter((entry) => entry.status === status).length;
    if (total || status === "stuck") part("#statuses").append(statusButton(status, total));
  }
}

function showNotices() {
  const dropped = Object.entries(run.dropped).map(([status, total]) => `${count(total)} ${status}`);
  const notices = [
    isEmpty && !run.gaps.length && !run.leftOut.teardowns && "No teardown was seen, stuck or otherwise.",
    isEmpty && run.gaps.length > 0 && "There is no teardown to show.",
    run.gaps.length > 0 && `Not everything could be seen. ${run.gaps.join("; ")}.`,
    run.lostEvents > 0 &&
      `${count(run.lostEvents)} kernel events were lost. Teardowns under way then are marked partial.`,
    dropped.length > 0 &&
      `Left out of the totals, the latencies and the lists: ${dropped.join(", ")}. ` +
        `A page holds ${count(run.most)} teardowns, and drops the oldest clean ones first.`,
    run.leftOut.teardowns > 0 &&
      `Left out of the profile: ${counted(run.leftOut.teardowns, "teardown")}, with ` +
        `${human(run.leftOut.totalMs)} in all. A page holds ${count(run.mostWorkloads)} workloads ` +
        `in ${run.mostProfileBytes / 1e6} MB, and takes those with the most time first.`,
  ];
  for (const notice of notices) if (notice) part("#notices").append(element("p", "notice", notice));
}

function showRun() {
  const starts = allEntries.flatMap(({ start }) => (start ? [dateAndTime(start)] : [])).sort();
  const [first, last] = [starts[0], starts[starts.length - 1]];
  if (first) {
    part("#period").textContent = `${first === last ? first : `${first} to ${last}`} UTC`;
  } else if (allWorkloads.length) {
    const teardowns = counted(sum(allWorkloads.map(({ teardowns }) => teardowns)), "teardown");
    part("#period").textContent = `${teardowns} of ${counted(allWorkloads.length, "workload")}`;
  }
  const hook = run.ttrpcHook ? ` · ttrpc hook: ${run.ttrpcHook}` : "";
  const hint = isEmpty ? "" : " · Press / to filter";
  part("#about").textContent = `termtrace ${run.version}${hook}${hint}`;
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

// @ts-check
// The profile's section: what the filter leaves of it, as a flame graph and a list of workloads.

/** @typedef {{workload: Workload, stacks: Stack[]}} Match */

/** @type {Workload[]} The one with the most time first. */
const allWorkloads = JSON.parse(part("#workloads").textContent ?? "");
const flameGraph = new FlameGraph(sum(allWorkloads.map(({ totalMs }) => totalMs)) + run.leftOut.totalMs);

/** A stack matches if each word is in one of its frames. @param {string[]} words @returns {Match[]} */
function matchingWorkloads(words) {
  const matches = [];
  for (const workload of allWorkloads) {
    const title = workload.title.toLowerCase();
    const left = words.filter((word) => !title.includes(word));
    const stacks = workload.stacks.filter(([, frames]) =>
      left.every((word) => frames.some((frame) => frame.toLowerCase().includes(word))),
    );
    if (stacks.length || !left.length) matches.push({ workload, stacks });
  }
  return matches;
}

/** @param {Match[]} matches @param {boolean} isFiltered */
function showProfile(matches, isFiltered) {
  // The teardowns come after this list, and must stay within reach.
  const batch = allEntries.length ? 5 : BATCH;
  const isFirstOpen = !allEntries.length;
  showList("#profile", matches, batch, ({ workload }, index) =>
    openable(workloadHeadline(workload, allWorkloads[0].totalMs), isFirstOpen && index === 0, () =>
      workloadBody(workload, () => flameGraph.zoomToWorkload(workload.title)),
    ),
  );
  const root = frameTree(isFiltered ? "all that matches" : "all teardowns", matches);
  part(".flame-card").hidden = root.ms === 0;
  if (root.ms > 0) flameGraph.show(root);
}

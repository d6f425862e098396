// @ts-check
// One pod: a line that opens into its explanation, its waterfall and its identifiers.

/** Each link holds the list of those that it waits for. @param {string[]} chain @returns {HTMLElement} */
function chainTree([link, ...rest]) {
  return element("ul", "chain", element("li", "", link, rest.length ? chainTree(rest) : ""));
}

/** An agent has chosen `runbook`, so only a web address becomes a link. @param {Finding} finding */
function runbookPointer({ cause, runbook }) {
  const pointer = /^https?:\/\//.test(runbook)
    ? Object.assign(element("a", "", runbook), { href: runbook, rel: "noreferrer" })
    : `termtrace explain ${cause}`;
  return element("span", "runbook muted", "More: ", pointer);
}

/** @param {Finding} finding */
function fix(finding) {
  const commands = finding.commands.map(([run, loses]) =>
    element("li", "", element("code", "", run), " ", element("span", loses ? "loses" : "muted", `loses ${loses || "nothing"}`)),
  );
  const made = element("div", "remedy", element("strong", "", "Fix "), finding.remedy, " ");
  if (commands.length) made.append(element("ul", "commands", ...commands));
  if (finding.runbook) made.append(runbookPointer(finding));
  return made;
}

/** @param {Finding} finding */
function causeWithDoubt({ cause, doubt }) {
  return cause && doubt ? `${cause} (${doubt})` : cause;
}

/** @param {Finding} finding */
function explanation(finding) {
  const { step, container, candidates, summary, evidence, doubt, culprit, chain, quotes } = finding;
  const made = element("div", "finding");
  if (step) {
    const place = container ? `${step} (${container})` : step;
    made.append(element("h3", "", `Stuck at ${place}: `, element("code", "", causeWithDoubt(finding))));
  }
  made.append(element("p", "summary", summary));
  if (chain.length) made.append(chainTree(chain));
  made.append(...quotes.map((quote) => element("blockquote", "quote", quote)));
  if (evidence.length) {
    made.append(element("ul", "evidence", ...evidence.map((item) => element("li", "", item))));
  }
  if (candidates.length) made.append(element("p", "muted", `It may be: ${candidates.join(", ")}`));
  if (culprit) {
    made.append(element("p", "culprit", element("strong", "", doubt ? "Suspect, not proven: " : "Culprit: "), culprit));
  }
  if (finding.remedy || finding.commands.length) made.append(fix(finding));
  return made;
}

/** @param {Entry} entry */
function facts(entry) {
  const trigger = entry.trigger === "unknown" ? "" : entry.trigger;
  return factList([
    ["UID", entry.uid],
    ["Workload", entry.workload],
    ["Node", entry.node],
    ["Trigger", [trigger, entry.triggerDetail].filter(Boolean).join(": ")],
    [entry.partial ? "Seen from" : "Began", entry.start ? `${dateAndTime(entry.start)} UTC` : ""],
    ["Trace", entry.traceId],
    ["Sandbox", entry.sandboxId.slice(0, 13)],
    ["Partial", entry.partial ? "start or events missed" : ""],
  ]);
}

/** @param {Entry} entry */
function entryBody(entry) {
  const made = element("div", "body", ...entry.findings.map(explanation));
  if (entry.steps.length) made.append(waterfall(entry));
  if (entry.casualties) made.append(labelled("casualties", "Casualties:", `${entry.casualties}.`));
  if (entry.waiting.length) {
    made.append(element("p", "waiting muted", `Waiting behind it: ${entry.waiting.join(", ")}`));
  }
  made.append(facts(entry));
  return made;
}

/** @param {Entry} entry */
function headline(entry) {
  const causes = new Set(entry.findings.map(causeWithDoubt).filter(Boolean));
  const atLeast = entry.partial || entry.status === "stuck" || entry.status === "unfinished";
  const kind = entry.kind ? element("span", "muted", `${entry.kind} `) : "";
  return element(
    "summary",
    "",
    element("span", "badge", entry.status),
    element("span", "name", kind, element("bdi", "", fullName(entry))),
    element("code", "cause", [...causes].join(", ")),
    strip(entry),
    element("span", "number", entry.durationMs ? (atLeast ? "≥ " : "") + human(entry.durationMs) : ""),
  );
}

/** @param {Entry} entry @param {boolean} isOpen */
function entryView(entry, isOpen) {
  const made = openable(headline(entry), isOpen, () => entryBody(entry));
  made.dataset.status = entry.status;
  return made;
}

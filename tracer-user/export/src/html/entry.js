// @ts-check
// One pod: a line that opens into its explanation, its waterfall and its identifiers.

/** @param {Finding} finding */
function explanation({ step, container, cause, candidates, summary, evidence, remedy, runbook }) {
  const made = element("div", "finding");
  if (step) {
    const place = container ? `${step} (${container})` : step;
    made.append(element("h3", "", `Stuck at ${place}: `, element("code", "", cause)));
  }
  made.append(element("p", "summary", summary));
  if (evidence.length) {
    made.append(element("ul", "evidence", ...evidence.map((item) => element("li", "", item))));
  }
  if (candidates.length) made.append(element("p", "muted", `It may be: ${candidates.join(", ")}`));
  if (remedy) {
    const more = runbook ? element("span", "runbook muted", `More: ${runbook}`) : "";
    made.append(element("p", "remedy", element("strong", "", "Fix "), remedy, " ", more));
  }
  return made;
}

/** @param {Entry} entry */
function facts(entry) {
  const trigger = entry.trigger === "unknown" ? "" : entry.trigger;
  const known = [
    ["UID", entry.uid],
    ["Workload", entry.workload],
    ["Node", entry.node],
    ["Trigger", [trigger, entry.triggerDetail].filter(Boolean).join(": ")],
    [entry.partial ? "Seen from" : "Began", entry.start ? `${dateAndTime(entry.start)} UTC` : ""],
    ["Trace", entry.traceId],
    ["Sandbox", entry.sandboxId.slice(0, 13)],
    ["Partial", entry.partial ? "start or events missed" : ""],
  ].filter(([, value]) => value);
  const pairs = known.map(([term, value]) =>
    element("div", "", element("dt", "", term), element("dd", "", value)),
  );
  return element("dl", "facts", ...pairs);
}

/** @param {Entry} entry */
function entryBody(entry) {
  const made = element("div", "body", ...entry.findings.map(explanation));
  if (entry.steps.length) made.append(waterfall(entry));
  if (entry.waiting.length) {
    made.append(element("p", "waiting muted", `Waiting behind it: ${entry.waiting.join(", ")}`));
  }
  made.append(facts(entry));
  return made;
}

/** @param {Entry} entry */
function headline(entry) {
  const causes = new Set(entry.findings.map(({ cause }) => cause).filter(Boolean));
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

/** Its body is drawn when it is first opened. @param {Entry} entry @param {boolean} isOpen */
function entryView(entry, isOpen) {
  const made = element("details", "entry", headline(entry));
  made.dataset.status = entry.status;
  made.open = isOpen;
  if (isOpen) made.append(entryBody(entry));
  else made.addEventListener("toggle", () => made.append(entryBody(entry)), { once: true });
  return made;
}

// @ts-check
// The data that the Rust beside this writes, and the helpers that the other scripts share.
"use strict";

/**
 * @typedef {"stuck" | "leaked" | "recovered" | "forced" | "unfinished" | "terminating" | "finished" | "running" | "unknown" | "clean"} Status
 *
 * @typedef {{summary: string, durationMs: number, chain: string,
 *   periods: [offsetMs: number, durationMs: number][]}} Wait
 *
 * @typedef {[name: string, container: string, state: string, offsetMs: number | null,
 *   durationMs: number, attempts: number, detail: string, waits: Wait[]]} Step
 *
 * @typedef {{step: string, container: string, cause: string, candidates: string[],
 *   summary: string, evidence: string[], remedy: string, runbook: string, doubt: string,
 *   culprit: string, chain: string[], quotes: string[],
 *   commands: [run: string, loses: string][]}} Finding
 *
 * @typedef {{status: Status, kind: string, namespace: string, name: string, uid: string,
 *   node: string, workload: string, trigger: string, triggerDetail: string, traceId: string,
 *   sandboxId: string, partial: boolean, start: string | null, durationMs: number | null,
 *   findings: Finding[], waiting: string[], steps: Step[], casualties: string}} Entry
 *
 * @typedef {[durationMs: number, frames: string[]]} Stack
 *
 * @typedef {{title: string, teardowns: number, outcomes: [string, number][],
 *   percentilesMs: (number | null)[], totalMs: number, graceMs: number[] | null, casualties: string,
 *   saving: [durationMs: number, summary: string] | null, stacks: Stack[]}} Workload
 *
 * @typedef {{version: string, ttrpcHook: string | null, lostEvents: number, gaps: string[], most: number,
 *   dropped: Partial<Record<Status, number>>, leftOut: {teardowns: number, totalMs: number},
 *   mostWorkloads: number, mostProfileBytes: number}} Run
 */

/** @type {Run} */
const run = JSON.parse(part("#run").textContent ?? "");
/** @type {Entry[]} */
const allEntries = JSON.parse(part("#entries").textContent ?? "");

/** The summary of the time that no sample stands for. */
const NOT_SAMPLED = "not sampled";
/** What a profile has in place of a step, and what that means. */
const [BETWEEN, NO_STEP] = ["between", "no step was running"];

/** The worst first. @type {Status[]} */
const STATUSES = ["stuck", "leaked", "recovered", "forced", "unfinished", "terminating", "finished", "running", "unknown", "clean"];

const STEP_ORDER = [
  "pickup", "prestop", "signal", "grace", "exit", "report", "delete",
  "shim-exit", "network", "volumes", "pod-cgroup", "api-delete",
];

/** A step that this page does not know goes last. @param {string} name */
function stepRank(name) {
  return STEP_ORDER.includes(name) ? STEP_ORDER.indexOf(name) : STEP_ORDER.length;
}

/** @param {string} state */
function hasEnded(state) {
  return state === "done" || state === "recovered";
}

/** @param {Entry} entry */
function fullName({ namespace, name, uid }) {
  return (namespace ? `${namespace}/` : "") + (name || uid);
}

/** As the terminal shows it: `412 ms`, `3.2 s`, `4m12s`. @param {number} ms */
function human(ms) {
  const seconds = Math.floor(ms / 1000);
  const pad = (/** @type {number} */ number) => String(number % 60).padStart(2, "0");
  if (ms < 1) return `${Math.round(ms * 1000)} µs`;
  if (seconds < 1) return `${Math.floor(ms)} ms`;
  if (seconds < 60) return `${seconds}.${Math.floor(ms / 100) % 10} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m${pad(seconds)}s`;
  return `${Math.floor(seconds / 3600)}h${pad(Math.floor(seconds / 60))}m`;
}

/** @param {number} number */
function count(number) {
  return number.toLocaleString("en");
}

/** Such as `1 workload` or `2,000 workloads`. @param {number} number @param {string} noun */
function counted(number, noun) {
  return `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {number[]} numbers */
function sum(numbers) {
  return numbers.reduce((total, number) => total + number, 0);
}

/** For people, where `percent` is for styles. @param {number} fraction */
function share(fraction) {
  return fraction < 0.001 ? "< 0.1%" : `${Number((100 * fraction).toFixed(1))}%`;
}

/** @param {string} timestamp RFC 3339, in UTC */
function dateAndTime(timestamp) {
  return timestamp.slice(0, 19).replace("T", " ");
}

/**
 * The only way that text gets onto the page: strings become text nodes, never markup.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {...(Node | string)} children
 */
function element(tag, className = "", ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/** An element of page.html. @param {string} selector */
function part(selector) {
  return /** @type {HTMLElement} */ (document.querySelector(selector));
}

/** @param {number} fraction */
function percent(fraction) {
  return `${(100 * Math.min(Math.max(fraction, 0), 1)).toFixed(2)}%`;
}

/** @param {string} className @param {string} label @param {string} text */
function labelled(className, label, text) {
  return element("p", className, element("strong", "", label), " ", text);
}

/** A term with no value is left out. @param {string[][]} terms */
function factList(terms) {
  const pairs = terms
    .filter(([, value]) => value)
    .map(([term, value]) => element("div", "", element("dt", "", term), element("dd", "", value)));
  return element("dl", "facts", ...pairs);
}

/** @param {string} className @param {Node | string} content @param {"col" | "row"} scope */
function headerCell(className, content, scope = "col") {
  return Object.assign(element("th", className, content), { scope });
}

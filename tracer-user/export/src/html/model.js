// @ts-check
// The data that entry.rs writes, and the helpers that the other scripts share.
"use strict";

/**
 * @typedef {"stuck" | "recovered" | "forced" | "unfinished" | "terminating" | "finished" | "running" | "unknown" | "clean"} Status
 *
 * @typedef {[name: string, container: string, state: string, offsetMs: number | null,
 *   durationMs: number, attempts: number, detail: string]} Step
 *
 * @typedef {{step: string, container: string, cause: string, candidates: string[],
 *   summary: string, evidence: string[], remedy: string, runbook: string, doubt: string,
 *   culprit: string, chain: string[], quotes: string[],
 *   commands: [run: string, loses: string][]}} Finding
 *
 * @typedef {{status: Status, kind: string, namespace: string, name: string, uid: string,
 *   node: string, workload: string, trigger: string, triggerDetail: string, traceId: string,
 *   sandboxId: string, partial: boolean, start: string | null, durationMs: number | null,
 *   findings: Finding[], waiting: string[], steps: Step[]}} Entry
 *
 * @typedef {{version: string, ttrpcHook: string | null, lostEvents: number, gaps: string[], most: number,
 *   dropped: Partial<Record<Status, number>>}} Run
 */

/** The worst first. @type {Status[]} */
const STATUSES = ["stuck", "recovered", "forced", "unfinished", "terminating", "finished", "running", "unknown", "clean"];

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

/** @param {string} className @param {Node | string} content @param {"col" | "row"} scope */
function headerCell(className, content, scope = "col") {
  return Object.assign(element("th", className, content), { scope });
}

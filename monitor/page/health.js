// What concerns the whole database: the findings of `health_check()`, restarts and outages.

import { range } from "./api.js";
import { element, find, setContents, setText } from "./dom.js";
import { clock, seconds } from "./format.js";

/**
 * @import { Diagnosis, Target } from "./api.js"
 * @typedef {{started?: number, events: string[]}} Server
 */

/** For how long, at least, a restart or an outage is mentioned. */
const MEMORY_SECONDS = 3600;

/**
 * A restart may fall between two scrapes, so it is told by the server's start time.
 * @param {Target} target
 * @param {number} span of the charts, in seconds
 * @returns {Promise<Server>}
 */
export async function loadServer(target, span) {
  const memory = Math.max(span, MEMORY_SECONDS);
  const timeline = target.timeline(memory);
  const start = target.select("server_start_time_seconds");
  const [[latest], [earliest], [up]] = await Promise.all([
    target.instant(start),
    target.instant(`min_over_time(${start}[${memory}s])`),
    range(`min_over_time(${target.select("up")}[${timeline.step + target.interval}s])`, timeline),
  ]);
  const events = [];
  if (latest && earliest && latest.value > earliest.value) {
    const age = seconds(Math.max(1, Math.round(target.time - latest.value)));
    events.push(`The server restarted at ${clock(latest.value)}, ${age} ago.`);
  }
  const outage = timeline.times[up?.values.lastIndexOf(0) ?? -1];
  if (outage) events.push(`The database could not be read at about ${clock(outage).slice(0, 5)}.`);
  return { started: latest?.value, events };
}

/**
 * @param {string} severity
 * @param {string} title
 * @param {string} text
 */
function item(severity, title, text) {
  const made = element("li", "", element("strong", "", `${title}:`), ` ${text}`);
  made.dataset.state = { ERROR: "failing", WARN: "late" }[severity] ?? "pending";
  return made;
}

/**
 * @param {Diagnosis | string} diagnosis or why there is none
 * @param {Server} server
 */
export function showHealth(diagnosis, { events }) {
  const checks = typeof diagnosis === "string" ? [] : diagnosis.checks;
  const findings = checks
    .filter(({ severity }) => severity !== "OK")
    .sort((a, b) => Number(b.severity === "ERROR") - Number(a.severity === "ERROR"));
  const passed = `${checks.length - findings.length} of ${checks.length} checks pass`;
  setText(find("#health-summary"), typeof diagnosis === "string" ? diagnosis : passed);
  setContents(find("#findings"), [
    ...findings.map(({ severity, check_name, detail }) => item(severity, check_name, detail)),
    ...events.map((text) => item("", "server", text)),
  ]);
}

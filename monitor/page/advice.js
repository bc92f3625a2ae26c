// Says in words why a stream table is in trouble, and what happens next.

import { element } from "./dom.js";
import { seconds } from "./format.js";
import { linkTo } from "./link.js";
import { holdersOf } from "./model.js";

/**
 * @import { Diagnosis } from "./api.js"
 * @import { StreamTable } from "./model.js"
 * @typedef {Map<string, StreamTable>} Tables by name
 */

/** @param {...(Node | string)} words */
const say = (...words) => element("p", "", ...words);

/**
 * An SQL literal that means the same under any `standard_conforming_strings`.
 * @param {string} text
 */
function literal(text) {
  const quoted = `'${text.replaceAll("'", "''")}'`;
  return text.includes("\\") ? `E${quoted.replaceAll("\\", "\\\\")}` : quoted;
}

/** @param {string} statement */
const sql = (statement) => element("pre", "", `SELECT ${statement};`);
/** @param {string} name */
const refresh = (name) => sql(`pgtrickle.refresh_stream_table(${literal(name)})`);
/** @param {string} name */
const resume = (name) => sql(`pgtrickle.alter_stream_table(${literal(name)}, status => 'ACTIVE')`);

/**
 * @param {Diagnosis | undefined} diagnosis
 * @param {string} name of a health check
 */
function finding(diagnosis, name) {
  const check = diagnosis?.checks.find(({ check_name }) => check_name === name);
  return check?.severity === "OK" ? undefined : check?.detail;
}

/**
 * @param {StreamTable} table
 * @param {Diagnosis | undefined} diagnosis
 */
function errorOf({ name }, diagnosis) {
  const error = diagnosis?.errors?.[name];
  if (error) return [element("p", "message", error)];
  let reason = "The monitor has not read the error.";
  if (diagnosis?.errors === null) {
    reason = "The error can quote data, and is shown here only with --error-text on.";
  } else if (error === null) {
    reason = `The error is hidden from the monitor's role, ${diagnosis?.role}, which lacks the rights of the table's owner.`;
  }
  return [
    say(`${reason} The owner can read it:`),
    sql(`last_error FROM pgtrickle.pgt_status() WHERE name = ${literal(name)}`),
  ];
}

/**
 * @param {StreamTable} table
 * @param {Diagnosis | undefined} diagnosis
 */
function afterFailure({ name, status, mode, schedule }, diagnosis) {
  const kept = "It keeps its last good rows, and no change is lost.";
  if (status === "SUSPENDED") {
    return [say(`${kept} It is suspended, and is not tried again until:`), resume(name)];
  }
  const isImmediate = mode === "IMMEDIATE";
  const halt = finding(diagnosis, "scheduler");
  let retry =
    "The scheduler tries again soon after a source changes, and otherwise at growing intervals. Correct the data or the query, and it catches up by itself.";
  if (schedule === "manual" && !isImmediate) {
    retry = "Its schedule is manual, so nothing tries it again.";
  } else if (halt) {
    retry = `Nothing tries it again for now. ${halt}`;
  } else if (finding(diagnosis, "worker_deaths")?.includes(name)) {
    retry =
      "A process died while refreshing it, often for lack of memory; see the server's log. The scheduler waits longer after each death, up to an hour.";
  }
  const stopped = isImmediate ? " Writers do not maintain it until a refresh succeeds." : "";
  return [say(`${kept}${stopped} ${retry} To try at once:`), refresh(name)];
}

/**
 * Completes "which ...".
 * @param {StreamTable} holder
 */
function conditionOf({ state, schedule, staleness }) {
  if (state === "failing" || state === "suspended") return `is ${state}`;
  const lag = `is ${seconds(staleness)} behind`;
  if (state === "late") return `${lag}, and late itself`;
  if (schedule === "manual") return `${lag}, and is refreshed only by hand`;
  return schedule ? `${lag}, on its schedule of ${schedule}` : lag;
}

/**
 * @param {StreamTable} table
 * @param {Tables} tables
 * @param {Diagnosis | undefined} diagnosis
 */
function whyLate(table, tables, diagnosis) {
  const reasons = [
    ...["scheduler", "worker_slots"]
      .flatMap((name) => finding(diagnosis, name) ?? [])
      .map((text) => say(text)),
    ...holdersOf(table, tables).map((holder) =>
      say("Held back by ", linkTo(holder.name), `, which ${conditionOf(holder)}.`),
    ),
  ];
  const own =
    "No stream table upstream holds it back. Its refresh is slow, or waits for a lock or for a worker.";
  return reasons.length ? reasons : [say(own)];
}

/**
 * Paragraphs for a stream table's panel.
 * @param {StreamTable} table
 * @param {Tables} tables
 * @param {Diagnosis | undefined} diagnosis
 * @returns {HTMLElement[]}
 */
export function adviceFor(table, tables, diagnosis) {
  switch (table.state) {
    case "failing":
      return [...errorOf(table, diagnosis), ...afterFailure(table, diagnosis)];
    case "late":
      return whyLate(table, tables, diagnosis);
    case "suspended":
      return [say("Changes are still logged. To catch up and go on:"), resume(table.name)];
    case "unfilled":
      return table.schedule === "manual" ? [say("To fill it:"), refresh(table.name)] : [];
    default:
      return [];
  }
}

/**
 * A few words for a stream table's row in the list.
 * @param {StreamTable} table
 * @param {Tables} tables
 * @param {Diagnosis | undefined} diagnosis
 */
export function causeOf(table, tables, diagnosis) {
  if (table.state === "failing") return diagnosis?.errors?.[table.name] ?? "";
  const holders = holdersOf(table, tables).map(({ name }) => name);
  return holders.length ? `held back by ${holders.join(", ")}` : "";
}

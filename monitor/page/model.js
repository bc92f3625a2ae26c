// Gathers what is known of every stream table, and judges its freshness.

import { reachable } from "./layout.js";

/**
 * @import { Sample, Target } from "./api.js"
 * @typedef {(typeof STATES)[number]} State
 * @typedef {Awaited<ReturnType<typeof loadStreamTables>>[number]} StreamTable
 */

/** Worst first. */
export const STATES = /** @type {const} */ ([
  "failing",
  "late",
  "suspended",
  "unfilled",
  "pending",
  "fresh",
]);

/** A refresh takes time, so not even the schedule `0s` is late at once. */
const GRACE_SECONDS = 1;
/** The shortest time that the list's rates are taken over. */
export const RATE_SECONDS = 30;

/**
 * @param {{status: string, errors?: number, staleness?: number, wanted?: number}} table
 * @returns {State}
 */
function stateOf({ status, errors, staleness, wanted }) {
  if (errors) return "failing";
  if (status === "SUSPENDED") return "suspended";
  if (staleness === undefined) return "unfilled";
  if (wanted === undefined) return staleness > 0 ? "pending" : "fresh";
  return staleness > wanted + GRACE_SECONDS ? "late" : "fresh";
}

/**
 * Orders by state, and then by how far staleness exceeds the schedule. No fresh table is worse than
 * another, which keeps their rows still.
 * @param {StreamTable} a
 * @param {StreamTable} b
 */
export function worstFirst(a, b) {
  /** @param {StreamTable} table */
  const overdue = ({ state, staleness = 0, wanted = 0 }) =>
    state === "fresh" ? 0 : staleness - wanted;
  // The tables are not all measured at the same instant, and equals should not swap places.
  const difference = Math.round(overdue(b) - overdue(a));
  return STATES.indexOf(a.state) - STATES.indexOf(b.state) || difference;
}

/**
 * The stream tables upstream that would keep a late one late even if it had applied all it can.
 * Those that only pass on the delay of another are left out.
 * @param {StreamTable} table
 * @param {Map<string, StreamTable>} tables by name
 */
export function holdersOf({ name, state, wanted = 0 }, tables) {
  if (state !== "late") return [];
  /** @param {string} reader */
  const behind = (reader) =>
    (tables.get(reader)?.sources ?? []).filter(
      (source) => (tables.get(source)?.staleness ?? 0) > wanted + GRACE_SECONDS,
    );
  const upstream = [...reachable(behind(name), { get: behind })];
  /** @param {StreamTable} other */
  const isCause = (other) =>
    other.state === "failing" || other.state === "suspended" || behind(other.name).length === 0;
  return upstream
    .flatMap((source) => tables.get(source) ?? [])
    .filter(isCause)
    .sort(worstFirst);
}

/**
 * @param {Sample[]} samples
 * @param {string} label
 */
export function valuesBy(samples, label) {
  return new Map(samples.map(({ labels, value }) => [labels[label], value]));
}

/**
 * @param {Target} target
 * @param {string} metric
 * @param {Record<string, string>} [labels]
 */
function rate(target, metric, labels) {
  return `rate(${target.select(metric, labels)}[${target.window(RATE_SECONDS)}s])`;
}

/** @param {Target} target */
export async function loadStreamTables(target) {
  /** @param {string} query */
  const load = async (query) => valuesBy(await target.instant(query), "stream_table");
  const [infos, dependencies, staleness, wanted, errors, refreshes, full, rows, p95] =
    await Promise.all([
      target.instant(target.select("stream_table_info")),
      target.instant(target.select("dependency_info")),
      load(target.select("staleness_seconds")),
      load(target.select("schedule_seconds")),
      load(target.select("consecutive_errors")),
      load(`sum by (stream_table) (${rate(target, "refreshes_total")})`),
      load(rate(target, "refreshes_total", { action: "FULL" })),
      load(`sum by (stream_table) (${rate(target, "rows_changed_total")})`),
      load(`histogram_quantile(0.95, ${rate(target, "refresh_duration_seconds_bucket")})`),
    ]);
  const reads = Map.groupBy(dependencies, ({ labels }) => labels.stream_table);
  return infos.map(({ labels }) => {
    const name = labels.stream_table;
    const table = {
      name,
      status: labels.status,
      mode: labels.refresh_mode,
      schedule: labels.schedule ?? "",
      sources: (reads.get(name) ?? []).map(({ labels }) => labels.source),
      staleness: staleness.get(name),
      wanted: wanted.get(name),
      errors: errors.get(name),
      refreshes: refreshes.get(name),
      fullShare: (full.get(name) ?? 0) / (refreshes.get(name) ?? 0),
      rows: rows.get(name),
      p95: p95.get(name),
    };
    return { ...table, state: stateOf(table) };
  });
}

/** @param {Target} target */
export async function loadScheduler(target) {
  const queries = [
    target.select("scheduler_queue_depth"),
    rate(target, "scheduler_dispatched_total"),
    rate(target, "scheduler_coalesced_total"),
  ];
  const [queued, dispatched, coalesced] = await Promise.all(
    queries.map(async (query) => (await target.instant(query)).at(0)?.value),
  );
  return { queued, dispatched, coalesced };
}

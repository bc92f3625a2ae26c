// Gathers what is known of every stream table, and judges its freshness.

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

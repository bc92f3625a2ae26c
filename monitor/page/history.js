// The charts of one stream table. However long a step, no incident may fall between two points.

import { range } from "./api.js";
import { Chart } from "./chart.js";
import { find, setText } from "./dom.js";
import { count, seconds } from "./format.js";

/** @import { Target } from "./api.js" */

const CHART_HEIGHT = 120;
const stalenessChart = new Chart(find("#staleness"), seconds, CHART_HEIGHT);
const throughputChart = new Chart(find("#throughput"), count, CHART_HEIGHT);
const latencyChart = new Chart(find("#latency"), seconds, CHART_HEIGHT);

/**
 * Loads the charts' data, and returns a function that shows it.
 * @param {Target} target
 * @param {string} stream_table
 * @param {number} span in seconds
 */
export async function loadHistory(target, stream_table, span) {
  const timeline = target.timeline(span);
  const { times, step } = timeline;
  // Windows overlap, since scrapes are not exactly evenly spaced. A rate also needs the one before.
  const peakWindow = step + target.interval;
  const rateWindow = target.window(step + 2 * target.interval);
  /** @param {string} metric */
  const select = (metric) => target.select(metric, { stream_table });
  /** @param {string} metric */
  const rate = (metric) => `rate(${select(metric)}[${rateWindow}s])`;
  /** @param {string} query */
  const line = async (query) =>
    (await range(query, timeline)).at(0)?.values ?? times.map(() => null);
  /** @param {string} histogram */
  const mean = async (histogram) => {
    const [sums, counts] = await Promise.all([
      line(rate(`${histogram}_sum`)),
      line(rate(`${histogram}_count`)),
    ]);
    return counts.map((count, at) => (count && sums[at] !== null ? sums[at] / count : null));
  };
  const [staleness, wanted, changes, execution, wait, slowest] = await Promise.all([
    line(`max_over_time(${select("staleness_seconds")}[${peakWindow}s])`),
    range(select("schedule_seconds"), timeline),
    range(rate("rows_changed_total"), timeline),
    mean("refresh_duration_seconds"),
    mean("queue_wait_seconds"),
    line(`histogram_quantile(1, ${rate("refresh_duration_seconds_bucket")})`),
  ]);
  const known = staleness.filter((value) => value !== null);
  return () => {
    setText(find("#staleness-peak"), known.length ? `peak ${seconds(Math.max(...known))}` : "");
    stalenessChart.update(times, [
      { label: "staleness", values: staleness },
      ...wanted.map(({ values }) => ({ label: "schedule", values, dashed: true })),
    ]);
    throughputChart.update(
      times,
      changes.map(({ labels, values }) => ({ label: labels.change, values })),
    );
    latencyChart.update(times, [
      { label: "mean", values: execution },
      { label: "mean queue wait", values: wait },
      { label: "slowest, up to", values: slowest, dashed: true },
    ]);
  };
}

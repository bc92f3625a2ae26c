// One stream table: its operator tree, its charts and its sources.

import { range } from "./api.js";
import { Chart } from "./chart.js";
import { element, find, setText } from "./dom.js";
import { bytes, count, seconds } from "./format.js";
import { valuesBy } from "./model.js";

/**
 * @import { Labels, Target } from "./api.js"
 * @import { Format } from "./format.js"
 * @import { StreamTable } from "./model.js"
 * @typedef {{format: Format, values: Map<string, number>}} Measure
 */

const CHART_HEIGHT = 120;
const stalenessChart = new Chart(find("#staleness"), seconds, CHART_HEIGHT);
const throughputChart = new Chart(find("#throughput"), count, CHART_HEIGHT);
const latencyChart = new Chart(find("#latency"), seconds, CHART_HEIGHT);

/**
 * A figure over a bar that compares it with the largest in its column.
 * @param {Measure} measure
 * @param {string} key
 */
function barCell({ format, values }, key) {
  const cell = element("td", "number bar", format(values.get(key)));
  const share = (values.get(key) ?? 0) / Math.max(...values.values()) || 0;
  cell.style.setProperty("--share", `${share * 100}%`);
  return cell;
}

/**
 * Rows for the operators under `parent`, depth first.
 * @param {Labels[]} operators
 * @param {Measure[]} measures
 * @param {string} [parent]
 * @returns {HTMLElement[]}
 */
function operatorRows(operators, measures, parent, indent = "") {
  const children = operators
    .filter((labels) => labels.parent === parent)
    .sort((a, b) => Number(a.operator) - Number(b.operator));
  return children.flatMap(({ operator, operator_type, strategy = "" }, index) => {
    const [branch, trunk] = index === children.length - 1 ? ["└ ", "  "] : ["├ ", "│ "];
    const isRoot = parent === undefined;
    const name = element(
      "td",
      "name",
      element("span", "branch", isRoot ? "" : indent + branch),
      `${operator_type} `,
      element("span", "muted", strategy),
    );
    name.title = `${operator_type} ${strategy}`;
    return [
      element("tr", "", name, ...measures.map((measure) => barCell(measure, operator))),
      ...operatorRows(operators, measures, operator, isRoot ? "" : indent + trunk),
    ];
  });
}

/**
 * @param {Target} target
 * @param {string} stream_table
 */
async function loadOperators(target, stream_table) {
  /** @param {string} metric */
  const load = (metric) => target.instant(target.select(`operator_${metric}`, { stream_table }));
  const formats = { rows: count, time_seconds: seconds, peak_bytes: bytes };
  const [infos, ...measures] = await Promise.all([
    load("info"),
    ...Object.entries(formats).map(async ([metric, format]) => ({
      format,
      values: valuesBy(await load(metric), "operator"),
    })),
  ]);
  return operatorRows(
    infos.map(({ labels }) => labels),
    measures,
  );
}

/**
 * @param {Target} target
 * @param {string[]} sources
 */
async function loadSources(target, sources) {
  const [pending, size] = await Promise.all(
    ["source_pending_changes", "source_log_bytes"].map(async (metric) =>
      valuesBy(await target.instant(target.select(metric)), "source"),
    ),
  );
  return sources.map((source) =>
    element(
      "tr",
      "",
      element("td", "name", source),
      element("td", "number", count(pending.get(source))),
      element("td", "number", bytes(size.get(source))),
    ),
  );
}

/**
 * @param {Target} target
 * @param {string} stream_table
 * @param {number} span in seconds
 */
async function loadLines(target, stream_table, span) {
  const timeline = target.timeline(span);
  const window = target.window(timeline.step + target.interval);
  /** @param {string} metric */
  const gauge = (metric) => range(target.select(metric, { stream_table }), timeline);
  /** @param {string} metric */
  const rate = (metric) =>
    range(`rate(${target.select(metric, { stream_table })}[${window}s])`, timeline);
  /** @param {string} histogram */
  const mean = async (histogram) => {
    const [[sums], [counts]] = await Promise.all([
      rate(`${histogram}_sum`),
      rate(`${histogram}_count`),
    ]);
    return timeline.times.map((_, index) => {
      const [sum, count] = [sums?.values[index], counts?.values[index]];
      return sum != null && count ? sum / count : null;
    });
  };
  const [staleness, wanted, changes, execution, wait] = await Promise.all([
    gauge("staleness_seconds"),
    gauge("schedule_seconds"),
    rate("rows_changed_total"),
    mean("refresh_duration_seconds"),
    mean("queue_wait_seconds"),
  ]);
  return {
    times: timeline.times,
    staleness: [
      ...staleness.map(({ values }) => ({ label: "staleness", values })),
      ...wanted.map(({ values }) => ({ label: "schedule", values, dashed: true })),
    ],
    throughput: changes.map(({ labels, values }) => ({ label: labels.change, values })),
    latency: [
      { label: "execution", values: execution },
      { label: "queue wait", values: wait },
    ],
  };
}

/**
 * Loads the panel's data, and returns a function that shows it.
 * @param {Target} target
 * @param {StreamTable} table
 * @param {number} span of the charts, in seconds
 */
export async function loadDetail(target, table, span) {
  const [operators, sources, lines] = await Promise.all([
    loadOperators(target, table.name),
    loadSources(target, table.sources),
    loadLines(target, table.name, span),
  ]);
  const facts = [
    table.mode,
    table.schedule && `schedule ${table.schedule}`,
    table.status === "SUSPENDED" && "suspended",
    table.errors && `errors in a row: ${table.errors} (see last_error in pgtrickle.pgt_status())`,
  ];
  return () => {
    find("#detail").hidden = false;
    find("#detail").dataset.state = table.state;
    setText(find("#detail-name"), table.name);
    setText(find("#detail-state"), table.state);
    setText(find("#detail-facts"), facts.filter(Boolean).join(" · "));
    find("#operators tbody").replaceChildren(...operators);
    find("#sources tbody").replaceChildren(...sources);
    stalenessChart.update(lines.times, lines.staleness);
    throughputChart.update(lines.times, lines.throughput);
    latencyChart.update(lines.times, lines.latency);
  };
}

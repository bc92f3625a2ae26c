// A stream table's operator tree, with what each operator did in the last refresh.

import { element } from "./dom.js";
import { bytes, count, seconds, shortName } from "./format.js";
import { valuesBy } from "./model.js";

/**
 * @import { Labels, Target } from "./api.js"
 * @import { Format } from "./format.js"
 * @typedef {{format: Format, values: Map<string, number>}} Measure
 */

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
  return children.flatMap(({ operator, operator_type, strategy = "", source }, index) => {
    const [branch, trunk] = index === children.length - 1 ? ["└ ", "  "] : ["├ ", "│ "];
    const title = source ? `${operator_type} ${shortName(source)}` : operator_type;
    const isRoot = parent === undefined;
    const name = element(
      "td",
      "name",
      element("span", "branch", isRoot ? "" : indent + branch),
      `${title} `,
      element("span", "muted", strategy),
    );
    name.title = `${title} ${strategy}`;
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
export async function loadOperators(target, stream_table) {
  /** @param {string} metric */
  const load = (metric) => target.instant(target.select(`operator_${metric}`, { stream_table }));
  const formats = { rows: count, time_seconds: seconds, peak_bytes: bytes };
  const [infos, scans, ...measures] = await Promise.all([
    load("info"),
    load("source_info"),
    ...Object.entries(formats).map(async ([metric, format]) => ({
      format,
      values: valuesBy(await load(metric), "operator"),
    })),
  ]);
  const sources = new Map(scans.map(({ labels }) => [labels.operator, labels.source]));
  return operatorRows(
    infos.map(({ labels }) => ({ ...labels, source: sources.get(labels.operator) ?? "" })),
    measures,
  );
}

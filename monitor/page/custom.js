// The box for the user's own query.

import { range, selectorOf } from "./api.js";
import { Chart } from "./chart.js";
import { find, setText } from "./dom.js";
import { count } from "./format.js";

/** @import { Target } from "./api.js" */

const MAX_LINES = 10;
const chart = new Chart(find("#query-chart"), count, 200);

/**
 * Runs a query, and returns a function that shows its result or its error.
 * @param {Target} target
 * @param {string} query
 * @param {number} span of the chart, in seconds
 */
export async function loadCustom(target, query, span) {
  const timeline = target.timeline(span);
  const outcome = await range(query, timeline).catch((/** @type {Error} */ error) => error);
  const failed = outcome instanceof Error;
  const lines = (failed ? [] : outcome).map(({ labels, values }) => ({
    label: selectorOf(labels) || "value",
    values,
    peak: Math.max(...values.map((value) => value ?? -Infinity)),
  }));
  const highest = new Set(lines.toSorted((a, b) => b.peak - a.peak).slice(0, MAX_LINES));
  const shown = lines.filter((line) => highest.has(line));
  const cut =
    shown.length < lines.length ? `; the ${MAX_LINES} with the highest peaks are shown` : "";
  return () => {
    const note = find("#query-note");
    setText(note, failed ? outcome.message : `${lines.length} series${cut}`);
    note.classList.toggle("error", failed);
    chart.container.hidden = shown.length === 0;
    chart.update(timeline.times, shown);
  };
}

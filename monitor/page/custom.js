// The box for the user's own query, which offers the names of the metrics.

import { range, selectorOf } from "./api.js";
import { Chart } from "./chart.js";
import { element, find, setChildren, setText } from "./dom.js";
import { count } from "./format.js";
import { namesIn, nearest } from "./names.js";

/**
 * @import { Target } from "./api.js"
 * @import { Word } from "./names.js"
 */

const MAX_LINES = 10;
/** Shorter words are part of too many names to be worth completing. */
const SHORTEST_PREFIX = 3;

const box = find("#query", HTMLInputElement);
const form = find("#custom form", HTMLFormElement);
const catalogue = find("#metrics", HTMLDetailsElement);
const chart = new Chart(find("#query-chart"), count, 200);

/** The query that was last run. */
let query = "";
/** @type {string[]} */
let names = [];
/** Listing the names reads every series, so it waits until the user turns to the box. */
let needsNames = false;
/** The query whose mistake was last pointed out. */
let corrected = "";

/** @param {() => void} reload */
export function watchCustom(reload) {
  form.onsubmit = (event) => {
    event.preventDefault();
    box.value ||= box.placeholder;
    query = box.value;
    corrected = "";
    needsNames = true;
    offer("", []);
    reload();
  };
  box.onfocus = catalogue.ontoggle = () => {
    if (names.length) return;
    needsNames = true;
    reload();
  };
  box.oninput = complete;
}

/**
 * A button that puts a name in the box, in place of a word or else of the selection.
 * @param {string} name
 * @param {Word} [word]
 */
function nameButton(name, word) {
  const button = element("button", "", name);
  button.onclick = () => {
    const { start, end } = word ?? { start: box.selectionStart, end: box.selectionEnd };
    const wasRun = word && box.value === query;
    box.setRangeText(name, start ?? 0, end ?? 0, "end");
    box.focus();
    offer("", []);
    if (wasRun) form.requestSubmit();
  };
  return button;
}

/**
 * @param {string} lead
 * @param {HTMLElement[]} buttons
 */
function offer(lead, buttons) {
  find("#suggestions").replaceChildren(...(buttons.length ? [lead, ...buttons] : []));
}

/** Offers the names that hold the word being typed. */
function complete() {
  const word = namesIn(box.value).find(({ end }) => end === box.selectionStart);
  const typed = word?.text.toLowerCase() ?? "";
  const isWorthIt = typed.length >= SHORTEST_PREFIX && !names.includes(typed);
  const matches = names.filter((name) => isWorthIt && name.includes(typed));
  offer(
    "",
    matches.map((name) => nameButton(name, word)),
  );
}

/** @param {Target} target */
async function loadNames(target) {
  const selector = selectorOf(target.labels).slice(1, -1);
  const found = await target.instant(`sum by (__name__) ({__name__=~"pgtrickle_.+",${selector}})`);
  const loaded = found.map(({ labels }) => labels.__name__).sort();
  return () => {
    // While the database is down, only the monitor's own metrics are there.
    needsNames = !target.isUp;
    const all = [...new Set([...names, ...loaded])].sort();
    if (all.length === names.length) return;
    names = all;
    setChildren(
      find("#metrics div"),
      names.map((name) => nameButton(name)),
    );
    if (box.value !== query) complete();
  };
}

/**
 * Says what may be wrong with a query that gave nothing, and offers names to mend it with.
 * @param {Error} [error]
 */
function explain(error) {
  const unknown = namesIn(query).find(({ text }) => !names.includes(text));
  const meant = unknown ? nearest(unknown.text, names) : [];
  // Only once, so as not to undo what the user does next.
  if (corrected !== query && box.value === query) {
    corrected = query;
    offer(
      "Did you mean",
      meant.map((name) => nameButton(name, unknown)),
    );
    if (error || (unknown && meant.length === 0)) catalogue.open = true;
  }
  if (error?.message.includes("parse error")) {
    return `${error.message}. A query looks like this: ${box.placeholder}`;
  }
  if (error) return error.message;
  if (unknown) return `0 series: ${unknown.text} is not among the monitor's metrics.`;
  return "0 series: nothing matches in this range. Check the labels, and that a window holds two scrapes.";
}

/**
 * Runs the query, and returns a function that shows its result or its error.
 * @param {Target} target
 * @param {number} span of the chart, in seconds
 */
async function loadResult(target, span) {
  const timeline = target.timeline(span);
  const outcome = await range(query, timeline).catch((/** @type {Error} */ error) => error);
  const error = outcome instanceof Error ? outcome : undefined;
  const lines = (outcome instanceof Error ? [] : outcome).map(({ labels, values }) => ({
    label: selectorOf(labels) || "value",
    values,
    peak: Math.max(...values.map((value) => value ?? -Infinity)),
  }));
  const highest = new Set(lines.toSorted((a, b) => b.peak - a.peak).slice(0, MAX_LINES));
  const shown = lines.filter((line) => highest.has(line));
  const remarks = [
    `${lines.length} series`,
    shown.length < lines.length && `the ${MAX_LINES} with the highest peaks are shown`,
    timeline.step > target.interval &&
      !query.includes("[") &&
      `sampled every ${timeline.step} s, so use max_over_time(…[${timeline.step}s]) to see each peak`,
  ];
  return () => {
    const note = find("#query-note");
    setText(note, lines.length ? remarks.filter(Boolean).join("; ") : explain(error));
    note.classList.toggle("error", Boolean(error));
    chart.container.hidden = shown.length === 0;
    chart.update(timeline.times, shown);
  };
}

/**
 * Loads what the box needs, and returns a function that shows it.
 * @param {Target} target
 * @param {number} span of the chart, in seconds
 */
export async function loadCustom(target, span) {
  const [showNames, showResult] = await Promise.all([
    needsNames ? loadNames(target) : undefined,
    query ? loadResult(target, span) : undefined,
  ]);
  return () => {
    showNames?.();
    showResult?.();
  };
}

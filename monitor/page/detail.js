// The panel of one stream table or source.
//
// Its words come from what the page already knows, and so follow the link at once. Its figures take
// a request, and are hidden while they are those of another table.

import { adviceFor } from "./advice.js";
import { element, find, setContents, setText } from "./dom.js";
import { bytes, compareNames, count } from "./format.js";
import { loadHistory } from "./history.js";
import { linkTo } from "./link.js";
import { valuesBy } from "./model.js";
import { loadOperators } from "./operators.js";

/**
 * @import { Diagnosis, Target } from "./api.js"
 * @import { StreamTable } from "./model.js"
 * @typedef {Map<string, StreamTable>} Tables by name
 */

const panel = find("#detail");
/** Whose figures the panel holds. */
let measured = "";

/**
 * @param {string} name
 * @param {Tables} tables
 */
function readersOf(name, tables) {
  const readers = [...tables.values()].filter(({ sources }) => sources.includes(name));
  return readers.sort((a, b) => compareNames(a.name, b.name));
}

/**
 * Whether it is a stream table, or is read by one.
 * @param {string} name
 * @param {Tables} tables
 */
export function isKnown(name, tables) {
  return tables.has(name) || readersOf(name, tables).length > 0;
}

/**
 * @param {string} name
 * @param {...HTMLElement} cells
 */
const row = (name, ...cells) => element("tr", "", element("td", "name", linkTo(name)), ...cells);
/** @param {string} text */
const figure = (text) => element("td", "number", text);

/**
 * Loads what a table reads and what reads it, and returns a function that shows both.
 * @param {Target} target
 * @param {string} name
 * @param {Tables} tables
 */
async function loadNeighbours(target, name, tables) {
  /** @type {(label: string, metric: string, labels?: Record<string, string>) => Promise<Map<string, number>>} */
  const load = async (label, metric, labels) =>
    valuesBy(await target.instant(target.select(metric, labels)), label);
  const [own, theirs, furthest, sizes] = await Promise.all([
    load("source", "pending_changes", { stream_table: name }),
    load("stream_table", "pending_changes", { source: name }),
    load("source", "source_pending_changes"),
    load("source", "source_log_bytes"),
  ]);
  // Version 0.1.0 of the extension counts only for the reader that is furthest behind.
  const [title, pending] = own.size
    ? ["Pending changes", own]
    : ["Pending, slowest reader", furthest];
  const sources = tables.get(name)?.sources ?? [];
  const readers = readersOf(name, tables);
  /** @param {StreamTable} reader */
  const readerRow = ({ name, state }) => {
    const cell = element("td", "state", state);
    cell.dataset.state = state;
    return row(name, cell, figure(count(theirs.get(name))));
  };
  return () => {
    setText(find("#pending-title"), title);
    setContents(
      find("#sources tbody"),
      sources.map((source) =>
        row(source, figure(count(pending.get(source))), figure(bytes(sizes.get(source)))),
      ),
    );
    setContents(find("#readers tbody"), readers.map(readerRow));
    find("#readers").hidden = readers.length === 0;
    const log = sizes.has(name) ? `change log of ${bytes(sizes.get(name))}` : "";
    setText(find("#readers-note"), readers.length ? log : "no stream table");
  };
}

/**
 * Loads the panel's figures, and returns a function that shows them.
 * @param {Target} target
 * @param {string} name
 * @param {Tables} tables
 * @param {number} span of the charts, in seconds
 */
export async function loadFigures(target, name, tables, span) {
  const isStreamTable = tables.has(name);
  const [showNeighbours, operators, showHistory] = await Promise.all([
    loadNeighbours(target, name, tables),
    isStreamTable ? loadOperators(target, name) : [],
    isStreamTable ? loadHistory(target, name, span) : undefined,
  ]);
  return () => {
    measured = name;
    panel.hidden = find("#figures").hidden = false;
    find("#refreshes").hidden = !isStreamTable;
    showNeighbours();
    setContents(find("#operators tbody"), operators);
    showHistory?.();
  };
}

/**
 * @param {string} name
 * @param {string} state
 * @param {string} facts
 * @param {HTMLElement[]} advice
 */
function showWords(name, state, facts, advice) {
  panel.hidden = false;
  panel.dataset.state = state;
  setText(find("#detail-name"), name);
  setText(find("#detail-state"), state);
  setText(find("#detail-facts"), facts);
  setContents(find("#advice"), advice);
}

/**
 * @param {string} name
 * @param {Tables} tables
 * @param {Diagnosis | undefined} diagnosis
 */
export function showDetail(name, tables, diagnosis) {
  const table = tables.get(name);
  const facts = [
    table?.mode,
    table?.schedule && `schedule ${table.schedule}`,
    table?.status === "SUSPENDED" && "suspended",
    table?.errors && `failures in a row: ${table.errors}`,
  ];
  const advice = table ? adviceFor(table, tables, diagnosis) : [];
  showWords(name, table?.state ?? "source", facts.filter(Boolean).join(" · "), advice);
  find("#figures").classList.toggle("awaited", measured !== name);
}

/**
 * Says why the link leads nowhere, in place of a table.
 * @param {string} name
 * @param {string} reason
 */
export function showMissing(name, reason) {
  showWords(name, "not found", "", [element("p", "", reason)]);
  find("#figures").hidden = true;
  measured = "";
}

export function hideDetail() {
  panel.hidden = true;
  measured = "";
}

/** Scrolls to the panel where it lies below the list, not beside it. */
export function revealDetail() {
  if (panel.contains(document.activeElement)) find("#detail-name").focus();
  if (getComputedStyle(find("main")).display === "grid") return;
  panel.style.scrollMarginTop = `${find("#problem").offsetHeight + 8}px`;
  panel.scrollIntoView();
}

// Holds the page's state, reloads it every few seconds, and hands it to the panels.

import { causeOf } from "./advice.js";
import { loadDiagnosis, Target } from "./api.js";
import { loadCustom, watchCustom } from "./custom.js";
import {
  hideDetail,
  isKnown,
  loadFigures,
  revealDetail,
  showDetail,
  showMissing,
} from "./detail.js";
import { element, find, setText } from "./dom.js";
import { clock, compareNames, count, seconds } from "./format.js";
import { Graph } from "./graph.js";
import { loadServer, showHealth } from "./health.js";
import { reachable, reversed } from "./layout.js";
import { currentLink, setLink } from "./link.js";
import { loadScheduler, loadStreamTables, RATE_SECONDS, STATES, worstFirst } from "./model.js";
import { Table } from "./table.js";
import { showTargets, targetChoice, targetOf } from "./targets.js";

/**
 * @import { Diagnosis } from "./api.js"
 * @import { Server } from "./health.js"
 * @import { Link } from "./link.js"
 * @import { State, StreamTable } from "./model.js"
 * @typedef {{target: Target, tables: Map<string, StreamTable>, server: Server}} Known
 */

const RELOAD_MS = 2000;

const search = find("#search", HTMLInputElement);
const lineageOnly = find("#lineage", HTMLInputElement);
const rangeChoice = find("#range", HTMLSelectElement);
const graph = new Graph(find("#graph"), choose);
const list = new Table(choose, show);

/** @type {Known | undefined} What was last loaded. */
let known;
/** @type {Diagnosis | string} The monitor's last diagnosis, or why there is none. */
let diagnosis = "";
let isDiagnosing = false;
/** @type {State | undefined} */
let stateFilter;
/** Whether the panel is yet to be brought into view for the link. */
let owesReveal = currentLink().name !== undefined;
/** Counts reloads, so that one overtaken by a later one shows nothing. */
let generation = 0;
let timer = 0;

const stateButtons = STATES.map((state) => {
  const button = element("button", "state");
  button.dataset.state = state;
  button.hidden = true;
  button.onclick = () => {
    stateFilter = stateFilter === state ? undefined : state;
    show();
  };
  find("#states").append(button);
  return { state, button };
});

/**
 * @param {Target} target
 * @param {string} [name]
 * @returns {Link}
 */
function linkOf(target, name) {
  return { monitor: target.name, database: target.database, name };
}

/**
 * @param {Link} link
 * @param {Target} target
 */
function isElsewhere({ database }, target) {
  return Boolean(database && target.database && database !== target.database);
}

/** @param {string} name of a stream table or a source */
function choose(name) {
  if (known) setLink(linkOf(known.target, name), "pushState");
  followLink();
}

function followLink() {
  const { monitor, name } = currentLink();
  if (monitor !== undefined && monitor !== known?.target.name) known = undefined;
  owesReveal = name !== undefined;
  show();
  reload();
}

/**
 * With Prometheus, the metrics may be of another database than the one that this monitor reads.
 * @param {Known} known
 */
function diagnosisOf({ target, server }) {
  if (typeof diagnosis === "string") return diagnosis;
  const isOurs = diagnosis.database === target.database && diagnosis.started === server.started;
  return isOurs || target.name === "" ? diagnosis : "checked only by this database's own monitor";
}

/** Shows what is known, as the link and the filters ask. */
function show() {
  const tables = known?.tables ?? new Map();
  const verdict = known ? diagnosisOf(known) : "";
  const usable = typeof verdict === "string" ? undefined : verdict;
  find("#empty").hidden = !known || tables.size > 0;
  find("#overview").hidden = tables.size === 0;
  find("#health").hidden = find("#scheduler").hidden = !known;
  setText(find("#database"), known?.target.database ?? "");
  if (known) showHealth(verdict, known.server);
  showOverview(tables, showPanel(usable), usable);
  if (owesReveal && known) {
    owesReveal = false;
    revealDetail();
  }
}

/**
 * Shows the table that the link names, and never another. Returns its name if it is there.
 * @param {Diagnosis | undefined} diagnosis
 */
function showPanel(diagnosis) {
  const link = currentLink();
  const { name } = link;
  if (!known || name === undefined) {
    hideDetail();
  } else if (isElsewhere(link, known.target)) {
    const { database } = known.target;
    showMissing(name, `This link is for the database ${link.database}, but this is ${database}.`);
  } else if (!isKnown(name, known.tables)) {
    const reason = "It was dropped or renamed, or the monitor's role may not see it.";
    showMissing(name, `There is no such stream table or source. ${reason}`);
  } else {
    showDetail(name, known.tables, diagnosis);
    return name;
  }
}

/**
 * @param {Map<string, StreamTable>} tables
 * @param {string | undefined} selected
 * @param {Diagnosis | undefined} diagnosis
 */
function showOverview(tables, selected, diagnosis) {
  const all = [...tables.values()];
  const inputs = new Map(all.map(({ name, sources }) => [name, sources]));
  const lineage =
    lineageOnly.checked && selected !== undefined
      ? [reachable([selected], inputs), reachable([selected], reversed(inputs))]
      : undefined;
  const wanted = search.value.trim().toLowerCase();
  const shown = all.filter(
    ({ name, sources, state }) =>
      (stateFilter ?? state) === state &&
      (lineage?.some((side) => side.has(name)) ?? true) &&
      [name, ...sources].some((text) => text.toLowerCase().includes(wanted)),
  );
  for (const { state, button } of stateButtons) {
    const members = all.filter((table) => table.state === state).length;
    setText(button, `${members} ${state}`);
    button.hidden = members === 0 && state !== stateFilter;
    button.ariaPressed = String(state === stateFilter);
  }
  const isFiltered = shown.length < all.length;
  setText(find("#shown"), isFiltered ? `${shown.length} of ${all.length} stream tables match` : "");
  graph.update(all, shown, selected);
  list.update(
    shown.map((table) => ({ ...table, cause: causeOf(table, tables, diagnosis) })),
    selected,
  );
}

/**
 * Raises or clears the banner. What was last known stays under it, greyed out.
 * @param {string} title
 */
function showProblem(title, detail = "") {
  const age = title && known ? ` The figures are from ${clock(known.target.time)}.` : "";
  find("#problem").hidden = !title;
  setText(find("#problem strong"), title);
  setText(find("#problem span"), detail + age);
  document.body.classList.toggle("disconnected", Boolean(title));
}

/**
 * Loads all that is shown of one database, and returns a function that shows it.
 * @param {Target} target
 * @param {Link} link
 * @param {number} span of the charts, in seconds
 */
async function loadDatabase(target, link, span) {
  const [loaded, scheduler, server] = await Promise.all([
    loadStreamTables(target),
    loadScheduler(target),
    loadServer(target, span),
  ]);
  const tables = new Map(loaded.map((table) => [table.name, table]));
  const worst = loaded.toSorted((a, b) => worstFirst(a, b) || compareNames(a.name, b.name)).at(0);
  const name = link.name ?? worst?.name;
  const isHere = !isElsewhere(link, target);
  const showFigures =
    isHere && name !== undefined && isKnown(name, tables)
      ? await loadFigures(target, name, tables, span)
      : undefined;
  return () => {
    known = { target, tables, server };
    setLink(isHere ? linkOf(target, name) : { ...link, name }, "replaceState");
    const { queued, dispatched, coalesced } = scheduler;
    setText(
      find("#scheduler"),
      `Scheduler: ${count(queued)} queued · ${count(dispatched)} dispatched/s · ${count(coalesced)} coalesced/s`,
    );
    setText(find("#window"), `rates over the last ${seconds(target.window(RATE_SECONDS))}`);
    showFigures?.();
  };
}

/**
 * Loads everything, and returns a function that shows it all at once.
 * @param {Link} link
 * @returns {Promise<() => void>}
 */
async function load(link) {
  const targets = await Target.all();
  const target = targetOf(targets, link);
  if (!target) {
    const hint = `Nothing has been scraped lately${link.monitor ? ` from ${link.monitor}` : ""}. With --prometheus, Prometheus must scrape the monitor's /metrics.`;
    return () => {
      showTargets(targets, link.monitor);
      showProblem("No metrics", hint);
    };
  }
  if (target.isUp) diagnose();
  // While the database is down, its last figures can still be browsed.
  const [lastUp, reasons] = target.isUp
    ? [target, []]
    : await Promise.all([target.whenLastUp(), target.instant(target.select("scrape_error_info"))]);
  await target.measureInterval();
  if (lastUp) lastUp.interval = target.interval;
  const span = Number(rangeChoice.value);
  const [showDatabase, showCustom] = await Promise.all([
    lastUp && loadDatabase(lastUp, link, span),
    loadCustom(target, span),
  ]);
  return () => {
    if (known?.target.name !== target.name) known = undefined;
    showTargets(targets, target.name);
    showDatabase?.();
    showCustom();
    const reason = `${reasons.at(0)?.labels.message ?? "No reason is known"}.`;
    showProblem(target.isUp ? "" : "Cannot read the database", reason);
  };
}

/** Asks the database itself, which may be slow, so nothing else waits for it. */
async function diagnose() {
  if (isDiagnosing) return;
  isDiagnosing = true;
  diagnosis = await loadDiagnosis().catch(
    (/** @type {Error} */ error) => `not checked: ${error.message}`,
  );
  isDiagnosing = false;
  show();
}

async function reload() {
  clearTimeout(timer);
  const [mine, address] = [++generation, location.hash];
  const apply = await load(currentLink()).catch(
    (/** @type {Error} */ error) => () =>
      showProblem("Disconnected", `${error.message}. Retrying.`),
  );
  if (mine !== generation) return;
  if (!document.hidden) timer = setTimeout(reload, RELOAD_MS);
  // The address changes a moment before its event comes.
  if (address !== location.hash) return;
  apply();
  show();
}

search.oninput = lineageOnly.onchange = window.onresize = show;
rangeChoice.onchange = document.onvisibilitychange = reload;
window.onhashchange = followLink;
targetChoice.onchange = () => {
  setLink({ monitor: targetChoice.value }, "pushState");
  followLink();
};
watchCustom(reload);
reload();

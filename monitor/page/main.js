// Holds the page's state, reloads it every few seconds, and hands it to the panels.

import { Target } from "./api.js";
import { loadCustom } from "./custom.js";
import { loadDetail } from "./detail.js";
import { element, find, setText } from "./dom.js";
import { count, seconds } from "./format.js";
import { Graph } from "./graph.js";
import { loadScheduler, loadStreamTables, RATE_SECONDS, STATES } from "./model.js";
import { Table } from "./table.js";

/** @import { State, StreamTable } from "./model.js" */

const RELOAD_MS = 2000;

const search = find("#search", HTMLInputElement);
const rangeChoice = find("#range", HTMLSelectElement);
const targetChoice = find("#target", HTMLSelectElement);
const graph = new Graph(find("#graph"), choose);
const list = new Table(choose, showOverview);

/** @type {StreamTable[]} */
let tables = [];
/** @type {string | undefined} */
let selected = new URLSearchParams(location.hash.slice(1)).get("name") ?? undefined;
/** @type {State | undefined} */
let stateFilter;
let customQuery = "";
/** Counts reloads, so that one overtaken by a later one shows nothing. */
let generation = 0;
let timer = 0;

const stateButtons = STATES.map((state) => {
  const button = element("button", "state");
  button.dataset.state = state;
  button.hidden = true;
  button.onclick = () => {
    stateFilter = stateFilter === state ? undefined : state;
    showOverview();
  };
  find("#states").append(button);
  return { state, button };
});

/**
 * Selects a stream table. For a plain source, searches for its readers instead.
 * @param {string} name
 */
function choose(name) {
  if (tables.some((table) => table.name === name)) {
    selected = name;
    history.replaceState(null, "", `#${new URLSearchParams({ name })}`);
    reload();
  } else {
    search.value = search.value === name ? "" : name;
  }
  showOverview();
}

function showOverview() {
  const wanted = search.value.trim().toLowerCase();
  const shown = tables.filter(
    ({ name, sources, state }) =>
      (stateFilter ?? state) === state &&
      [name, ...sources].some((text) => text.toLowerCase().includes(wanted)),
  );
  for (const { state, button } of stateButtons) {
    const members = tables.filter((table) => table.state === state).length;
    setText(button, `${members} ${state}`);
    button.hidden = members === 0 && state !== stateFilter;
    button.ariaPressed = String(state === stateFilter);
  }
  const isFiltered = shown.length < tables.length;
  setText(
    find("#shown"),
    isFiltered ? `${shown.length} of ${tables.length} stream tables match` : "",
  );
  graph.update(tables, shown, selected);
  list.update(shown, selected);
}

/**
 * Raises or clears the banner. What was last known stays under it, greyed out.
 * @param {string} title
 */
function showProblem(title, detail = "") {
  find("#problem").hidden = !title;
  setText(find("#problem strong"), title);
  setText(find("#problem span"), detail);
  document.body.classList.toggle("disconnected", Boolean(title));
}

/**
 * A choice holds even while its target is missing, lest another database be taken for it.
 * @param {Target[]} targets
 */
function chooseTarget(targets) {
  const offered = [...targetChoice.options].map(({ value }) => value);
  const chosen = offered.length ? [targetChoice.value] : [];
  const names = [...new Set([...chosen, ...targets.map(({ name }) => name)])].sort();
  if (JSON.stringify(names) !== JSON.stringify(offered)) {
    targetChoice.replaceChildren(
      ...names.map((name) => new Option(name, name, false, chosen.includes(name))),
    );
  }
  targetChoice.hidden = names.length < 2;
  return targets.find(({ name }) => name === targetChoice.value);
}

/**
 * Loads everything, and returns a function that shows it all at once.
 * @returns {Promise<() => void>}
 */
async function load() {
  const target = chooseTarget(await Target.all());
  if (!target) {
    const hint =
      "Nothing has been scraped lately. With --prometheus, Prometheus must scrape this monitor's /metrics.";
    return () => showProblem("No metrics", hint);
  }
  if (!target.isUp) {
    const [reason] = await target.instant(target.select("scrape_error_info"));
    return () => showProblem("Cannot read the database", reason?.labels.message);
  }
  await target.measureInterval();
  const span = Number(rangeChoice.value);
  const [loaded, scheduler, showCustom] = await Promise.all([
    loadStreamTables(target),
    loadScheduler(target),
    customQuery ? loadCustom(target, customQuery, span) : undefined,
  ]);
  const table = loaded.find(({ name }) => name === selected) ?? list.sorted(loaded).at(0);
  const showDetail = table && (await loadDetail(target, table, span));
  return () => {
    tables = loaded;
    selected = table?.name;
    showProblem("");
    find("#empty").hidden = Boolean(table);
    find("#overview").hidden = find("#detail").hidden = !table;
    const { queued, dispatched, coalesced } = scheduler;
    setText(
      find("#scheduler"),
      `Scheduler: ${count(queued)} queued · ${count(dispatched)} dispatched/s · ${count(coalesced)} coalesced/s`,
    );
    setText(find("#window"), `rates over the last ${seconds(target.window(RATE_SECONDS))}`);
    showDetail?.();
    showCustom?.();
    showOverview();
  };
}

async function reload() {
  clearTimeout(timer);
  const mine = ++generation;
  const show = await load().catch(
    (/** @type {Error} */ error) => () =>
      showProblem("Disconnected", `${error.message}. Retrying.`),
  );
  if (mine !== generation) return;
  if (!document.hidden) timer = setTimeout(reload, RELOAD_MS);
  show();
}

search.oninput = window.onresize = showOverview;
rangeChoice.onchange = targetChoice.onchange = document.onvisibilitychange = reload;
find("#custom form").onsubmit = (event) => {
  event.preventDefault();
  const box = find("#query", HTMLInputElement);
  box.value ||= box.placeholder;
  customQuery = box.value;
  reload();
};
reload();

// The sortable list of stream tables.

import { element, find, setChildren, setText } from "./dom.js";
import { compareNames, count, percent, seconds } from "./format.js";
import { worstFirst } from "./model.js";

/**
 * @import { Format } from "./format.js"
 * @import { StreamTable } from "./model.js"
 * @typedef {StreamTable & {cause: string}} Row
 * @typedef {object} Column
 * @property {string} title
 * @property {string} className
 * @property {(table: Row) => string} text
 * @property {(a: Row, b: Row) => number} compare
 */

/**
 * @param {string} title
 * @param {"name" | "cause" | "mode" | "schedule"} field
 * @returns {Column}
 */
function textColumn(title, field) {
  return {
    title,
    className: field,
    text: (table) => table[field],
    compare: (a, b) => compareNames(a[field], b[field]),
  };
}

/**
 * @param {string} title
 * @param {"staleness" | "refreshes" | "fullShare" | "rows" | "p95"} field
 * @param {Format} format
 * @returns {Column}
 */
function numberColumn(title, field, format) {
  /** @param {StreamTable} table */
  const rank = ({ [field]: value = Number.NaN }) => (Number.isNaN(value) ? -1 : value);
  return {
    title,
    className: "number",
    text: (table) => format(table[field]),
    compare: (a, b) => rank(a) - rank(b),
  };
}

const schedule = textColumn("Schedule", "schedule");

/** @type {Column[]} */
const COLUMNS = [
  {
    title: "State",
    className: "state",
    text: ({ state }) => state,
    compare: worstFirst,
  },
  textColumn("Name", "name"),
  textColumn("Cause", "cause"),
  textColumn("Mode", "mode"),
  {
    ...schedule,
    compare: (a, b) => (a.wanted ?? Infinity) - (b.wanted ?? Infinity) || schedule.compare(a, b),
  },
  numberColumn("Staleness", "staleness", seconds),
  numberColumn("Refreshes/s", "refreshes", count),
  numberColumn("Full", "fullShare", percent),
  numberColumn("Rows/s", "rows", count),
  numberColumn("p95 time", "p95", seconds),
];

export class Table {
  #column = COLUMNS[0];
  #direction = 1;
  /** @type {Map<string, HTMLTableRowElement>} */
  #rows = new Map();
  /** @type {HTMLElement[]} */
  #headings;

  /**
   * @param {(name: string) => void} onClick
   * @param {() => void} onSort
   */
  constructor(onClick, onSort) {
    this.onClick = onClick;
    this.#headings = COLUMNS.map((column) => {
      const button = element("button", "", column.title);
      button.onclick = () => {
        const first = column.className === "number" ? -1 : 1;
        this.#direction = column === this.#column ? -this.#direction : first;
        this.#column = column;
        onSort();
      };
      return element("th", column.className, button);
    });
    find("#tables thead tr").append(...this.#headings);
  }

  /** @param {Row[]} tables */
  #sorted(tables) {
    return tables.toSorted(
      (a, b) => this.#direction * this.#column.compare(a, b) || compareNames(a.name, b.name),
    );
  }

  /**
   * @param {Row[]} tables
   * @param {string | undefined} selected
   */
  update(tables, selected) {
    const order = this.#direction > 0 ? "ascending" : "descending";
    this.#headings.forEach((heading, index) => {
      heading.ariaSort = COLUMNS[index] === this.#column ? order : null;
    });
    const rows = this.#sorted(tables).map((table) => {
      const row = this.#rows.get(table.name) ?? this.#row(table.name);
      row.dataset.state = table.state;
      row.ariaCurrent = String(table.name === selected);
      COLUMNS.forEach((column, index) => {
        setText(row.cells[index], column.text(table));
        if (column.className === "cause") row.cells[index].title = table.cause;
      });
      return /** @type {const} */ ([table.name, row]);
    });
    const body = find("#tables tbody");
    const focused = [...body.children].indexOf(document.activeElement ?? body);
    this.#rows = new Map(rows);
    const ordered = [...this.#rows.values()];
    setChildren(body, ordered);
    // The focus of a row that is gone passes to the one in its place.
    if (focused >= 0 && !body.contains(document.activeElement)) {
      (ordered[focused] ?? ordered.at(-1))?.focus({ preventScroll: true });
    }
  }

  /** @param {string} name */
  #row(name) {
    const row = element("tr", "", ...COLUMNS.map(({ className }) => element("td", className)));
    row.title = name;
    row.tabIndex = 0;
    row.onclick = () => this.onClick(name);
    row.onkeydown = ({ key }) => {
      if (key === "Enter") this.onClick(name);
    };
    return row;
  }
}

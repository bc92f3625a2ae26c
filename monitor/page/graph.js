// Draws sources and stream tables, coloured by freshness, and traces one node's lineage.

import { element } from "./dom.js";
import { shortName } from "./format.js";
import { COLUMN_GAP, layOut, PART_GAP, reachable, reversed, sheetWidth } from "./layout.js";

/**
 * @import { Links, Part, Position } from "./layout.js"
 * @import { StreamTable } from "./model.js"
 */

const SVG = "http://www.w3.org/2000/svg";
const ROOMY = { width: 190, height: 30, rowGap: 14, layerGap: 64 };
const COMPACT = { width: 124, height: 22, rowGap: 4, layerGap: 28 };
/** A graph of more nodes than this is compact. */
const CROWD = 24;
/** Leaves room for the outline of the selected node. */
const MARGIN = 2;

export class Graph {
  /** @type {Links} */
  #inputs = new Map();
  /** @type {Map<string, HTMLElement>} */
  #nodes = new Map();
  /** @type {{from: string, to: string, path: SVGElement}[]} */
  #edges = [];
  /** @type {string | undefined} */
  #selected;
  /** @type {string | undefined} */
  #hovered;
  /** What was last laid out; an update that keeps it only recolours. */
  #shape = "";
  #sizes = ROOMY;

  /**
   * @param {HTMLElement} container
   * @param {(name: string) => void} onClick
   */
  constructor(container, onClick) {
    this.container = container;
    this.onClick = onClick;
  }

  /**
   * Shows the stream tables in `shown`, and all that they read.
   * @param {StreamTable[]} tables
   * @param {StreamTable[]} shown
   * @param {string | undefined} selected
   */
  update(tables, shown, selected) {
    const sources = new Map(tables.map(({ name, sources }) => [name, sources]));
    const names = [
      ...reachable(
        shown.map(({ name }) => name),
        sources,
      ),
    ].sort();
    this.#inputs = new Map(names.map((name) => [name, sources.get(name) ?? []]));
    const room = this.container.clientWidth - 2 * MARGIN;
    const shape = JSON.stringify([room, ...this.#inputs]);
    if (shape !== this.#shape) {
      this.#shape = shape;
      this.#draw(room);
    }
    const states = new Map(tables.map(({ name, state }) => [name, state]));
    for (const [name, node] of this.#nodes) {
      node.dataset.state = states.get(name) ?? "source";
      node.title = `${name}: ${node.dataset.state}`;
      node.ariaCurrent = String(name === selected);
    }
    if (selected !== undefined && selected !== this.#selected) this.#reveal(selected);
    this.#selected = selected;
    this.#trace();
  }

  /**
   * Scrolls the graph, but not the page, to a node that is out of sight.
   * @param {string} name
   */
  #reveal(name) {
    const node = this.#nodes.get(name)?.getBoundingClientRect();
    const { top, bottom, left, right } = this.container.getBoundingClientRect();
    if (node && (node.top < top || node.bottom > bottom)) {
      this.container.scrollTop += node.top - (top + bottom) / 2;
    }
    if (node && (node.left < left || node.right > right)) {
      this.container.scrollLeft += (node.left + node.right - left - right) / 2;
    }
  }

  /** @param {number} room */
  #draw(room) {
    const focused = [...this.#nodes].find(([, node]) => node === document.activeElement);
    this.#nodes.clear();
    this.#edges = [];
    this.#hovered = undefined;
    this.#sizes = this.#inputs.size > CROWD ? COMPACT : ROOMY;
    const parts = layOut(this.#inputs, this.#sizes, room);
    const sheet = element("div", "sheet", ...parts.map((part) => this.#part(part)));
    sheet.style.width = `${sheetWidth(parts, room)}px`;
    sheet.style.margin = `${MARGIN}px`;
    sheet.style.gap = `${PART_GAP}px`;
    this.container.replaceChildren(sheet);
    if (focused) this.#nodes.get(focused[0])?.focus({ preventScroll: true });
  }

  /** @param {Part} part */
  #part({ positions, width, height, wraps }) {
    const svg = document.createElementNS(SVG, "svg");
    const box = element("div", wraps ? "part crowded" : "part", svg);
    Object.assign(box.style, { width: `${width}px`, height: `${height}px` });
    for (const [to, end] of positions) {
      box.append(this.#node(to, end));
      for (const from of this.#inputs.get(to) ?? []) {
        const path = this.#edge(positions.get(from) ?? end, end);
        this.#edges.push({ from, to, path });
        svg.append(path);
      }
    }
    return box;
  }

  /**
   * @param {string} name
   * @param {Position} position
   */
  #node(name, { x, y }) {
    const node = element("button", "node", shortName(name));
    Object.assign(node.style, {
      left: `${x}px`,
      top: `${y}px`,
      width: `${this.#sizes.width}px`,
      height: `${this.#sizes.height}px`,
    });
    node.onclick = () => this.onClick(name);
    node.onpointerenter = node.onpointerleave = ({ type }) => {
      this.#hovered = type === "pointerenter" ? name : undefined;
      this.#trace();
    };
    this.#nodes.set(name, node);
    return node;
  }

  /**
   * Within a wrapped layer, an edge runs between the rows rather than under other nodes.
   * @param {Position} from
   * @param {Position} to
   */
  #edge(from, to) {
    const { width, height, rowGap } = this.#sizes;
    const start = { x: from.x + width, y: from.y + height / 2 };
    const end = { x: to.x, y: to.y + height / 2 };
    const [leave, enter] = [start.x < from.layerRight, end.x > to.layerLeft];
    const y1 = leave ? from.y - rowGap / 2 : start.y;
    const y2 = enter ? to.y - rowGap / 2 : end.y;
    const bend = (from.layerRight + to.layerLeft) / 2;
    const steps = [
      `M${start.x} ${start.y}`,
      leave ? `h${COLUMN_GAP / 2}V${y1}H${from.layerRight}` : "",
      `C${bend} ${y1} ${bend} ${y2} ${to.layerLeft} ${y2}`,
      enter ? `H${end.x - COLUMN_GAP / 2}V${end.y}H${end.x}` : "",
    ];
    const path = document.createElementNS(SVG, "path");
    path.setAttribute("d", steps.join(""));
    return path;
  }

  /** Marks what the node under the pointer, or else the selected one, reads and feeds. */
  #trace() {
    const focus = this.#hovered ?? this.#selected;
    const start = focus === undefined ? [] : [focus];
    const upstream = reachable(start, this.#inputs);
    const downstream = reachable(start, reversed(this.#inputs));
    for (const { from, to, path } of this.#edges) {
      path.classList.toggle("traced", upstream.has(to) || downstream.has(from));
    }
    for (const [name, node] of this.#nodes) {
      const related = upstream.has(name) || downstream.has(name);
      node.classList.toggle("faded", this.#hovered !== undefined && !related);
    }
  }
}

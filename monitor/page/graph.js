// Draws sources and stream tables, coloured by freshness, and traces one node's lineage.

import { element } from "./dom.js";
import { layOut, NODE_HEIGHT, reachable, reversed } from "./layout.js";

/**
 * @import { Links, Part, Position } from "./layout.js"
 * @import { StreamTable } from "./model.js"
 */

const SVG = "http://www.w3.org/2000/svg";
/** Nodes are narrower in a graph of more than this many. */
const CROWD = 30;
/** Leaves room for the outline of the selected node. */
const PART_MARGIN = 2;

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
  #nodeWidth = 0;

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
    const room = this.container.clientWidth - 2 * PART_MARGIN;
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
    this.#selected = selected;
    this.#trace();
  }

  /** @param {number} room */
  #draw(room) {
    this.#nodes.clear();
    this.#edges = [];
    this.#hovered = undefined;
    this.#nodeWidth = this.#inputs.size > CROWD ? 124 : 190;
    const parts = layOut(this.#inputs, this.#nodeWidth, room);
    this.container.replaceChildren(...parts.map((part) => this.#part(part)));
  }

  /** @param {Part} part */
  #part({ positions, width, height, wraps }) {
    const svg = document.createElementNS(SVG, "svg");
    const box = element("div", wraps ? "part crowded" : "part", svg);
    Object.assign(box.style, {
      width: `${width}px`,
      height: `${height}px`,
      margin: `${PART_MARGIN}px`,
    });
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
    const node = element("button", "node", name.replace(/^public\./, ""));
    Object.assign(node.style, {
      left: `${x}px`,
      top: `${y}px`,
      width: `${this.#nodeWidth}px`,
      height: `${NODE_HEIGHT}px`,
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
   * @param {Position} from
   * @param {Position} to
   */
  #edge(from, to) {
    const x = from.x + this.#nodeWidth;
    const [y1, y2] = [from.y + NODE_HEIGHT / 2, to.y + NODE_HEIGHT / 2];
    const bend = (x + to.x) / 2;
    const path = document.createElementNS(SVG, "path");
    path.setAttribute("d", `M${x} ${y1}C${bend} ${y1} ${bend} ${y2} ${to.x} ${y2}`);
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

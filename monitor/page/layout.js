// Lays a dependency graph out from left to right.
//
// Each connected part is laid out alone, in layers by distance from the sources. A crowded layer
// wraps into several columns: a general layered layout would make one column of 200 nodes. Where
// the room is too narrow for that, the graph grows wider than the room rather than very tall.

import { compareNames } from "./format.js";

/**
 * @typedef {Map<string, string[]>} Links each node's neighbours in one direction
 * @typedef {{x: number, y: number, layerLeft: number, layerRight: number}} Position
 * @typedef {{width: number, height: number, rowGap: number, layerGap: number}} Sizes of nodes
 * @typedef {{positions: Map<string, Position>, width: number, height: number, wraps: boolean}} Part
 */

export const COLUMN_GAP = 8;
export const PART_GAP = 22;
/** A layer of at most this many nodes is never wrapped. */
const PLAIN_ROWS = 12;
/** Up to this many rows are worth it to fit the room. */
const SCREEN_ROWS = 24;
/** How many times as tall as it is wide the whole graph may be. */
const TALLEST_SHAPE = 2.5;

/** @param {Links} links */
export function reversed(links) {
  /** @type {Links} */
  const result = new Map();
  for (const [from, neighbours] of links) {
    for (const to of neighbours) result.set(to, [...(result.get(to) ?? []), from]);
  }
  return result;
}

/**
 * The nodes in `start`, and all that the links lead to from them.
 * @param {string[]} start
 * @param {...Pick<Links, "get">} directions
 */
export function reachable(start, ...directions) {
  const found = new Set(start);
  for (const node of found) {
    for (const links of directions) {
      for (const next of links.get(node) ?? []) found.add(next);
    }
  }
  return found;
}

/**
 * Sorts nodes into layers, each node near the middle of those it reads.
 * @param {string[]} nodes
 * @param {Links} inputs
 */
function layersOf(nodes, inputs) {
  /** @type {Map<string, number>} from 0 at the top of its layer to 1 at the bottom */
  const heights = new Map();
  /** @param {string} node */
  const middle = (node) =>
    (inputs.get(node) ?? []).reduce(
      (sum, input, _, all) => sum + (heights.get(input) ?? 0) / all.length,
      0,
    );
  const layers = [];
  for (let rest = nodes; rest.length; rest = rest.filter((node) => !heights.has(node))) {
    const ready = rest.filter((node) =>
      (inputs.get(node) ?? []).every((input) => heights.has(input)),
    );
    // Only a cycle leaves no node ready.
    const layer = (ready.length ? ready : rest).toSorted(
      (a, b) => middle(a) - middle(b) || compareNames(a, b),
    );
    for (const [index, node] of layer.entries()) {
      heights.set(node, (index + 0.5) / layer.length);
    }
    layers.push(layer);
  }
  return layers;
}

/**
 * @param {string[][]} layers
 * @param {Sizes} sizes
 * @param {number} room the width to fit, if it can be done
 * @returns {Part}
 */
function place(layers, { width, height, rowGap, layerGap }, room) {
  const tallest = Math.max(...layers.map((layer) => layer.length));
  /** @type {(layer: string[], rows: number) => number} */
  const columnsOf = (layer, rows) => Math.ceil(layer.length / rows);
  /** @type {(layer: string[], rows: number) => number} */
  const advance = (layer, rows) =>
    columnsOf(layer, rows) * (width + COLUMN_GAP) - COLUMN_GAP + layerGap;
  /** @param {number} rows */
  const widthOf = (rows) => layers.reduce((sum, layer) => sum + advance(layer, rows), -layerGap);

  const pitch = height + rowGap;
  // With more rows than this, the most crowded layer would be taller than it is wide.
  const square = Math.ceil(Math.sqrt((tallest * (width + COLUMN_GAP)) / pitch));
  const most = widthOf(SCREEN_ROWS) <= room ? SCREEN_ROWS : square;
  let rows = Math.min(PLAIN_ROWS, tallest);
  while (rows < Math.min(tallest, most) && widthOf(rows) > room) rows++;

  const positions = new Map();
  let layerLeft = 0;
  for (const layer of layers) {
    const columns = columnsOf(layer, rows);
    const layerRight = layerLeft + advance(layer, rows) - layerGap;
    const spacing = rows / Math.ceil(layer.length / columns);
    for (const [index, node] of layer.entries()) {
      const row = (Math.floor(index / columns) + 0.5) * spacing - 0.5;
      const x = layerLeft + (index % columns) * (width + COLUMN_GAP);
      positions.set(node, { x, y: Math.round(row * pitch), layerLeft, layerRight });
    }
    layerLeft = layerRight + layerGap;
  }
  return { positions, width: widthOf(rows), height: rows * pitch - rowGap, wraps: rows < tallest };
}

/**
 * The size of the parts when they are set side by side, in lines of this width.
 * @param {Part[]} parts
 * @param {number} lineWidth
 */
function sheetSize(parts, lineWidth) {
  let [left, top, right, bottom] = [0, 0, 0, 0];
  for (const { width, height } of parts) {
    if (left > 0 && left + width > lineWidth) [left, top] = [0, bottom + PART_GAP];
    right = Math.max(right, left + width);
    left += width + PART_GAP;
    bottom = Math.max(bottom, top + height);
  }
  return { width: right, height: bottom };
}

/**
 * The width to set parts side by side in: the room, unless that makes a tall column of them.
 * @param {Part[]} parts
 * @param {number} room
 */
export function sheetWidth(parts, room) {
  let width = room;
  while (sheetSize(parts, width).height > TALLEST_SHAPE * width) width += PART_GAP;
  return Math.max(room, sheetSize(parts, width).width);
}

/**
 * The connected parts of the graph, largest first.
 * @param {Links} inputs has every node as a key
 * @param {Sizes} sizes
 * @param {number} room
 */
export function layOut(inputs, sizes, room) {
  const readers = reversed(inputs);
  const unplaced = new Set([...inputs.keys()].sort(compareNames));
  const parts = [];
  for (const node of unplaced) {
    const nodes = [...reachable([node], inputs, readers)];
    for (const member of nodes) unplaced.delete(member);
    parts.push(place(layersOf(nodes, inputs), sizes, room));
  }
  return parts.sort((a, b) => b.positions.size - a.positions.size);
}

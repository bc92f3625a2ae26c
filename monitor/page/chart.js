// A line chart over time, drawn by uPlot.

/**
 * @import { Format } from "./format.js"
 * @typedef {{label: string, values: (number | null)[], dashed?: boolean}} Line
 */

const COLOURS = [
  "#2f74d0",
  "#e08a1e",
  "#b04fb8",
  "#1fa187",
  "#d64550",
  "#7a8699",
  "#8c6d31",
  "#17b0cf",
  "#86a81e",
  "#e377a8",
];
/** These suit both the light and the dark theme. */
const AXIS = {
  stroke: "#7a8494",
  font: "11px system-ui, sans-serif",
  grid: { stroke: "#8892a228", width: 1 },
  ticks: { show: false },
};

/**
 * The points next to a gap. They get a dot, since a lone one has no line and a short line is a speck.
 * @param {uPlot} plot
 * @param {number} line
 */
function looseEnds(plot, line) {
  const values = [...plot.data[line]];
  return [...values.keys()].filter(
    (at) => values[at] !== null && (values[at - 1] === null || values[at + 1] === null),
  );
}

export class Chart {
  /** @type {uPlot | undefined} */
  #plot;
  #labels = "";

  /**
   * @param {HTMLElement} container
   * @param {Format} format
   * @param {number} height
   */
  constructor(container, format, height) {
    this.container = container;
    this.format = format;
    this.height = height;
    new ResizeObserver(() => this.#plot?.setSize(this.#size())).observe(container);
  }

  /**
   * @param {number[]} times
   * @param {Line[]} lines
   */
  update(times, lines) {
    /** @type {uPlot.AlignedData} */
    const data = [times, ...lines.map(({ values }) => values)];
    const labels = JSON.stringify(lines.map(({ label }) => label));
    if (this.#plot && labels === this.#labels) {
      this.#plot.setData(data);
    } else {
      this.#plot?.destroy();
      this.#plot = new uPlot(this.#options(lines), data, this.container);
      this.#labels = labels;
    }
    const isBlank = lines.every(({ values }) => values.every((v) => v === null));
    this.container.classList.toggle("blank", isBlank);
  }

  #size() {
    return { width: this.container.clientWidth, height: this.height };
  }

  /**
   * @param {Line[]} lines
   * @returns {uPlot.Options}
   */
  #options(lines) {
    /** @type {uPlot.Series[]} */
    const series = lines.map(({ label, dashed }, index) => ({
      label,
      stroke: dashed ? AXIS.stroke : COLOURS[index % COLOURS.length],
      dash: dashed ? [4, 4] : undefined,
      width: 1.5,
      points: { show: false, filter: looseEnds, size: 5, width: 2.5 },
      // Away from the pointer, the legend shows the newest value.
      value: (plot, value, line, point) =>
        this.format(point === null ? plot.data[line].at(-1) : value),
    }));
    return {
      ...this.#size(),
      padding: [8, 24, 0, 0],
      cursor: { y: false, drag: { x: false, y: false }, sync: { key: "time" } },
      scales: { y: { range: (_, min, max) => [Math.min(min, 0), max > 0 ? max * 1.1 : 1] } },
      axes: [
        { ...AXIS, size: 22, space: 56, values: "{HH}:{mm}:{ss}" },
        { ...AXIS, size: 58, space: 24, values: (_, ticks) => ticks.map(this.format) },
      ],
      series: [{ label: "at", value: "{HH}:{mm}:{ss}" }, ...series],
    };
  }
}

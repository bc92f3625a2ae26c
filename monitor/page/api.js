// Prometheus's query API, the page's only source of data.

/**
 * @typedef {Record<string, string>} Labels
 * @typedef {{labels: Labels, value: number}} Sample
 * @typedef {{labels: Labels, values: (number | null)[]}} Series
 * @typedef {[time: number, value: string]} Point
 * @typedef {{metric: Labels, value: Point, values: Point[]}} Result
 */

const TIMEOUT_MS = 35_000;
const CHART_POINTS = 300;
/** Stands in for the scrape interval until two scrapes have shown it. */
const USUAL_INTERVAL = 15;

/**
 * @param {string} endpoint
 * @param {Record<string, string | number>} parameters
 * @returns {Promise<Result[]>}
 */
async function request(endpoint, parameters) {
  const form = new URLSearchParams(
    Object.entries(parameters).map(([name, value]) => [name, String(value)]),
  );
  const response = await fetch(`api/v1/${endpoint}?${form}`, {
    signal: AbortSignal.timeout(TIMEOUT_MS),
  }).catch(() => {
    throw new Error("pgtrickle-monitor does not answer");
  });
  const reply = await response.json().catch(() => ({}));
  if (reply.status !== "success") {
    throw new Error(reply.error ?? `HTTP status ${response.status}`);
  }
  return reply.data.result;
}

/** @param {Point} point */
function numberOf([, text]) {
  return Number(text.replace("Inf", "Infinity"));
}

/**
 * Writes a selector. JSON's escapes are all PromQL's too.
 * @param {Labels} labels
 */
export function selectorOf({ __name__ = "", ...labels }) {
  const matchers = Object.entries(labels).map(
    ([name, value]) => `${name}=${JSON.stringify(value)}`,
  );
  return matchers.length ? `${__name__}{${matchers.join(",")}}` : __name__;
}

/**
 * One monitor's series at one moment, by the server's clock. A Prometheus may scrape several
 * monitors, and tells them apart by labels of its own.
 */
export class Target {
  /** Seconds between scrapes. */
  interval = USUAL_INTERVAL;

  /** @param {Result} up its `pgtrickle_up` */
  constructor({ metric: { __name__, ...labels }, value }) {
    this.labels = labels;
    this.time = value[0];
    this.isUp = numberOf(value) === 1;
    this.name = Object.values(labels).join(" · ");
  }

  static async all() {
    const found = await request("query", { query: "pgtrickle_up" });
    return found.map((up) => new Target(up));
  }

  async measureInterval() {
    const query = `${this.select("up")}[5m]`;
    const [up] = await request("query", { query, time: this.time });
    const times = up?.values.map(([time]) => time) ?? [];
    const gaps = times.slice(1).map((time, index) => time - times[index]);
    const median = gaps.sort((a, b) => a - b)[gaps.length >> 1];
    this.interval = Math.max(1, Math.round(median ?? USUAL_INTERVAL));
  }

  /**
   * @param {string} metric its name after `pgtrickle_`
   * @param {Labels} [labels]
   */
  select(metric, labels) {
    const __name__ = `pgtrickle_${metric}`;
    return selectorOf({ __name__, ...this.labels, ...labels });
  }

  /**
   * A window for `rate` that holds several scrapes and covers at least `seconds`.
   * @param {number} seconds
   */
  window(seconds) {
    return Math.max(4 * this.interval, seconds);
  }

  /**
   * @param {string} query
   * @returns {Promise<Sample[]>}
   */
  async instant(query) {
    const found = await request("query", { query, time: this.time });
    return found.map(({ metric, value }) => ({ labels: metric, value: numberOf(value) }));
  }

  /**
   * The times of a chart, on multiples of its step so that old points stay put.
   * @param {number} seconds
   */
  timeline(seconds) {
    const step = Math.max(this.interval, Math.ceil(seconds / CHART_POINTS));
    const steps = Math.ceil(seconds / step);
    const start = (Math.floor(this.time / step) - steps) * step;
    const times = Array.from({ length: steps + 1 }, (_, i) => start + i * step);
    return { step, times };
  }
}

/**
 * Series with a value, or null for a gap, at each time.
 * @param {string} query
 * @param {ReturnType<Target["timeline"]>} timeline
 * @returns {Promise<Series[]>}
 */
export async function range(query, { step, times }) {
  const [start, end] = [times[0], times[times.length - 1]];
  const found = await request("query_range", { query, start, end, step });
  return found.map(({ metric, values }) => {
    const finite = values.filter((point) => Number.isFinite(numberOf(point)));
    const byTime = new Map(finite.map((point) => [point[0], numberOf(point)]));
    return { labels: metric, values: times.map((time) => byTime.get(time) ?? null) };
  });
}

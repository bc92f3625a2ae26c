// The page's sources of data: Prometheus's query API, and the monitor's diagnosis.

/**
 * @typedef {Record<string, string>} Labels
 * @typedef {{labels: Labels, value: number}} Sample
 * @typedef {{labels: Labels, values: (number | null)[]}} Series
 * @typedef {[time: number, value: string]} Point
 * @typedef {{metric: Labels, value: Point, values: Point[]}} Result
 * @typedef {{check_name: string, severity: string, detail: string}} Check
 * @typedef {object} Diagnosis
 * @property {string} database
 * @property {string} role
 * @property {number} started
 * @property {Check[]} checks
 * @property {Record<string, string | null> | null} errors
 */

const TIMEOUT_MS = 35_000;
const CHART_POINTS = 300;
/** Stands in for the scrape interval until two scrapes have shown it. */
const USUAL_INTERVAL = 15;

/** @param {string} path */
async function get(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(TIMEOUT_MS) }).catch(() => {
    throw new Error("pgtrickle-monitor does not answer");
  });
  const reply = await response.json().catch(() => ({}));
  if (reply.status !== "success") {
    throw new Error(reply.error ?? `HTTP status ${response.status}`);
  }
  return reply.data;
}

/** @returns {Promise<Diagnosis>} */
export function loadDiagnosis() {
  return get("api/diagnosis");
}

/**
 * @param {string} endpoint
 * @param {Record<string, string | number>} parameters
 * @returns {Promise<Result[]>}
 */
async function request(endpoint, parameters) {
  const form = new URLSearchParams(
    Object.entries(parameters).map(([name, value]) => [name, String(value)]),
  );
  return (await get(`api/v1/${endpoint}?${form}`)).result;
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

  /**
   * @param {Result} up its `pgtrickle_up`
   * @param {Result[]} databases every monitor's `pgtrickle_database_info`
   */
  constructor({ metric: { __name__, ...labels }, value }, databases) {
    this.labels = labels;
    this.time = value[0];
    this.isUp = numberOf(value) === 1;
    this.name = Object.values(labels).join(" · ");
    const info = databases.find(({ metric }) =>
      Object.entries(labels).every(([name, text]) => metric[name] === text),
    );
    // Prometheus renames a label that clashes with one of its own.
    this.database = info?.metric.exported_database ?? info?.metric.database;
  }

  /** @param {number | string} time by default, the present */
  static async all(time = "") {
    const found = await request("query", { query: "pgtrickle_up", time });
    const parameters = { query: "pgtrickle_database_info", time: found.at(0)?.value[0] ?? time };
    const databases = await request("query", parameters);
    return found.map((up) => new Target(up, databases));
  }

  /** The same monitor when it last could read its database, if that was within the hour. */
  async whenLastUp() {
    const [up] = await request("query", { query: `${this.select("up")}[1h]`, time: this.time });
    const last = up?.values.findLast((point) => numberOf(point) === 1);
    return last && (await Target.all(last[0])).find(({ name }) => name === this.name);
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
   * The times of a chart, on multiples of its step so that old points stay put. Where a step
   * is longer than a scrape, the present follows, or what has just happened would be missing.
   * @param {number} seconds
   */
  timeline(seconds) {
    const step = Math.max(this.interval, Math.ceil(seconds / CHART_POINTS));
    const steps = Math.ceil(seconds / step);
    const start = (Math.floor(this.time / step) - steps) * step;
    const times = Array.from({ length: steps + 1 }, (_, i) => start + i * step);
    const present = step > this.interval && this.time > times[steps] ? [this.time] : [];
    return { step, start, end: times[steps], times: [...times, ...present] };
  }
}

/**
 * Series with a value, or null for a gap, at each time.
 * @param {string} query
 * @param {ReturnType<Target["timeline"]>} timeline
 * @returns {Promise<Series[]>}
 */
export async function range(query, { step, start, end, times }) {
  const last = times[times.length - 1];
  const found = await Promise.all([
    request("query_range", { query, start, end, step }),
    last > end ? request("query", { query, time: last }) : [],
  ]);
  const series = Map.groupBy(found.flat(), ({ metric }) => selectorOf(metric));
  return [...series.values()].map((parts) => {
    const points = parts.flatMap(({ value, values }) => values ?? [value]);
    const finite = points.filter((point) => Number.isFinite(numberOf(point)));
    const byTime = new Map(finite.map((point) => [point[0], numberOf(point)]));
    return { labels: parts[0].metric, values: times.map((time) => byTime.get(time) ?? null) };
  });
}

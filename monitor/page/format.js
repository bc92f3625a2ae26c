// Prints quantities briefly. One that is unknown prints as a dash.

/** @typedef {(value: number | null | undefined) => string} Format */

/**
 * @param {[size: number, suffix: string][]} units in ascending order
 * @returns {Format}
 */
function scaled(units) {
  return (value) => {
    if (value == null || Number.isNaN(value)) return "–";
    if (value === 0 || !Number.isFinite(value)) return String(value);
    const [size, suffix] = units.findLast(([size]) => Math.abs(value) >= size) ?? units[0];
    return `${Number((value / size).toPrecision(3))}${suffix}`;
  };
}

export const count = scaled([
  [1, ""],
  [1e3, "k"],
  [1e6, "M"],
  [1e9, "G"],
]);

export const seconds = scaled([
  [1e-6, " µs"],
  [1e-3, " ms"],
  [1, " s"],
  [60, " min"],
  [3600, " h"],
  [86400, " d"],
]);

export const bytes = scaled([
  [1, " B"],
  [2 ** 10, " KiB"],
  [2 ** 20, " MiB"],
  [2 ** 30, " GiB"],
]);

/** @type {Format} */
export const percent = (value) =>
  value == null || Number.isNaN(value) ? "–" : `${Math.round(value * 100)}%`;

/** @param {number} time in seconds since the epoch */
export const clock = (time) => new Date(time * 1000).toLocaleTimeString("en-GB");

/**
 * A table's name where room is short.
 * @param {string} name
 */
export const shortName = (name) => name.replace(/^public\./, "");

/** Orders names as people do: t2 before t10. */
export const compareNames = new Intl.Collator("en", { numeric: true }).compare;

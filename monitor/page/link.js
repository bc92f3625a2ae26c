// The page's address, which says what is on show.

import { element } from "./dom.js";

/**
 * @typedef {object} Link
 * @property {string} [monitor] which of those that a Prometheus scrapes
 * @property {string} [database]
 * @property {string} [name] a stream table or a source
 */

/** @returns {Link} */
export function currentLink() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  const [monitor, database, name] = ["monitor", "database", "name"].map(
    (key) => parameters.get(key) || undefined,
  );
  return { monitor, database, name };
}

/** @param {Link} link */
function addressOf({ monitor = "", database = "", name = "" }) {
  const given = Object.entries({ monitor, database, name }).filter(([, value]) => value);
  return `#${new URLSearchParams(given)}`;
}

/**
 * @param {Link} link
 * @param {"pushState" | "replaceState"} how whether Back is to undo it
 */
export function setLink(link, how) {
  const address = addressOf(link);
  if (address !== (location.hash || "#")) history[how](null, "", address);
}

/**
 * A link to another table of the same database.
 * @param {string} name
 */
export function linkTo(name) {
  const anchor = element("a", "", name);
  anchor.href = addressOf({ ...currentLink(), name });
  anchor.title = name;
  return anchor;
}

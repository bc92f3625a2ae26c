// The choice among the monitors that a Prometheus scrapes.

import { find, setContents } from "./dom.js";

/**
 * @import { Target } from "./api.js"
 * @import { Link } from "./link.js"
 */

export const targetChoice = find("#target", HTMLSelectElement);

/**
 * The target that a link asks for. No other stands in for one that it names, lest another database
 * be taken for it.
 * @param {Target[]} targets
 * @param {Link} link
 */
export function targetOf(targets, { monitor, database }) {
  if (monitor !== undefined) return targets.find(({ name }) => name === monitor);
  return targets.find((target) => database && target.database === database) ?? targets.at(0);
}

/**
 * @param {Target[]} targets
 * @param {string | undefined} chosen is offered even while it is missing
 */
export function showTargets(targets, chosen) {
  const databases = new Map(targets.map(({ name, database }) => [name, database]));
  const names = [...new Set([...databases.keys(), ...(chosen ? [chosen] : [])])].sort();
  /** @param {string} name */
  const labelOf = (name) => [databases.get(name), name].filter(Boolean).join(" · ");
  setContents(
    targetChoice,
    names.map((name) => new Option(labelOf(name) || "this monitor", name)),
  );
  if (targetChoice.value !== chosen) targetChoice.value = chosen ?? "";
  targetChoice.hidden = names.length < 2;
}

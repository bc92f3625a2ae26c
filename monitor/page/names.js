// Finds the names of metrics in a query, and those that were probably meant.

/** Strings, comments, matchers, ranges and lists of labels: where a word is not a metric's name. */
const NOT_NAMES =
  /"(?:\\.|[^"\\])*"?|'(?:\\.|[^'\\])*'?|`[^`]*`?|#.*|\{(?:"(?:\\.|[^"\\])*"|[^}])*\}?|\[[^\]]*\]?|\b(?:by|without|on|ignoring|group_left|group_right)\s*\([^)]*\)?/gi;
/** A word that is not called, as a function is. */
const WORD = /(?<![\w:.])[a-z_][\w:]*(?![\w:]|\s*\()/gi;
const KEYWORD =
  /^(?:and|or|unless|atan2|bool|offset|by|without|group_left|group_right|inf|nan|sum|avg|min|max|count|group)$/i;
const MOST_SUGGESTIONS = 3;

/** @typedef {{text: string, start: number, end: number}} Word */

/**
 * The words of a query, even an unfinished one, that stand where a metric's name would.
 * @param {string} query
 * @returns {Word[]}
 */
export function namesIn(query) {
  const bare = query.replace(NOT_NAMES, (text) =>
    (/^[a-z]/i.test(text) ? "(" : ";").padEnd(text.length),
  );
  return [...bare.matchAll(WORD)]
    .filter(([text]) => !KEYWORD.test(text))
    .map(({ 0: text, index }) => ({ text, start: index, end: index + text.length }));
}

/**
 * How many letters must be added, dropped or changed for `word` to be a part of `name`.
 * @param {string} word
 * @param {string} name
 */
function distance(word, name) {
  let costs = Array.from({ length: name.length + 1 }, () => 0);
  for (const letter of word.toLowerCase()) {
    const next = [costs[0] + 1];
    for (let at = 0; at < name.length; at++) {
      next.push(Math.min(costs[at] + Number(letter !== name[at]), costs[at + 1] + 1, next[at] + 1));
    }
    costs = next;
  }
  return Math.min(...costs);
}

/**
 * The names nearest to a word, if any is near.
 * @param {string} word
 * @param {string[]} names
 */
export function nearest(word, names) {
  const distances = names.map((name) => distance(word, name));
  const limit = Math.min(...distances, word.replace("pgtrickle_", "").length / 3);
  return names.filter((_, at) => distances[at] <= limit).slice(0, MOST_SUGGESTIONS);
}

// Builds and updates elements. Text only ever becomes text nodes, never markup.

/**
 * The page's element that a selector names.
 * @template {Element} [T=HTMLElement]
 * @param {string} selector
 * @param {new () => T} [type]
 * @returns {T}
 */
export function find(selector, type) {
  const found = document.querySelector(selector);
  if (!(found instanceof (type ?? HTMLElement))) {
    throw new Error(`the page has no ${selector}`);
  }
  return /** @type {T} */ (found);
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {...(Node | string)} children
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/**
 * Leaves unchanged text alone, so that the user's selection survives an update.
 * @param {Element} target
 * @param {string} text
 */
export function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

/**
 * Moves only the children that are out of place. One that has the focus would lose it if it were
 * moved, so the others move around it.
 * @param {Element} parent
 * @param {Element[]} children
 */
export function setChildren(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  children.forEach((child, index) => {
    const present = parent.children[index] ?? null;
    if (present === child) return;
    if (child.contains(document.activeElement)) {
      const all = [...parent.children];
      child.after(...all.slice(index, all.indexOf(child)));
    } else {
      parent.insertBefore(child, present);
    }
  });
}

/**
 * Makes an element's contents like `children`, and keeps the nodes that need no change, so that a
 * selection, a click under way and a link's focus survive an update.
 * @param {Element} parent
 * @param {Node[]} children
 */
export function setContents(parent, children) {
  const focused = parent.querySelector("a:focus")?.getAttribute("href");
  for (const extra of [...parent.childNodes].slice(children.length)) extra.remove();
  children.forEach((child, index) => {
    const present = parent.childNodes[index];
    if (!present) parent.append(child);
    else if (!present.cloneNode().isEqualNode(child.cloneNode())) present.replaceWith(child);
    else if (present instanceof Element) setContents(present, [...child.childNodes]);
  });
  if (focused && !parent.contains(document.activeElement)) {
    const links = [...parent.querySelectorAll("a")];
    links.find((link) => link.getAttribute("href") === focused)?.focus({ preventScroll: true });
  }
}

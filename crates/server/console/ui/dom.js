// Building elements. Strings only ever become text nodes.

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {string} className
 * @param {...(Node | string | false | null | undefined)} children Those that are empty are left out.
 */
export function el(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  for (const child of children) if (child) element.append(child);
  return element;
}

/**
 * @template {Element} T
 * @param {string} id
 * @param {new () => T} type
 */
export function find(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof type)) throw new Error(`the page has no #${id}`);
  return element;
}

/** @param {string} id */
export const byId = (id) => find(id, HTMLElement);

/** @param {string} href @param {string} className @param {...(Node | string | false)} children */
export function anchor(href, className, ...children) {
  const element = el('a', className, ...children);
  element.href = href;
  return element;
}

/** Content that is folded away under a label. @param {string} label @param {...Node} children */
export const folded = (label, ...children) => el('details', 'folded', el('summary', '', label), ...children);

/** @type {WeakMap<Element, string>} */
const keys = new WeakMap();

/**
 * Gives `parent` one child for each item. A child whose key is still there stays as it is, with its focus and with what was
 * typed into it.
 * @template T
 * @param {Element} parent @param {T[]} items @param {(item: T) => Element} draw @param {(item: T) => string} keyOf
 */
export function drawList(parent, items, draw, keyOf = (item) => JSON.stringify(item)) {
  const wanted = new Map(items.map((item) => [keyOf(item), item]));
  const kept = new Map([...parent.children].map((child) => [keys.get(child) ?? '', child]));
  for (const [key, child] of kept) if (!wanted.has(key)) child.remove();
  let next = parent.firstElementChild;
  for (const [key, item] of wanted) {
    const child = kept.get(key) ?? draw(item);
    keys.set(child, key);
    if (child === next) next = child.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

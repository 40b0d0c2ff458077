// Building elements. Strings only ever become text nodes.

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {string} className
 * @param {...(Node | string)} children
 */
export function el(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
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

/** @param {string} label @param {string} className @param {() => unknown} act */
export function button(label, className, act) {
  const element = el('button', className, label);
  element.addEventListener('click', act);
  return element;
}

/** @type {Record<string, string>} */
const LABELS = { suspended: 'needs approval', unknown: 'outcome unknown' };

/** @param {string} state @param {HTMLElement} element */
export function chip(state, element = el('span', 'chip')) {
  element.dataset.state = state;
  element.textContent = LABELS[state] ?? state;
  return element;
}

/**
 * Spells out characters that are invisible or reorder text, so that what is approved is what was read.
 * @param {string} text
 */
export function visible(text) {
  return text.replaceAll(/(?![\n\t])[\p{Cc}\p{Cf}]/gu, (one) => `\\u{${one.codePointAt(0)?.toString(16)}}`);
}

/** @param {unknown} value @param {number} [indent] */
export function plain(value, indent) {
  return visible(typeof value === 'string' ? value : JSON.stringify(value, null, indent));
}

/** An object as a list of its fields, and anything else as it is. @param {unknown} value */
export function fields(value) {
  if (!value || typeof value !== 'object' || Array.isArray(value)) return el('pre', '', plain(value, 2));
  const list = el('dl', 'fields');
  for (const [name, field] of Object.entries(value))
    list.append(el('dt', '', plain(name)), el('dd', '', plain(field, 2)));
  return list;
}

/** Text with its fenced code, inline code and bold set apart. No link or image is ever made. @param {string} text */
export function prose(text) {
  const element = el('div', 'prose');
  element.dir = 'auto';
  text.split(/\n?^```[\w+-]*$\n?/m).forEach((block, place) => {
    if (place % 2) return element.append(el('pre', '', block));
    block.split(/(`[^`\n]+`|\*\*[^*\n]+\*\*)/).forEach((piece, index) => {
      if (index % 2 === 0) element.append(piece);
      else element.append(piece[0] === '`' ? el('code', '', piece.slice(1, -1)) : el('strong', '', piece.slice(2, -2)));
    });
  });
  return element;
}

// Values as words.

/**
 * Spells out characters that are invisible or reorder text, so that what is approved is what was read.
 * @param {string} text
 */
export function visible(text) {
  return text.replaceAll(/(?![\n\t])[\p{Cc}\p{Cf}]/gu, (one) => `\\u{${one.codePointAt(0)?.toString(16)}}`);
}

/** A string as it is, and any other value as JSON. @param {unknown} value @param {number} [indent] */
export const plain = (value, indent) =>
  visible(typeof value === 'string' ? value : (JSON.stringify(value, null, indent) ?? ''));

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? '' : 's'}`;

/** @param {string} text */
export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);

const MINUTE = /** @type {const} */ ({ hour: 'numeric', minute: '2-digit' });
const THIS_YEAR = new Intl.DateTimeFormat([], { month: 'short', day: 'numeric', ...MINUTE });
const OTHER_YEAR = new Intl.DateTimeFormat([], { year: 'numeric', month: 'short', day: 'numeric', ...MINUTE });

/** @param {string} at */
export function localTime(at) {
  const date = new Date(at);
  return (date.getFullYear() === new Date().getFullYear() ? THIS_YEAR : OTHER_YEAR).format(date);
}

/** @param {number} ms */
export function duration(ms) {
  if (ms < 1000) return `${ms} ms`;
  if (ms < 100_000) return `${(ms / 1000).toFixed(1)} s`;
  return ms < 6_000_000 ? `${Math.round(ms / 60_000)} min` : `${Math.round(ms / 3_600_000)} h`;
}

/** @param {number} bytes */
export function size(bytes) {
  if (bytes < 1000) return counted(bytes, 'byte');
  return bytes < 1e6 ? `${Math.round(bytes / 1000)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
}

// JSON in which a large integer, such as an account's number, keeps all its digits.

const { rawJSON, isRawJSON } =
  /** @type {{rawJSON?: (text: string) => object, isRawJSON?: (value: unknown) => boolean}} */ (
    /** @type {unknown} */ (JSON)
  );

/** @param {string} _key @param {unknown} value @param {{source: string}} [context] */
function keepDigits(_key, value, context) {
  const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value);
  return isRounded && context && rawJSON ? rawJSON(context.source) : value;
}

/** @param {string} text */
export const parseJson = (text) => JSON.parse(text, /\d{16}/.test(text) ? keepDigits : undefined);

/** @param {unknown} value @returns {value is Record<string, unknown>} */
export function isObject(value) {
  return typeof value === 'object' && value !== null && !Array.isArray(value) && !isRawJSON?.(value);
}

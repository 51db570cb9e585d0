const { isUtf8 } = require("node:buffer");

const MAX_BODY_BYTES = 256 * 1024;

/**
 * Whether a body is worth fetching, going by its headers.
 * @param {Record<string, string>} headers With lower-case names.
 */
function mayBeKept(headers) {
  const isMedia = /^(image|audio|video|font)\//.test(headers["content-type"] ?? "");
  return !isMedia && Number(headers["content-length"] ?? 0) <= MAX_BODY_BYTES;
}

/**
 * A body is kept whole or not at all, since one that is cut short cannot be parsed for secrets.
 * @param {Buffer | string | null | undefined} body
 */
function bodyText(body) {
  if (body === null || body === undefined) return undefined;
  const bytes = typeof body === "string" ? Buffer.from(body) : body;
  return bytes.length <= MAX_BODY_BYTES && isUtf8(bytes) ? bytes.toString() : undefined;
}

/**
 * @param {{ name: string, value: string }[]} headers
 * @returns {Record<string, string>}
 */
function headerMap(headers) {
  /** @type {Map<string, string>} */
  const map = new Map();
  for (const { name, value } of headers) {
    const key = name.toLowerCase();
    const separator = key === "set-cookie" ? "\n" : ", ";
    map.set(key, map.has(key) ? map.get(key) + separator + value : value);
  }
  return Object.fromEntries(map);
}

module.exports = { bodyText, headerMap, mayBeKept };

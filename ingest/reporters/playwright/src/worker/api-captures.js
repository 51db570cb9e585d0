const { within } = require("../deadline");
const { bodyText, headerMap, mayBeKept } = require("./bodies");
const { contextHeaders, responseBody } = require("./internals");

/** @import { Capture } from "../native" */
/** @import { Call } from "./internals" */
/** @typedef {{ name: string, value: string }} Pair */
/** @typedef {{ url: string, status: number, headers: Pair[], fetchUid: string }} Response */

const BODY_WAIT_MS = 2000;
const BODY_OMITTED = "[body omitted: binary or too large]";

/**
 * @param {Call} call
 * @param {Response | undefined} response
 * @returns {Capture}
 */
function requestCapture(call, response) {
  const { params } = call;
  const query = params.encodedParams || new URLSearchParams(entries(params.params ?? [])).toString();
  const url = query ? `${params.url}${params.url.includes("?") ? "&" : "?"}${query}` : params.url;
  return apiCapture("api_request", "request.json", {
    method: methodOf(call),
    // Unless it was redirected, the response knows what a relative URL stood for.
    url: response?.url.endsWith(url) ? response.url : url,
    headers: { ...headerMap(contextHeaders(call)), ...headerMap(params.headers ?? []) },
    body: requestBody(params),
  });
}

/**
 * @param {Call} call
 * @param {Response} response
 * @returns {Promise<Capture>}
 */
async function responseCapture(call, response) {
  const headers = headerMap(response.headers);
  const body = mayBeKept(headers) ? await within(BODY_WAIT_MS, responseBody(call, response)) : undefined;
  return apiCapture("api_response", "response.json", {
    method: methodOf(call),
    url: response.url,
    status: response.status,
    headers,
    body: readable(body),
  });
}

/** @param {Call["params"]} params */
function requestBody({ jsonData, postData, formData, multipartData }) {
  if (jsonData !== undefined) return readable(jsonData);
  // On the way to a remote browser, bytes are already base64.
  if (postData !== undefined) return readable(typeof postData === "string" ? Buffer.from(postData, "base64") : postData);
  /** @type {{ name: string, value?: string, file?: { name: string } }[] | undefined} */
  const fields = formData ?? multipartData;
  return fields && Object.fromEntries(fields.map(({ name, value, file }) => [name, value ?? `[file ${file?.name}]`]));
}

/**
 * JSON is kept as a value, unless parsing would round a long number such as an id.
 * @param {Buffer | string | undefined} body
 * @returns {unknown}
 */
function readable(body) {
  const text = bodyText(body);
  if (text === undefined) return BODY_OMITTED;
  if (/[:,[]\s*-?\d{16}/.test(text) || !/^\s*[[{]/.test(text)) return text;
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

/** @param {Call} call */
function methodOf({ params }) {
  return (params.method ?? "GET").toUpperCase();
}

/** @param {Pair[]} pairs */
function entries(pairs) {
  return pairs.map(({ name, value }) => /** @type {[string, string]} */ ([name, value]));
}

/**
 * @param {Capture["kind"]} kind
 * @param {string} name
 * @param {object} content
 * @returns {Capture}
 */
function apiCapture(kind, name, content) {
  return { kind, name, media_type: "application/json", text: JSON.stringify(content) };
}

module.exports = { requestCapture, responseCapture };

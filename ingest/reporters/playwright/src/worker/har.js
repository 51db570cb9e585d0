const { name, version } = require("../../package.json");
const { within } = require("../deadline");
const { bodyText, mayBeKept } = require("./bodies");

/** @import { Request, Response } from "@playwright/test" */
/** @import { RollingBuffer } from "../rolling-buffer" */
/** @typedef {{ request: Request, response?: Response, startedAt: Date }} Exchange */

const BROWSER_WAIT_MS = 1500;

/**
 * HAR 1.2. A request with no response has status 0, as in a browser's own export.
 * @param {RollingBuffer<Exchange>} exchanges
 */
async function harOf({ items, dropped }) {
  const comment = dropped > 0 ? `${dropped} earlier requests dropped` : undefined;
  return { log: { version: "1.2", creator: { name, version }, comment, entries: await Promise.all(items.map(entry)) } };
}

/** @param {Exchange} exchange */
async function entry({ request, response, startedAt }) {
  const [requestHeaders, responseHeaders, responseBody] = await Promise.all([
    // The full list, with cookies, is known only once the request has been answered.
    response ? allHeaders(request) : pairs(request.headers()),
    response ? allHeaders(response) : [],
    response && keptBody(request, response),
  ]);
  const { responseStart, responseEnd } = request.timing();
  const wait = Math.max(0, responseStart);
  const receive = Math.max(0, responseEnd - wait);
  const postText = bodyText(request.postDataBuffer());
  const unmeasured = { httpVersion: "", cookies: [], headersSize: -1, bodySize: -1 };
  return {
    startedDateTime: startedAt.toISOString(),
    time: wait + receive,
    request: {
      method: request.method(),
      url: request.url(),
      headers: requestHeaders,
      queryString: queryOf(request.url()),
      postData: postText ? { mimeType: request.headers()["content-type"] ?? "", text: postText } : undefined,
      ...unmeasured,
    },
    response: {
      status: response?.status() ?? 0,
      statusText: response?.statusText() ?? "",
      headers: responseHeaders,
      content: {
        size: responseBody?.length ?? -1,
        mimeType: response?.headers()["content-type"] ?? "",
        text: bodyText(responseBody),
      },
      redirectURL: response?.headers().location ?? "",
      _failureText: request.failure()?.errorText,
      ...unmeasured,
    },
    cache: {},
    timings: { send: 0, wait, receive },
  };
}

/** @param {Request | Response} message */
async function allHeaders(message) {
  return (await within(BROWSER_WAIT_MS, message.headersArray())) ?? pairs(message.headers());
}

/**
 * What the application asked for, and any page that reports an error; not scripts, styles or images.
 * @param {Request} request
 * @param {Response} response
 */
async function keptBody(request, response) {
  const type = request.resourceType();
  const tellsMuch = type === "fetch" || type === "xhr" || (type === "document" && response.status() >= 400);
  return tellsMuch && mayBeKept(response.headers()) ? within(BROWSER_WAIT_MS, response.body()) : undefined;
}

/** @param {string} url */
function queryOf(url) {
  return Array.from(URL.parse(url)?.searchParams ?? [], ([name, value]) => ({ name, value }));
}

/** @param {Record<string, string>} headers */
function pairs(headers) {
  return Object.entries(headers).map(([name, value]) => ({ name, value }));
}

module.exports = { harOf };

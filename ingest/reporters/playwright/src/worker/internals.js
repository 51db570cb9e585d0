// Every use of Playwright's private API in a worker. Its public API has no hook around an action,
// and no way to take a screenshot that does not become a step of the test.

const { AsyncResource } = require("node:async_hooks");

/** @import { BrowserContext, Frame, Page, TestInfo } from "@playwright/test" */

/**
 * One call of a test to Playwright, in the words of Playwright's protocol.
 * @typedef {object} Call
 * @property {string} type Such as "Frame".
 * @property {string} method Such as "fill".
 * @property {any} target The object called.
 * @property {Record<string, any>} params
 * @property {string | undefined} stepId
 * @property {number} timeoutMs 0 for none.
 */

/** @type {{ _wrapApiCall: Function }} */
let root;

/** Runs a function outside any of the test's calls, whose state Playwright keeps in async context. */
const outsideTestCalls = bindToThisContext();

/**
 * Runs a function as part of one lasting internal call. A new call would take and parse a stack.
 * @type {typeof outsideTestCalls | undefined}
 */
let insideOwnCall;

function bindToThisContext() {
  return AsyncResource.bind((/** @type {() => any} */ action) => action());
}

/**
 * Wraps the one method through which all calls pass. By then Playwright has begun the step and taken
 * its stack, so steps, locations and error messages are as they would be without us.
 * @param {typeof import("@playwright/test")} playwright
 * @param {(call: Call, proceed: () => Promise<any>) => Promise<any>} around
 */
function interceptCalls(playwright, around) {
  const browserType = /** @type {any} */ (playwright.chromium);
  // The prototype, because a remote browser has a connection of its own.
  const connection = Object.getPrototypeOf(browserType._connection ?? {});
  const send = connection.sendMessageToServer;
  if (typeof send !== "function" || typeof browserType._wrapApiCall !== "function") {
    throw new Error("this version of Playwright is not supported");
  }
  root = browserType;

  /**
   * @param {any} target
   * @param {string} method
   * @param {Record<string, any> | undefined} params
   * @param {any} options
   */
  connection.sendMessageToServer = function (target, method, params, options) {
    const proceed = () => send.call(this, target, method, params, options);
    if (!options || options.internal) return proceed();
    const stepId = options.callId ?? options.stepId;
    const timeoutMs = options.timeout ?? params?.timeout ?? 0;
    return around({ type: target._type, method, target, params: params ?? {}, stepId, timeoutMs }, proceed);
  };
}

/**
 * Makes calls that appear in no report or trace, and that are not intercepted.
 * @template Value
 * @param {() => Promise<Value>} action
 * @returns {Promise<Value>}
 */
async function unseen(action) {
  if (insideOwnCall) return insideOwnCall(action);
  const first = () => {
    insideOwnCall = bindToThisContext();
    return action();
  };
  return outsideTestCalls(() => root._wrapApiCall(first, { internal: true }));
}

/**
 * Where a call acts, as far as its target tells.
 * @param {Call} call
 * @returns {{ frame?: Frame, page?: Page, context?: BrowserContext }}
 */
function placeOf({ type, target }) {
  if (type === "BrowserContext") return { context: target };
  if (type === "Page") return { page: target, context: target.context() };
  /** @type {Frame | undefined} */
  const frame = type === "Frame" ? target : type === "ElementHandle" ? target._frame : undefined;
  return { frame, page: frame?.page(), context: frame?.page()?.context() };
}

/**
 * Calls back when the test's body has ended, before `afterEach` hooks can change the page.
 * @param {TestInfo} info
 * @param {() => Promise<void>} callback
 */
function afterTestBody(info, callback) {
  /** @type {any} */ (info)._onDidFinishTestFunctionCallbacks?.add(callback);
}

/**
 * Keeps the time that evidence takes from counting against the test's timeout.
 * @param {TestInfo} info
 * @param {() => Promise<unknown>} action
 */
async function offTheClock(info, action) {
  const clock = /** @type {{ _setIgnoreTimeouts?: (ignore: boolean) => void }} */ (info);
  clock._setIgnoreTimeouts?.(true);
  try {
    await action();
  } finally {
    clock._setIgnoreTimeouts?.(false);
  }
}

/**
 * The headers that a request context adds to each of its requests.
 * @param {Call} call A call of "APIRequestContext".
 * @returns {{ name: string, value: string }[]}
 */
function contextHeaders({ target }) {
  const headers = createdWith.get(target) ?? target._parent?._options?.extraHTTPHeaders;
  return Array.isArray(headers) ? headers : [];
}

/** @type {WeakMap<object, unknown>} */
const createdWith = new WeakMap();

/**
 * A request context does not keep its options, so they are noted when it is made.
 * @param {Call} call The call "Playwright.newRequest".
 * @param {any} result
 */
function noteRequestContext({ params }, result) {
  createdWith.set(result.request._object, params.extraHTTPHeaders);
}

/**
 * @param {Call} call The call "APIRequestContext.fetch".
 * @param {{ fetchUid: string }} response
 * @returns {Promise<Buffer | undefined>}
 */
async function responseBody({ target }, { fetchUid }) {
  /** @type {{ binary?: Buffer }} */
  const { binary } = await unseen(() => target._channel.fetchResponseBody({ fetchUid }));
  return binary;
}

module.exports = {
  afterTestBody,
  contextHeaders,
  interceptCalls,
  noteRequestContext,
  offTheClock,
  placeOf,
  responseBody,
  unseen,
};

const { RollingBuffer, asLog } = require("../rolling-buffer");
const { harOf } = require("./har");
const { unseen } = require("./internals");

/** @import { BrowserContext, Request, Response } from "@playwright/test" */
/** @import { Capture } from "../native" */
/** @import { Exchange } from "./har" */

const MAX_CONSOLE_CHARS = 8192;

/**
 * A context can outlive a test. Its listeners are added once, and feed whichever test used it last.
 * @type {WeakMap<BrowserContext, Traffic>}
 */
const watchers = new WeakMap();

/** The latest requests and console lines of an attempt. Nothing is asked of the browser unless it fails. */
class Traffic {
  /** @type {RollingBuffer<Exchange>} */
  #exchanges;
  /** @type {RollingBuffer<string>} */
  #console;

  /** @param {number} capacity */
  constructor(capacity) {
    this.#exchanges = new RollingBuffer(capacity);
    this.#console = new RollingBuffer(capacity);
  }

  /** @param {BrowserContext} context */
  watch(context) {
    const listening = watchers.has(context);
    watchers.set(context, this);
    if (listening) return;

    const watcher = () => /** @type {Traffic} */ (watchers.get(context));
    void unseen(async () => {
      // Playwright then fills in the request's end and its failure too, with no listener for those.
      context.on("request", (request) => watcher().#onRequest(request));
      context.on("response", (response) => watcher().#onResponse(response));
      context.on("console", (message) => watcher().#log(message.type(), message.text()));
      context.on("weberror", (event) => watcher().#log("pageerror", event.error()?.stack || String(event.error())));
    }).catch(() => {});
  }

  /** @returns {Promise<Capture[]>} */
  async captures() {
    /** @type {Capture[]} */
    const captures = [];
    const phase = "failure";
    if (this.#exchanges.items.length > 0) {
      const text = JSON.stringify(await unseen(() => harOf(this.#exchanges)));
      captures.push({ kind: "har", phase, name: "network.har", media_type: "application/json", text });
    }
    if (this.#console.items.length > 0) {
      captures.push({ kind: "console", phase, name: "console.log", media_type: "text/plain", text: asLog(this.#console) });
    }
    return captures;
  }

  /** @param {Request} request */
  #onRequest(request) {
    this.#exchanges.push({ request, startedAt: new Date() });
  }

  /** @param {Response} response */
  #onResponse(response) {
    const exchange = this.#exchanges.items.findLast(({ request }) => request === response.request());
    if (exchange) exchange.response = response;
  }

  /**
   * @param {string} level
   * @param {string} text
   */
  #log(level, text) {
    const kept = text.length > MAX_CONSOLE_CHARS ? `${text.slice(0, MAX_CONSOLE_CHARS)}…` : text;
    this.#console.push(`${new Date().toISOString()} [${level}] ${kept}`);
  }
}

exports.Traffic = Traffic;

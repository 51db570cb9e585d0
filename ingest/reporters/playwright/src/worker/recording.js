const { within } = require("../deadline");
const { policiesFor } = require("../settings");
const { tellReporter } = require("../worker-link");
const { requestCapture, responseCapture } = require("./api-captures");
const { Camera, loadedFrames } = require("./camera");
const { afterTestBody, noteRequestContext, offTheClock, placeOf, unseen } = require("./internals");
const { Traffic } = require("./traffic");

/** @import { Frame, Page, TestInfo } from "@playwright/test" */
/** @import { Evidence } from "../messages" */
/** @import { Settings } from "../settings" */
/** @import { Call } from "./internals" */
/** @typedef {() => Promise<any>} Proceed */

const NAVIGATIONS = new Set(["goto", "setContent", "reload", "goBack", "goForward"]);
const TYPING = new Set(["fill", "type", "keyboardType", "keyboardInsertText"]);
const KEY_PRESSES = new Set(["press", "keyboardPress"]);
const UI_ACTIONS = new Set([
  ...NAVIGATIONS,
  ...TYPING,
  ...KEY_PRESSES,
  ...["click", "dblclick", "tap", "hover", "check", "uncheck", "selectOption", "setInputFiles"],
  ...["dragAndDrop", "drop", "dispatchEvent", "mouseClick", "touchscreenTap"],
]);
const INPUT_TYPE_WAIT_MS = 500;
const MAX_FINAL_PAGES = 4;

/** Decides what to capture in one attempt, and when. It never changes a call's result. */
class Recording {
  #info;
  #policies;
  #camera;
  #traffic;
  /** @type {Set<Page>} Pages that the test acted on, the latest last. */
  #pages = new Set();
  #uiSteps = 0;
  #bodyEnded = false;
  #promoted = false;

  /**
   * @param {TestInfo} info
   * @param {Settings} settings
   */
  constructor(info, settings) {
    this.#info = info;
    this.#policies = policiesFor(info.tags, settings);
    this.#camera = new Camera(settings.mask);
    this.#traffic = new Traffic(settings.buffer);
    afterTestBody(info, () => this.#collect(() => this.#onBodyEnd()));
  }

  /**
   * @param {Call} call
   * @param {Proceed} proceed
   */
  around(call, proceed) {
    try {
      const { frame, page, context } = placeOf(call);
      if (context) this.#traffic.watch(context);
      if (call.method === "close") return this.#close(call, proceed);
      if (call.method === "newRequest") return this.#newRequestContext(call, proceed);
      if (call.type === "APIRequestContext" && call.method === "fetch") return this.#apiStep(call, proceed);
      if (page) {
        this.#pages.delete(page);
        this.#pages.add(page);
        if (UI_ACTIONS.has(call.method)) return this.#uiStep(call, proceed, page, frame);
      }
    } catch (error) {
      tellReporter({ fault: String(error) });
    }
    return proceed();
  }

  /**
   * @param {Call} call
   * @param {Proceed} proceed
   * @param {Page} page
   * @param {Frame | undefined} frame
   */
  async #uiStep(call, proceed, page, frame) {
    const { stepId } = call;
    const navigates = NAVIGATIONS.has(call.method);
    const number = this.#uiSteps++;
    const starts = number === 0 && this.#policies.has("scenario");
    const pairs = this.#policies.has("step");
    /** @param {string} phase */
    const shootStep = (phase) => this.#shoot(page, phase, `${String(number).padStart(2, "0")}-${phase}.png`, stepId);
    const shootStart = () => this.#shoot(page, "start", "start.png");
    const value = typedText(call);

    // One message, since each wakes the runner.
    if (!navigates) this.#tell({ stepId, facts: { url: urlOf(page), value } });
    // A page is blank until its first navigation, so the scenario starts once that is done.
    if (starts && !navigates) await this.#collect(shootStart);
    if (pairs) await this.#collect(() => shootStep("before"));
    const started = Date.now();
    try {
      const result = await (value === undefined ? proceed() : this.#typingStep(call, proceed, page, frame));
      if (navigates) this.#tell({ stepId, facts: { url: urlOf(page) } });
      return result;
    } finally {
      // Playwright's own figure would include the screenshots.
      if (pairs || starts) this.#tell({ stepId, facts: { duration_ms: Date.now() - started } });
      if (pairs) await this.#collect(() => shootStep("after"));
      if (starts && navigates) await this.#collect(shootStart);
    }
  }

  /**
   * @param {Call} call
   * @param {Proceed} proceed
   * @param {Page} page
   * @param {Frame | undefined} frame
   */
  async #typingStep(call, proceed, page, frame) {
    const { stepId, params } = call;
    const value = typedText(call) ?? "";
    // Asked alongside the action, not after it: the field may appear late, and vanish once it is filled.
    const asked = unseen(() => inputType(call, page)).catch(() => null);
    try {
      return await proceed();
    } finally {
      await this.#collect(async () => {
        const type = (await within(INPUT_TYPE_WAIT_MS, asked))?.toLowerCase();
        if (type) this.#tell({ stepId, facts: { input_type: type } });
        this.#camera.noteTyping({ frame, selector: params.selector, type, value });
      });
    }
  }

  /**
   * @param {Call} call
   * @param {Proceed} proceed
   */
  async #apiStep(call, proceed) {
    const { stepId } = call;
    /** @type {import("./api-captures").Response | undefined} */
    let response;
    try {
      const result = await proceed();
      response = result?.response;
      return result;
    } finally {
      await this.#collect(async () => {
        this.#tell({ stepId, capture: requestCapture(call, response) });
        if (response) this.#tell({ stepId, facts: { url: response.url }, capture: await responseCapture(call, response) });
      });
    }
  }

  /**
   * @param {Call} call
   * @param {Proceed} proceed
   */
  async #newRequestContext(call, proceed) {
    const result = await proceed();
    await this.#collect(async () => noteRequestContext(call, result));
    return result;
  }

  /**
   * The last chance to see a page: a hook may have failed after the body, or the test closes its own context.
   * @param {Call} call
   * @param {Proceed} proceed
   */
  async #close(call, proceed) {
    const closing = this.#openPages().filter((page) => page === call.target || page.context() === call.target);
    if (this.#failed() && !this.#promoted) {
      await this.#collect(() => this.#promote());
    } else if (!this.#bodyEnded && closing.length > 0 && this.#shootsEnd()) {
      await this.#collect(() => this.#shootEnd(closing));
    }
    return proceed();
  }

  async #onBodyEnd() {
    this.#bodyEnded = true;
    await this.#shootEnd(this.#openPages());
    if (this.#failed()) await this.#promote();
  }

  #shootsEnd() {
    return this.#policies.has("scenario") || this.#policies.has("visual");
  }

  /** @param {Page[]} pages */
  async #shootEnd(pages) {
    if (this.#info.status === "skipped") return;
    if (this.#policies.has("scenario")) await this.#shootEach(pages, "end");
    if (this.#policies.has("visual")) await this.#shootEach(pages, "visual");
  }

  async #promote() {
    if (this.#promoted) return;
    this.#promoted = true;
    await this.#shootEach(this.#openPages(), "failure");
    for (const capture of await this.#traffic.captures()) this.#tell({ capture });
  }

  #failed() {
    const { status, expectedStatus } = this.#info;
    return status !== expectedStatus && status !== "skipped" && status !== "interrupted";
  }

  /** The pages used last, the latest first. */
  #openPages() {
    return [...this.#pages].filter((page) => !page.isClosed()).reverse().slice(0, MAX_FINAL_PAGES);
  }

  /**
   * @param {Page[]} pages
   * @param {string} phase
   */
  async #shootEach(pages, phase) {
    for (const page of pages) await this.#shoot(page, phase, `${phase}.png`);
  }

  /**
   * @param {Page} page
   * @param {string} phase
   * @param {string} name
   * @param {string} [stepId]
   */
  async #shoot(page, phase, name, stepId) {
    const capture = await this.#camera.shoot(page, phase, name);
    if (capture) this.#tell({ stepId, capture });
  }

  /** @param {() => Promise<unknown>} action */
  async #collect(action) {
    try {
      await offTheClock(this.#info, action);
    } catch (error) {
      tellReporter({ fault: String(error) });
    }
  }

  /** @param {Evidence} evidence */
  #tell(evidence) {
    tellReporter({ testId: this.#info.testId, evidence });
  }
}

/** @param {Page} page */
function urlOf(page) {
  return /^(https?|file):/.test(page.url()) ? page.url() : undefined;
}

/**
 * @param {Call} call
 * @returns {string | undefined}
 */
function typedText({ method, params }) {
  if (TYPING.has(method)) return params.value ?? params.text;
  return KEY_PRESSES.has(method) && /^.$/u.test(params.key) ? params.key : undefined;
}

/**
 * @param {Call} call
 * @param {Page} page
 * @returns {Promise<string | null>}
 */
async function inputType({ type, target, params, timeoutMs }, page) {
  if (type === "ElementHandle") return target.getAttribute("type");
  if (type === "Frame") return target.getAttribute(params.selector, "type", { timeout: timeoutMs });
  // The keyboard types wherever the focus is. Counting, unlike `getAttribute`, does not wait for a field.
  const counts = await Promise.all(loadedFrames(page).map((frame) => frame.locator("[type=password i]:focus").count()));
  return counts.some(Boolean) ? "password" : null;
}

exports.Recording = Recording;

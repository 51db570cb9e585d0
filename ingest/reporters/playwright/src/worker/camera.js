const { within } = require("../deadline");
const { unseen } = require("./internals");

/** @import { Frame, Locator, Page } from "@playwright/test" */
/** @import { Capture } from "../native" */

const SCREENSHOT_TIMEOUT_MS = 3000;
// A navigation, or a frame that goes away, spoils a try, and can spoil the next one too.
const TRIES = 4;
// Shorter text is too likely to occur in harmless words.
const MIN_SECRET_LENGTH = 6;

// The short words count only on their own: "pin" is also in "shipping", and "otp" in "footprint".
const LONG_WORDS = ["password", "passwd", "passcode", "passphrase", "secret", "token", "apikey", "api-key", "api_key",
  "api key", "private key", "cardnumber", "card-number", "card_number", "card number", "security code"];
const SHORT_WORDS = ["pass", "pwd", "pin", "otp", "totp", "cvv", "cvc", "ssn", "iban"];
const SENSITIVE_NAME = new RegExp(`${LONG_WORDS.join("|")}|(^|[^a-z])(${SHORT_WORDS.join("|")})([^a-z]|$)`, "i");

const NAMING_ATTRIBUTES = ["name", "id", "placeholder", "autocomplete", "data-testid"];
const SENSITIVE_ATTRIBUTES = [
  "[type=password i]",
  "[type=email i]",
  "[autocomplete*=cc- i]",
  "[autocomplete*=one-time-code i]",
  ...NAMING_ATTRIBUTES.flatMap((attribute) => [
    ...LONG_WORDS.map((word) => `[${attribute}*="${word}" i]`),
    ...SHORT_WORDS.map((word) => `[${attribute}~="${word}" i]`),
  ]),
];
const FIELDS = "input:not([type=checkbox], [type=radio], [type=submit], [type=button]), textarea";

/** Takes screenshots with sensitive elements painted over. */
class Camera {
  #selectors;
  /** @type {WeakMap<Frame, Set<string>>} */
  #sensitiveFields = new WeakMap();
  /** @type {Set<string>} */
  #typedSecrets = new Set();
  /** @type {WeakSet<Page>} */
  #unresponsive = new WeakSet();
  /** @type {Map<string, number>} */
  #namesUsed = new Map();

  /** @param {string[]} selectors The user's own elements to paint over. */
  constructor(selectors) {
    this.#selectors = ["[data-testlake-hide]", ...selectors];
  }

  /**
   * A secret stays covered when "show password" changes its field, or the page repeats it.
   * @param {{ frame?: Frame, selector?: string, type?: string, value: string }} typing
   */
  noteTyping({ frame, selector, type, value }) {
    if (type !== "password" && !SENSITIVE_NAME.test(selector ?? "")) return;
    if (value.trim().length >= MIN_SECRET_LENGTH) this.#typedSecrets.add(value);
    if (frame && selector) {
      this.#sensitiveFields.getOrInsert(frame, new Set()).add(selector);
    }
  }

  /**
   * @param {Page} page
   * @param {string} phase
   * @param {string} name
   * @returns {Promise<Capture | undefined>}
   */
  async shoot(page, phase, name) {
    // A page that hangs would otherwise cost the timeout twice at every step.
    const isStep = phase === "before" || phase === "after";
    if (page.isClosed() || (isStep && this.#unresponsive.has(page))) return undefined;

    const started = Date.now();
    /** @type {(tries: number) => Promise<Buffer | undefined>} */
    const take = (tries) =>
      unseen(() => this.#screenshot(page, phase === "visual")).catch((error) =>
        tries > 1 && error?.name !== "TimeoutError" ? take(tries - 1) : undefined,
      );
    const image = await within(SCREENSHOT_TIMEOUT_MS, take(TRIES));
    if (!image && Date.now() - started > SCREENSHOT_TIMEOUT_MS / 2) this.#unresponsive.add(page);
    /** @type {Capture} */
    const capture = { kind: "screenshot", phase, name: this.#unique(name), media_type: "image/png" };
    if (!image) return { ...capture, withheld: "the page gave no screenshot" };
    return { ...capture, data: image.toString("base64"), covered: true };
  }

  /**
   * @param {Page} page
   * @param {boolean} forComparison
   */
  async #screenshot(page, forComparison) {
    return page.screenshot({
      mask: loadedFrames(page).flatMap((frame) => this.#sensitiveElements(frame)),
      maskColor: "#000",
      scale: "css",
      timeout: SCREENSHOT_TIMEOUT_MS,
      // Hiding the caret and ending animations change the page, which is safe only once the test is over.
      ...(forComparison ? { fullPage: true, animations: "disabled" } : { caret: "initial" }),
    });
  }

  /**
   * @param {Frame} frame
   * @returns {Locator[]}
   */
  #sensitiveElements(frame) {
    const fields = frame.locator(FIELDS);
    return [
      frame.locator(`:is(${FIELDS}):is(${SENSITIVE_ATTRIBUTES.join(", ")})`),
      fields.and(frame.getByLabel(SENSITIVE_NAME)),
      ...[...this.#selectors, ...(this.#sensitiveFields.get(frame) ?? [])].map((selector) => frame.locator(selector)),
      ...[...this.#typedSecrets].map((secret) => frame.getByText(secret)),
    ];
  }

  /** @param {string} name */
  #unique(name) {
    const count = (this.#namesUsed.get(name) ?? 0) + 1;
    this.#namesUsed.set(name, count);
    return count === 1 ? name : name.replace(".png", `-${count}.png`);
  }
}

/**
 * A lazy frame that has not loaded shows nothing, and a query in it would wait for ever.
 * @param {Page} page
 */
function loadedFrames(page) {
  return page.frames().filter((frame) => frame.url() !== "");
}

exports.Camera = Camera;
exports.loadedFrames = loadedFrames;

// A reporter sees steps, but pages live in Playwright's worker processes. Playwright starts those with
// `child_process.fork`, which passes on `process.execArgv`: a `--require` there loads our code into each.
// Evidence comes back over the worker's own IPC channel, so it stays in order with Playwright's step
// events, touches no disk, and does not enter the user's other reports as an attachment would.

const diagnostics = require("node:diagnostics_channel");
const path = require("node:path");

/** @import { ChildProcess } from "node:child_process" */
/** @import { WorkerMessage } from "./messages" */
/** @import { Settings } from "./settings" */

const PRELOAD_FLAG = `--require=${path.join(__dirname, "worker", "preload.js")}`;
const SETTINGS_VARIABLE = "TESTLAKE_PLAYWRIGHT_WORKER";
const MESSAGE_METHOD = "testlake";

/** The runner's end: every worker forked between construction and `close` records evidence. */
class WorkerLink {
  /**
   * Playwright's id of the step whose start is being reported, which `TestStep` does not give.
   * Our listener is added first, so it sees each message just before Playwright does.
   * @type {string | undefined}
   */
  beginningStepId;
  #onChild;

  /**
   * @param {Settings} settings
   * @param {(message: WorkerMessage) => void} onMessage
   */
  constructor(settings, onMessage) {
    /** @param {unknown} event */
    this.#onChild = (event) => {
      const child = /** @type {{ process: ChildProcess }} */ (event).process;
      child.on("message", (/** @type {any} */ message) => {
        if (message?.method === MESSAGE_METHOD) onMessage(message.params);
        this.beginningStepId = message?.params?.method === "stepBegin" ? message.params.params?.stepId : undefined;
      });
    };
    diagnostics.subscribe("child_process", this.#onChild);
    process.execArgv.push(PRELOAD_FLAG);
    process.env[SETTINGS_VARIABLE] = JSON.stringify(settings);
  }

  close() {
    diagnostics.unsubscribe("child_process", this.#onChild);
    stopInheritance();
  }
}

/**
 * The worker's end. Processes that the tests start themselves are left alone.
 * @returns {Settings | undefined}
 */
function takeSettings() {
  const settings = process.env[SETTINGS_VARIABLE];
  stopInheritance();
  return settings ? JSON.parse(settings) : undefined;
}

/** @param {WorkerMessage} message */
function tellReporter(message) {
  // Without a callback, a channel closed by the runner's death raises an error in the test.
  process.send?.({ method: MESSAGE_METHOD, params: message }, () => {});
}

function stopInheritance() {
  process.execArgv = process.execArgv.filter((flag) => flag !== PRELOAD_FLAG);
  delete process.env[SETTINGS_VARIABLE];
}

exports.WorkerLink = WorkerLink;
exports.takeSettings = takeSettings;
exports.tellReporter = tellReporter;

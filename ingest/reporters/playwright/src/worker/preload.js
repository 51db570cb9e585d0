// Runs first in every process that the runner forks.

const { createRequire } = require("node:module");
const { takeSettings, tellReporter } = require("../worker-link");
const { interceptCalls } = require("./internals");
const { Recording } = require("./recording");

/** @import { TestInfo } from "@playwright/test" */
/** @import { Settings } from "../settings" */

/**
 * @param {string} workerScript
 * @param {Settings} settings
 */
function recordTests(workerScript, settings) {
  // Resolving from the worker's script finds the very copy of Playwright that runs the tests.
  /** @type {typeof import("@playwright/test")} */
  const playwright = createRequire(workerScript)("playwright/test");
  /** @type {WeakMap<TestInfo, Recording>} */
  const recordings = new WeakMap();

  interceptCalls(playwright, (call, proceed) => {
    let info;
    try {
      info = playwright.test.info();
    } catch {
      return proceed(); // Between tests.
    }
    const recording = recordings.getOrInsertComputed(info, () => new Recording(info, settings));
    return recording.around(call, proceed);
  });
}

const settings = takeSettings();
const script = process.argv[1] ?? "";
if (settings && /[\\/]playwright[\\/]lib[\\/]/.test(script)) {
  try {
    recordTests(script, settings);
  } catch (error) {
    tellReporter({ fault: String(error) });
  }
}

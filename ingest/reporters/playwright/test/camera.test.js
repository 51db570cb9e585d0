const assert = require("node:assert/strict");
const { test } = require("node:test");
const { Camera } = require("../src/worker/camera");
const { interceptCalls } = require("../src/worker/internals");

const NAVIGATED = new Error("Execution context was destroyed");
const TIMED_OUT = Object.assign(new Error("Timeout exceeded"), { name: "TimeoutError" });

// The camera makes its calls through the Playwright that was intercepted.
const chromium = {
  _connection: Object.create({ sendMessageToServer() {} }),
  _wrapApiCall: (/** @type {() => unknown} */ call) => call(),
};
interceptCalls(/** @type {any} */ ({ chromium }), (_, proceed) => proceed());

/** @param {Error[]} errors What the first screenshots fail with. */
async function photograph(errors) {
  let tries = 0;
  const screenshot = async () => {
    const error = errors[tries++];
    if (error) throw error;
    return Buffer.from("png");
  };
  /** @type {any} */
  const page = { isClosed: () => false, frames: () => [], screenshot };
  const capture = await new Camera([]).shoot(page, "failure", "failure.png");
  return [capture?.data ?? capture?.withheld, tries];
}

test("a shot that navigations spoil is taken again", async () => {
  assert.deepEqual(await photograph([NAVIGATED, NAVIGATED]), ["cG5n", 3]);
});

test("a restless or frozen page leaves a withheld capture", async () => {
  assert.deepEqual(await photograph(Array(9).fill(NAVIGATED)), ["the page gave no screenshot", 4]);
  assert.deepEqual(await photograph([TIMED_OUT]), ["the page gave no screenshot", 1]);
});

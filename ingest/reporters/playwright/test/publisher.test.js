// Whatever becomes of the child, nothing throws or waits for long, and the run is not complete.

const assert = require("node:assert/strict");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const { test } = require("node:test");
const { Publisher } = require("../src/publisher");

const LIMITS = { maxQueuedBytes: 4_000_000, exitWaitMs: 30_000 };
const END = { errors: [] };
// More than a pipe holds.
const LARGE = { run: { errors: ["x".repeat(1_500_000)] } };

/**
 * A publisher whose child is a shell script. `received` reads the lines that it wrote to "$0.received".
 * @param {import("node:test").TestContext} context
 * @param {string} script
 */
function publishTo(context, script, limits = LIMITS) {
  const folder = fs.mkdtempSync(path.join(os.tmpdir(), "publisher-"));
  context.after(() => fs.rmSync(folder, { recursive: true }));
  const program = path.join(folder, "testlake");
  fs.writeFileSync(program, `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  /** @type {string[]} */
  const warnings = [];
  const publisher = new Publisher(program, (message) => warnings.push(message), limits);
  const received = () => fs.readFileSync(`${program}.received`, "utf8").trim().split("\n").map((line) => JSON.parse(line));
  return { publisher, warnings, received };
}

test("batches reach the child in order, and the run's end last", async (context) => {
  const { publisher, warnings, received } = publishTo(context, '[ "$*" = "ingest - --live" ] && cat > "$0.received"');
  publisher.send({ run: { shard: 1 } });
  publisher.send(LARGE);
  await publisher.close(END);
  assert.deepEqual(received(), [{ run: { shard: 1 } }, LARGE, { run: END }]);
  assert.deepEqual(warnings, []);
});

test("a child that dies is one warning", async (context) => {
  const { publisher, warnings } = publishTo(context, "exit 2");
  publisher.send(LARGE);
  await publisher.close(END);
  assert.equal(warnings.length, 1);
  assert.match(warnings.join(), /status 2/);
});

test("a child that never reads is given up", async (context) => {
  const { publisher, warnings } = publishTo(context, "exec sleep 600", { ...LIMITS, exitWaitMs: 100 });
  publisher.send(LARGE);
  await publisher.close(END);
  assert.equal(warnings.length, 1);
  assert.match(warnings.join(), /did not finish/);
});

test("a full queue drops all later lines and cuts the run off", async (context) => {
  const { publisher, warnings, received } = publishTo(context, 'cat > "$0.received"');
  for (let count = 0; count < 10; count++) publisher.send(LARGE);
  publisher.send({ run: { errors: ["small"] } });
  await publisher.close(END);
  assert.deepEqual(received(), [LARGE, LARGE, { run: { ...END, cut_off: true } }]);
  assert.equal(warnings.length, 1);
});

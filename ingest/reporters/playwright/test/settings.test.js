const assert = require("node:assert/strict");
const { test } = require("node:test");
const { policiesFor, readSettings } = require("../src/settings");

test("a bad option is named and left at its default", () => {
  const { settings, refused } = readSettings({ policy: "always", buffer: 0, masks: [], mask: [".iban"] });
  assert.deepEqual(refused, ["policy", "buffer", "masks"]);
  assert.deepEqual(settings, { ...readSettings({}).settings, mask: [".iban"] });
});

test("the options that Playwright adds are not refused", () => {
  assert.deepEqual(readSettings({ configDir: "/shop", _mode: "test" }).refused, []);
});

test("the policies of tags add up, and replace the default", () => {
  const { settings } = readSettings({ policy: "step", tags: { "@checkout": "visual" } });
  assert.deepEqual(policiesFor(["@slow"], settings), new Set(["step"]));
  assert.deepEqual(policiesFor(["@smoke", "@checkout"], settings), new Set(["scenario", "visual"]));
});

const { existsSync, writeFileSync } = require("node:fs");
const path = require("node:path");
const { setTimeout } = require("node:timers/promises");
const { test } = require("@playwright/test");

/** Holds the test until the file $GATES/<name> exists, having written <name>.reached. */
exports.gate = async (name) => {
  test.setTimeout(180_000);
  const file = path.join(process.env.GATES, name);
  writeFileSync(`${file}.reached`, "");
  while (!existsSync(file)) await setTimeout(50);
};

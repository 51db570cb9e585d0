const assert = require("node:assert/strict");
const { test } = require("node:test");
const { captureOf } = require("../src/attachments");

test("text stays text, unless it is not UTF-8", () => {
  const attachment = { name: "log", contentType: "text/plain" };
  assert.equal(captureOf({ ...attachment, body: Buffer.from("café") }).text, "café");
  assert.equal(captureOf({ ...attachment, body: Buffer.from([0xff]) }).data, "/w==");
});

test("a missing file is withheld, with the reason", () => {
  const capture = captureOf({ name: "video", contentType: "video/webm", path: `${__dirname}/missing.webm` });
  assert.deepEqual([capture.kind, capture.name], ["video", "video.webm"]);
  assert.match(capture.withheld ?? "", /ENOENT/);
});

test("an attachment over the limit is withheld", () => {
  const capture = captureOf({ name: "dump", contentType: "application/octet-stream", body: Buffer.alloc(33 << 20) });
  assert.equal(capture.data, undefined);
  assert.match(capture.withheld ?? "", /32 MiB/);
});

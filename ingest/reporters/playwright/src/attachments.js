const { isUtf8 } = require("node:buffer");
const fs = require("node:fs");
const path = require("node:path");

/** @import { TestResult } from "@playwright/test/reporter" */
/** @import { Capture } from "./native" */
/** @typedef {TestResult["attachments"][number]} Attachment */

const MAX_ATTACHMENT_MIB = 32;

/**
 * @param {Attachment} attachment
 * @returns {Capture}
 */
function captureOf(attachment) {
  const kind = kindOf(attachment);
  const extension = path.extname(attachment.name) ? "" : path.extname(attachment.path ?? "");
  return {
    kind,
    phase: kind === "screenshot" ? phaseOf(attachment) : undefined,
    name: attachment.name + extension,
    media_type: attachment.contentType,
    ...contentOf(attachment),
  };
}

/**
 * @param {Attachment} attachment
 * @returns {Capture["kind"]}
 */
function kindOf({ name, contentType, path: file }) {
  if (name === "trace" && contentType === "application/zip") return "trace";
  if (contentType.startsWith("image/")) return "screenshot";
  if (contentType.startsWith("video/")) return "video";
  return name.endsWith(".har") || file?.endsWith(".har") ? "har" : "file";
}

/** @param {Attachment} attachment */
function phaseOf({ name, path: file }) {
  if (name === "screenshot" && file) {
    return path.basename(file).startsWith("test-failed") ? "failure" : "end";
  }
  return /-(expected|actual|diff)\.\w+$/.exec(name)?.[1];
}

/**
 * Reads at once, since Playwright may delete the file as soon as the test has ended.
 * @param {Attachment} attachment
 * @returns {Pick<Capture, "data" | "text" | "withheld">}
 */
function contentOf({ body, path: file, contentType }) {
  try {
    const size = file ? fs.statSync(file).size : (body?.length ?? 0);
    if (size > MAX_ATTACHMENT_MIB * 1024 * 1024) {
      return { withheld: `over the reporter's limit of ${MAX_ATTACHMENT_MIB} MiB` };
    }
    const content = file ? fs.readFileSync(file) : (body ?? Buffer.alloc(0));
    const isText = /^text\/|json/.test(contentType) && isUtf8(content);
    return isText ? { text: content.toString() } : { data: content.toString("base64") };
  } catch (error) {
    return { withheld: `the file could not be read (${/** @type {NodeJS.ErrnoException} */ (error).code})` };
  }
}

module.exports = { captureOf };

const { stripVTControlCharacters } = require("node:util");

/** @import { TestCase, TestError, TestResult } from "@playwright/test/reporter" */
/** @import { Outcome } from "./native" */

const MAX_OUTPUT_BYTES = 1024 * 1024;

/**
 * @param {TestCase} test
 * @param {TestResult} result
 * @returns {Outcome}
 */
function outcomeOf(test, result) {
  const stacks = result.errors.map((error) => stripVTControlCharacters(error.stack ?? ""));
  return {
    duration_ms: Math.max(0, result.duration),
    error: result.errors.map(errorText).join("\n\n") || undefined,
    stack: stacks.filter(Boolean).join("\n\n") || undefined,
    stdout: tail(result.stdout),
    stderr: tail(result.stderr),
    ...verdict(result.status, test.expectedStatus === "failed"),
  };
}

/**
 * @param {TestResult["status"]} status
 * @param {boolean} shouldFail
 * @returns {Pick<Outcome, "status" | "reason" | "error">}
 */
function verdict(status, shouldFail) {
  switch (status) {
    case "passed":
      return shouldFail ? { status: "failed", reason: "unexpected_pass", error: "Expected to fail, but passed." } : { status };
    case "failed":
      return shouldFail ? { status: "passed", reason: "expected_failure" } : { status };
    case "timedOut":
      return { status: "failed", reason: "timeout" };
    case "interrupted":
      return { status: "failed", reason: "interrupted" };
    case "skipped":
      return { status };
  }
}

/**
 * @param {TestError} error
 * @returns {string}
 */
function errorText(error) {
  const text = stripVTControlCharacters(error.message ?? error.value ?? "");
  return error.cause ? `${text}\nCaused by: ${errorText(error.cause)}` : text;
}

/** @param {(string | Buffer)[]} chunks */
function tail(chunks) {
  const output = Buffer.concat(chunks.map((chunk) => Buffer.from(chunk)));
  const excess = output.length - MAX_OUTPUT_BYTES;
  if (excess <= 0) return output.toString() || undefined;
  // Whole lines only: the rest of a line could be a secret without the name that gives it away.
  const start = output.indexOf("\n", excess) + 1 || output.length;
  return `[${start} earlier bytes dropped]\n${output.subarray(start)}`;
}

module.exports = { outcomeOf, errorText };

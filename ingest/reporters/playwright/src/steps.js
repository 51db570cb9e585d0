const { errorText } = require("./outcome");

/** @import { TestStep } from "@playwright/test/reporter" */
/** @import { Step } from "./native" */

/** @type {Record<string, string>} */
const TYPE_BY_CATEGORY = { expect: "assert", hook: "hook", fixture: "hook", "test.step": "step" };

// Playwright names an action only by its title.
/** @type {[RegExp, string][]} */
const TYPE_BY_TITLE = [
  [/^(Navigate|Reload|Go back|Go forward|Set content)/, "navigate"],
  [/^(Click|Double click|Tap)/, "click"],
  [/^(Fill|Type|Insert|Clear$|(Press|Key down|Key up) "."$)/u, "fill"],
  [/^(Press|Key )/, "press"],
  [/^(Check|Uncheck)/, "check"],
  [/^Select option/, "select"],
  [/^Hover/, "hover"],
  [/^Wait/, "wait"],
  [/^[A-Z]+$/, "request"],
];

/**
 * Playwright's own set-up ("Before Hooks", "Create page") has no place in the user's code.
 * @param {TestStep} step
 */
function isPublished(step) {
  return step.location !== undefined && step.category !== "test.attach";
}

/**
 * @param {TestStep} step
 * @returns {Omit<Step, "index">}
 */
function describeStep(step) {
  const type = typeOf(step);
  const params = step.category === "test.step" ? {} : (step.params ?? {});
  // Typed text goes in `value` alone, where it is masked; the title may hold it escaped or cut short.
  const title = type === "fill" ? step.title.replace(/ ".*/s, "") : step.title;
  return {
    type,
    label: [title, step.subtitle].filter(Boolean).join(" "),
    locator: params.locator,
    value: type === "fill" ? (params.value ?? params.text ?? params.key) : undefined,
    url: params.url,
    started_at: step.startTime.toISOString(),
    ...ending(step),
  };
}

/** @param {TestStep} step */
function typeOf(step) {
  if (step.category !== "pw:api") return TYPE_BY_CATEGORY[step.category] ?? step.category;
  return TYPE_BY_TITLE.find(([title]) => title.test(step.title))?.[1] ?? "action";
}

/**
 * @param {TestStep} step
 * @returns {Pick<Step, "status" | "reason" | "duration_ms" | "error">}
 */
function ending(step) {
  const { duration, error } = step;
  if (duration < 0) {
    return { status: "failed", reason: "interrupted", duration_ms: Date.now() - step.startTime.getTime() };
  }
  if (error) return { status: "failed", duration_ms: duration, error: errorText(error) };
  const skipped = step.annotations.some(({ type }) => type === "skip");
  return { status: skipped ? "skipped" : "passed", duration_ms: duration };
}

module.exports = { isPublished, describeStep };

/** @import { FullConfig, Suite, TestCase } from "@playwright/test/reporter" */
/** @import { Test } from "./native" */

/**
 * @param {TestCase} test
 * @param {FullConfig} config
 * @returns {{ test: Test, variant: string }}
 */
function identify(test, config) {
  const describes = [];
  let file = "";
  for (let /** @type {Suite | undefined} */ suite = test.parent; suite; suite = suite.parent) {
    if (suite.type === "describe" && suite.title) describes.unshift(suite.title);
    if (suite.type === "file") file = suite.title.replaceAll("\\", "/");
  }
  return {
    test: {
      suite: [file, ...describes].join(" › "),
      name: test.title,
      file,
      tags: [...new Set(test.tags)],
      occurrence: occurrence(test, config),
      story: annotation(test, "story"),
      condition: annotation(test, "condition"),
    },
    variant: test.parent.project()?.name ?? "",
  };
}

/**
 * Playwright refuses two tests of one title in a suite, so names collide only through `repeatEach`
 * and projects that share a name. Counting from the configuration gives every shard the same numbers.
 * @param {TestCase} test
 * @param {FullConfig} config
 */
function occurrence(test, config) {
  const project = test.parent.project();
  const namesakes = config.projects.filter(({ name }) => name === project?.name);
  const earlier = namesakes.slice(0, Math.max(0, namesakes.findIndex((other) => other === project)));
  return earlier.reduce((count, { repeatEach }) => count + repeatEach, test.repeatEachIndex);
}

/**
 * The last one wins, so a test overrides its describe block.
 * @param {TestCase} test
 * @param {string} type
 */
function annotation(test, type) {
  return test.annotations.findLast((candidate) => candidate.type === type)?.description?.toString();
}

module.exports = { identify };

/**
 * @typedef {"on-failure" | "scenario" | "step" | "visual"} Policy
 *
 * @typedef {object} Settings
 * @property {Policy} policy For a test with no tag in `tags`.
 * @property {Record<string, Policy>} tags
 * @property {string[]} mask Further selectors to paint over.
 * @property {number} buffer How many steps, requests and console lines are kept for a failure.
 */

/** @type {Settings} */
const DEFAULTS = {
  policy: "on-failure",
  tags: { "@smoke": "scenario", "@sanity": "scenario", "@regression": "step", "@visual": "visual" },
  mask: [],
  buffer: 100,
};

/** @param {unknown} value */
function isPolicy(value) {
  return ["on-failure", "scenario", "step", "visual"].includes(/** @type {string} */ (value));
}

/** @type {Map<string, (value: unknown) => boolean>} */
const VALIDATORS = new Map([
  ["policy", isPolicy],
  ["tags", (value) => typeof value === "object" && value !== null && Object.values(value).every(isPolicy)],
  ["mask", (value) => Array.isArray(value) && value.every((selector) => typeof selector === "string")],
  ["buffer", (value) => Number.isInteger(value) && Number(value) > 0],
]);

/**
 * A bad option is named and left at its default, since it must not fail the suite.
 * @param {Record<string, unknown>} options
 * @returns {{ settings: Settings, refused: string[] }}
 */
function readSettings(options) {
  const settings = { ...DEFAULTS };
  const refused = [];
  for (const [name, value] of Object.entries(options)) {
    const addedByPlaywright = name === "configDir" || name.startsWith("_");
    if (addedByPlaywright || value === undefined) continue;
    if (VALIDATORS.get(name)?.(value)) Object.assign(settings, { [name]: value });
    else refused.push(name);
  }
  settings.tags = { ...DEFAULTS.tags, ...settings.tags };
  return { settings, refused };
}

/**
 * Policies add up: a test tagged `@smoke` and `@visual` gets the screenshots of both.
 * @param {string[]} tags
 * @param {Settings} settings
 * @returns {Set<Policy>}
 */
function policiesFor(tags, settings) {
  const tagged = tags.flatMap((tag) => settings.tags[tag] ?? []);
  return new Set(tagged.length > 0 ? tagged : [settings.policy]);
}

module.exports = { readSettings, policiesFor };

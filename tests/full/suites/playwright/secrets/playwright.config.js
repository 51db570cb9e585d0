const { defineConfig } = require("@playwright/test");
const { timeout, use } = require("../playwright.config");

module.exports = defineConfig({
  reporter: [["line"], ["@testlake/playwright"]],
  globalSetup: "./site.js",
  timeout,
  use: { ...use, viewport: { width: 800, height: 450 }, trace: "on", screenshot: "only-on-failure" },
});

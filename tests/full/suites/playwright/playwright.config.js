const { defineConfig } = require("@playwright/test");

const options = { mask: [".balance"], ...JSON.parse(process.env.REPORTER_OPTIONS ?? "{}") };

module.exports = defineConfig({
  reporter: [["line"], ["@testlake/playwright", options]],
  globalSetup: "./site.js",
  // It has a configuration of its own.
  testIgnore: "secrets/*.spec.js",
  fullyParallel: true,
  workers: 1,
  // The machine may be busy with a broker and a server.
  timeout: 90_000,
  expect: { timeout: 30_000 },
  projects: [{ name: "chromium" }],
  use: {
    baseURL: process.env.SITE_URL,
    viewport: { width: 640, height: 480 },
    launchOptions: require("./chromium"),
  },
});

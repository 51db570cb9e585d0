const { defineConfig } = require("@playwright/test");

module.exports = defineConfig({
  reporter: [["line"], ["@testlake/playwright"]],
  globalSetup: "./site.js",
  workers: 1,
  // The machine may be busy with a broker and a server.
  timeout: 90_000,
  use: {
    baseURL: process.env.SITE_URL,
    viewport: { width: 800, height: 450 },
    trace: "on",
    screenshot: "only-on-failure",
    launchOptions: require("./chromium"),
  },
});

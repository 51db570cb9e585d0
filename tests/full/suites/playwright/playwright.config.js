const { defineConfig } = require("@playwright/test");

module.exports = defineConfig({
  reporter: [["line"], ["@testlake/playwright", { mask: [".balance"] }]],
  fullyParallel: true,
  workers: 1,
  projects: [{ name: "chromium" }],
  use: {
    baseURL: process.env.SITE_URL,
    viewport: { width: 640, height: 480 },
    launchOptions: {
      executablePath: process.env.CHROMIUM,
      args: [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
        "--disable-gpu",
        "--no-first-run",
      ],
    },
  },
});

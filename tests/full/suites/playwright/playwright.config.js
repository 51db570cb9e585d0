const { execFileSync } = require("node:child_process");
const { defineConfig } = require("@playwright/test");

const options = { mask: [".balance"], ...JSON.parse(process.env.REPORTER_OPTIONS ?? "{}") };
// Workers read this file too, and inherit the answer.
process.env.CHROMIUM ??= execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();

module.exports = defineConfig({
  reporter: [["line"], ["@testlake/playwright", options]],
  globalSetup: "./site.js",
  fullyParallel: true,
  workers: 1,
  // The machine may be busy with a broker and a server.
  timeout: 90_000,
  expect: { timeout: 30_000 },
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

const { existsSync } = require("node:fs");
const { test, expect } = require("@playwright/test");
const { signIn } = require("./sign-in");

test("finishes", () => {});

test("waits to be released", { tag: "@regression" }, async ({ page }) => {
  test.setTimeout(120_000);
  await signIn(page, "buyer");
  while (!existsSync(process.env.RELEASE_FILE)) await new Promise((resolve) => setTimeout(resolve, 50));
  await page.getByLabel("Name").fill("released");
  await expect(page.getByRole("status")).toHaveText("Welcome");
});

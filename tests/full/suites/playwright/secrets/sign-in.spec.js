const { test, expect } = require("@playwright/test");
const planted = require("./planted.json");

test("signs in", async ({ page }) => {
  await page.goto(`/login?lang=en&token=${planted.url}`);
  await page.getByLabel("Name").fill("buyer");
  await page.getByLabel("Password").fill(planted.password);
  await page.getByRole("button", { name: "Sign in" }).click();
  await page.getByRole("status").filter({ hasText: /\w/ }).waitFor();
  await expect(page.getByRole("status")).toHaveText("Welcome", { timeout: 2000 });
});

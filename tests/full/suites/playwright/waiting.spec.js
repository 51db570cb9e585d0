// These stop half-way, so that the test that runs them can look, or break something.

const { test, expect } = require("@playwright/test");
const { gate } = require("./gate");
const planted = require("./planted.json");

test("finishes", () => {});

test("signs in", { tag: "@regression" }, async ({ page }) => {
  await page.goto("/login");
  await gate("opened");
  await page.getByLabel("Password").fill(planted.password);
  console.log(`typed ${planted.password}`);
  await page.getByRole("button", { name: "Sign in" }).click();
  await expect(page.getByRole("status")).toHaveText("Welcome");
  await gate("signed-in");
});

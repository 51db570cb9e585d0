const { test, expect } = require("@playwright/test");
const { signIn } = require("./sign-in");

test.use({ trace: "retain-on-failure", screenshot: "only-on-failure" });

// The failure's screenshot must be taken before this.
test.afterEach(({ page }) => page.goto("about:blank"));

test("signs in at the second try", async ({ page }, { retry }) => {
  await signIn(page, retry === 0 ? "locked" : "buyer");
  await page.getByRole("status").filter({ hasText: /\w/ }).waitFor();
  expect(await page.getByRole("status").textContent()).toBe("Welcome");
});

const { test } = require("@playwright/test");

test("loses a request", async ({ page }) => {
  await page.route("/lost", (route) => route.abort("connectionrefused"));
  await page.goto("/login");
  await page.evaluate(() => fetch("/lost"));
});

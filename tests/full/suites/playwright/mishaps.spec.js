const { test } = require("@playwright/test");
const planted = require("./planted.json");

test("times out", async ({ page }) => {
  await page.goto("/login");
  test.setTimeout(1);
  await page.getByLabel("Old password").fill(planted.password);
});

test("crashes its worker", async ({ page }) => {
  await page.goto("/login");
  process.exit(1);
});

test("passes against expectation", () => test.fail());

test("freezes its page", { tag: "@regression" }, async ({ page }) => {
  await page.goto("/login");
  await page.evaluate("setTimeout(() => { for (;;); }, 0)");
  await page.getByRole("button").click({ timeout: 200 }).catch(() => {});
});

test("annotates itself", async ({ browser, baseURL }) => {
  const page = await browser.newPage({ baseURL });
  await page.goto("/login");
  test.info().annotations.push({ type: "story", description: "S03" }, { type: "condition", description: "TC-07" });
  await page.close();
});

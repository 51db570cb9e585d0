// More steps, requests and console messages than the rolling buffer holds.

const { test, expect } = require("@playwright/test");

test("is busy", async ({ page }) => {
  await page.goto("/login");
  for (let n = 0; n < 120; n++) await test.step(`step ${n}`, () => {});
  await page.evaluate(async () => {
    for (let n = 0; n < 120; n++) await fetch(`/ping?n=${n}`);
    for (let n = 0; n < 120; n++) console.log(`line ${n}`);
  });
  expect("on purpose").toBe("passing");
});

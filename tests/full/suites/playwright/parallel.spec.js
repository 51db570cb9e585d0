const { test, expect } = require("@playwright/test");
const { gate } = require("./gate");

for (const quantity of [0, 1, 2, 3]) {
  test(`orders ${quantity}`, async ({ page }) => {
    await page.goto("/login");
    await gate("ordered");
  });
}

test("is flaky", () => expect(test.info().retry).toBe(1));

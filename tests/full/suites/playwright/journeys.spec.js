// The benchmark's suite: $JOURNEYS sign-ins, with no tag and no pause.

const { test, expect } = require("@playwright/test");
const { signIn } = require("./sign-in");

for (let journey = 0; journey < Number(process.env.JOURNEYS ?? 1); journey++) {
  test(`signs in ${journey}`, async ({ page }) => {
    await signIn(page, "locked");
    await expect(page.getByRole("status")).toHaveText("Account locked");
    await signIn(page, `buyer-${journey}`);
    await expect(page.getByRole("status")).toHaveText("Welcome");
    await expect(await page.request.post("/api/login", { data: { name: "buyer" } })).toBeOK();
  });
}

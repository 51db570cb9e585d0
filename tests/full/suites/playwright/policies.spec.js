const { test, expect } = require("@playwright/test");
const planted = require("./planted.json");
const { signIn } = require("./sign-in");

test.describe("sign in", () => {
  for (const tag of ["@untagged", "@smoke", "@sanity", "@regression", "@visual"]) {
    test(`passes as ${tag.slice(1)}`, { tag: [tag, "@story:S01", "@condition:TC-01"] }, async ({ page }) => {
      await signIn(page, "buyer");
      await expect(page.getByRole("status")).toHaveText("Welcome");
    });
  }

  test("calls the API", { annotation: { type: "story", description: "S02" } }, async ({ request }) => {
    await test.step("Log in", async () => {
      const response = await request.post("/api/login", {
        headers: { authorization: `Bearer ${planted.bearer}` },
        data: { name: "buyer", password: planted.password },
      });
      expect(await response.json()).toEqual({ message: "Welcome" });
    });
  });

  test("has a known bug", async () => {
    test.fail();
    expect(1).toBe(2);
  });

  test.skip("is skipped", () => {});
});

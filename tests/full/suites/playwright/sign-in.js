const planted = require("./planted.json");

/** Four UI steps. */
exports.signIn = async (page, name) => {
  await page.goto(`/login?token=${planted.url_token}`);
  await page.getByLabel("Name").fill(name);
  await page.getByLabel("Password").fill(planted.password);
  await page.getByRole("button", { name: "Sign in" }).click();
};

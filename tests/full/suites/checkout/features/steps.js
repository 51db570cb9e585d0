const assert = require("node:assert/strict");
const { Given, Then, When } = require("@cucumber/cucumber");

const release = Number(process.env.SHOP_RELEASE);
const password = process.env.SHOP_PASSWORD;
let paymentsToDrop = process.env.SHOP_NETWORK === "slow" ? 1 : 0;

Given("I open the shop", function () {
  this.page = "shop";
  this.log(`opening https://buyer:${password}@shop.example.test/`);
});

When("I fill {string} with {string}", function (_field, typed) {
  const request = {
    method: "POST",
    url: "https://shop.example.test/session",
    headers: { Accept: "application/json", Authorization: `Bearer ${typed}` },
  };
  this.attach(JSON.stringify(request), "application/json");
  this.page = typed === password ? "account" : "refusal";
});

When("I confirm the payment", function () {
  if (paymentsToDrop > 0) {
    paymentsToDrop -= 1;
    throw new Error("the payment provider did not answer");
  }
  this.page = "account";
});

When("I redeem a Voucher", function () {
  if (release >= 3) {
    throw new Error(`404 from https://buyer:${password}@shop.example.test/codes`);
  }
  this.page = "account";
});

Then("my account is shown", function () {
  assert.equal(this.page, "account");
});

# A sample suite whose results depend on the release under test. See support/history.py,
# which also puts a password in place of PLANTED_PASSWORD.
Feature: Checkout

  @story:S01 @condition:TC-01
  Scenario: Sign in
    Given I open the shop
    When I fill "Password" with "PLANTED_PASSWORD"
    Then my account is shown

  # Flaky: on a slow network it passes only when retried.
  @story:S02 @condition:TC-02 @retried
  Scenario: Pay by card
    Given I open the shop
    When I confirm the payment
    Then my account is shown

  # Broken by release 3.
  @story:S02 @condition:TC-03
  Scenario: Redeem a code
    Given I open the shop
    When I redeem a Voucher
    Then my account is shown

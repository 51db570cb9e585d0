import { test, expect } from "@playwright/test";

test("adds", () => expect(1 + 1).toBe(2));
test("subtracts", () => expect(1 - 1).toBe(0));
test("multiplies", () => expect(2 * 3).toBe(6));

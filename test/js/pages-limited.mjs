// Opens the catalog twice on a service that allows one request a minute: node pages-limited.mjs URL
import assert from "node:assert/strict";
import { browser, faults, inspect, page, sees } from "./browser.mjs";

try {
  await page.goto("/");
  assert.equal((await page.goto("/")).status(), 429);
  await sees(/Too many requests .* Try again in \d+ seconds?/, "h1");
  await inspect("limited");
  assert.deepEqual(faults, []);
} finally {
  await browser.close();
}

// Walks through the pages of `souk dev`: node pages.mjs URL
// With SCREENSHOTS set to a folder, it also saves catalog.png for the README.
// Prints {pay, audit}: the commands that a listing's page offers.
import assert from "node:assert/strict";
import { SCREENSHOTS, browser, check, faults, follow, inspect, open, page, press, sees, souk, tabTo } from "./browser.mjs";

try {
  await page.goto("/");
  await sees("Geocoder");
  assert.equal(await page.getByText("Flight Status").count(), 0, "a withdrawn listing is in the catalog");
  await inspect("catalog");
  if (SCREENSHOTS) await page.screenshot({ path: `${SCREENSHOTS}/catalog.png`, clip: { x: 0, y: 0, width: 1200, height: 744 } });

  // Search, a badge and a listing, by keyboard alone.
  await tabTo(page.getByRole("searchbox"));
  await page.keyboard.type("weather forecast");
  await follow(() => page.keyboard.press("Enter"));
  const best = page.locator(".card").first();
  await tabTo(best.getByRole("button", { name: "Domain verified" }));
  await page.keyboard.press("Enter");
  await sees("stellar.toml", "[popover]:popover-open");
  await page.keyboard.press("Escape");
  await page.keyboard.press("Shift+Tab");
  await follow(() => page.keyboard.press("Enter"));
  await sees("Weather Forecast", "h1");
  await sees("The payee can receive this token");
  await sees("city", "#input");
  await sees("Claimed by its domain", "#history");
  assert.match(await page.locator("#history .changes .money").first().innerText(), /price\s+0\.005 USDC\s+→\s+[\d.]+ USDC/i);
  const commands = { pay: [await page.locator("#pay pre").innerText()], audit: await page.locator("#history pre").innerText() };
  const weather = await page.locator(".listing-head .url").innerText();
  await inspect("listing");

  await open("Translator");
  await sees("Moved to a new owner", "#history");
  assert.match(await page.locator("#history li.money").first().innerText(), /payee\s+G\w{55}\s+→\s+G\w{55}/i);
  commands.pay.push(await page.locator("#pay pre").innerText());
  await inspect("transfer");

  await open("Word count");
  await sees("Provider Standard", "aside");
  commands.pay.push(await page.locator("#pay pre").innerText());
  await inspect("gateway");

  await page.goto("/");
  await page.getByLabel("Up to").fill("0.001");
  await press("Search");
  await sees("Exchange Rates");
  assert.equal(await page.getByText("Invoice Reader").count(), 0, "the price filter lets a dearer listing through");
  await page.goto("/?q=weather&type=mcp");
  await sees("Nothing matches");
  await inspect("nothing");

  // The seller check: a listed resource, one that is not there, and a withdrawn one.
  await check(weather);
  await sees("It passes");
  await sees("Listed", ".found");
  await check(weather + "/missing");
  await sees("It does not pass");
  await sees("Not in the catalog");
  await inspect("unlisted");

  const { changes } = await (await fetch(souk + "/discovery/changes")).json();
  await check(changes.findLast(change => change.content?.serviceName === "Flight Status").content.resource);
  await sees("Withdrawn", ".found");
  await sees("What to fix", "#answer");
  await inspect("check");
  await press("Ask for a recheck");
  await sees("The recheck is done");
  await sees("The resource did not ask to be paid", "#why");
  await sees("Withdrawn", "#history li");
  await inspect("withdrawn");

  await follow(() => page.getByRole("link", { name: "API", exact: true }).click());
  await sees("Authorization: Bearer TOKEN");
  await page.getByRole("link", { name: "GET /discovery/changes" }).click();
  await sees("cursor", ":target");
  await page.getByRole("link", { name: "POST /settle" }).click();
  await sees("Example answer", ":target");
  await inspect("reference");

  assert.deepEqual(faults, []);
  console.log(JSON.stringify(commands));
} finally {
  await browser.close();
}

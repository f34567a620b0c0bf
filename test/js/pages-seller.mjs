// A seller checks the routes of a shop that test/browser/seller_test.go sets up: node pages-seller.mjs URL SHOP OWNER STRANGER
// Prints {pay, audit}: the commands on the page of the route that now pays the stranger first.
import assert from "node:assert/strict";
import { browser, check, faults, inspect, lacks, page, press, sees } from "./browser.mjs";

const [shop, owner, stranger] = process.argv.slice(3);

try {
  await check(shop + "/slow");
  await sees("It passes", "#answer");
  await sees(`0.001 USDC on testnet, paid to ${owner}`, "#answer");
  await sees("One settled payment by another account lists it", "#unlisted");
  await inspect("check-passes");

  // Terms on which no payment would settle.
  for (const [path, fault] of Object.entries({
    endless: "Stock buyers cannot pay",
    scheme: "scheme is supported",
    asset: "The asset must be",
    trustline: "trustline",
    unsponsored: "extra.areFeesSponsored",
  })) {
    await check(`${shop}/${path}`);
    await sees("It does not pass", "#answer");
    await sees(fault, "#answer");
    await lacks("lists it");
  }
  await inspect("check-fails");

  await check(shop + "/ref");
  await sees("#/properties/output/properties/example", "#answer");
  await sees("The schema in the payment was not valid", "#unlisted");
  await inspect("check-refused");

  // GET is listed at this path, and POST is not sold.
  await check(shop + "/repriced", { method: "POST" });
  await sees("It does not pass", "#answer");
  await sees("POST", "#answer .address");
  await sees("Other listings at this URL");
  assert.equal(await page.getByLabel("HTTP method").inputValue(), "POST");

  await check(shop + "/mcp");
  await sees("give the name of the tool", "#answer");
  await check(shop + "/mcp", { tool: "rhyme" });
  await sees("It passes", "#answer");
  await inspect("check-tool");

  // What a check says that a recheck will do, the recheck does.
  await check(shop + "/repriced");
  await sees("A recheck will update the listing", ".forecast");
  assert.match(await page.locator(".forecast .changes").innerText(), /price\s+0\.01 USDC\s+→\s+0\.02 USDC/i);
  await press("Ask for a recheck");
  await page.getByRole("link", { name: "See what is new" }).click();
  await sees("0.02 USDC", ":target ins");

  await check(shop + "/moved");
  await sees("It passes, but differs from its listing", "#answer h2");
  await sees("A recheck will withdraw the listing", ".forecast");
  await sees(stranger, ".forecast ins");
  await inspect("check-differs");
  await press("Ask for a recheck");
  await sees("Withdrawn from the catalog", "#status");
  await lacks("The payee can receive this token");
  await inspect("moved");

  await check(shop + "/diverted");
  await sees(stranger, ".forecast ins");
  await inspect("check-diverted");
  await press("Ask for a recheck");
  await sees("Most buyers would pay someone else", "#others");
  await sees(stranger, "#others");
  await sees(stranger, "#history li.money:first-child");
  await inspect("diverted");

  assert.deepEqual(faults, []);
  console.log(JSON.stringify({ pay: await page.locator("#pay pre").innerText(), audit: await page.locator("#history pre").innerText() }));
} finally {
  await browser.close();
}

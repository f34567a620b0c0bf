// Uses a catalog of several pages, and some of its listings: node pages-catalog.mjs URL '{"NAME": "LISTING-ID"}'
import assert from "node:assert/strict";
import { browser, faults, follow, inspect, lacks, page, phone, press, sees, tabTo } from "./browser.mjs";

const ids = JSON.parse(process.argv[3]);
const openListing = name => page.goto("/listings/" + ids[name]);
const form = () => page.locator("form").evaluate(form => new URLSearchParams(new FormData(form)).toString());

try {
  // Paging, by keyboard alone.
  await page.goto("/");
  await tabTo(page.getByRole("link", { name: "Next" }).first(), 15);
  await follow(() => page.keyboard.press("Enter"));
  await sees("21–40 of 209");
  await tabTo(page.getByRole("link", { name: "Previous" }).first(), 15);
  await follow(() => page.keyboard.press("Enter"));
  await sees("1–20 of 209");

  await sees("from 0.01 USDC", ".card");

  // The page says what search did.
  await page.goto("/?q=dollars+to+euros");
  await sees("until its model has loaded", "#notes");
  await page.goto("/?q=forecast+under+0.01");
  await sees("“under 0.01” set no price limit", "#notes");
  await page.goto("/?q=forecast&page=10");
  await sees("The ranking stops at the best 200");
  await page.goto("/?q=parcel");
  await sees("Also pays someone else", ".card");
  await inspect("other-payee");

  // After Back, the form is that of the results.
  await page.goto("/?q=forecast&maxPrice=1");
  const before = await form();
  await page.getByRole("searchbox").fill("poem");
  await page.getByLabel("Kind").selectOption("mcp");
  await page.getByLabel("Up to").fill("$0,5");
  await press("Search");
  await sees("up to 0.5 USD");
  await page.goBack();
  await sees("Best matches for “forecast”");
  assert.equal(await form(), before);

  // Filters that the address sets are in the form, and survive it.
  await page.goto("/?asset=EURC&type=api&network=stellar:pubnet&maxPrice=1");
  await press("Search");
  assert.equal(await form(), "q=&type=api&network=stellar%3Apubnet&asset=EURC&maxPrice=1");
  await inspect("unknown-filters");
  await page.goto("/?asset=xlm&maxPrice=1");
  await press("Search");
  await sees("up to 1 XLM");
  for (const typed of [".01", "0,01", "$0.01"]) {
    await page.goto("/");
    await page.getByLabel("Up to").fill(typed);
    await press("Search");
    await sees("up to 0.01 USD");
  }
  await page.goto("/?q=forecast+under+2+cents&maxPrice=0.1");
  await sees("Follow my words", "#notes");
  await inspect("notes");

  // On a phone, no name or address is cut, and a tap beside a badge's note only closes it.
  await page.setViewportSize(phone);
  await page.goto("/");
  const cut = await page.locator(".card h3, .card .address").evaluateAll(all => all.filter(e => e.scrollWidth > e.clientWidth || e.scrollHeight > e.clientHeight).length);
  assert.equal(cut, 0, "names or addresses are cut");
  await page.locator(".card .badge").nth(1).tap();
  await sees("Souk asked the resource itself", ":popover-open");
  const note = await page.locator(":popover-open .panel").boundingBox();
  await page.touchscreen.tap(phone.width / 2, note.y + note.height + 60);
  await page.locator(":popover-open").waitFor({ state: "detached" });
  assert.equal(await page.evaluate(() => document.activeElement.localName === "a" || location.pathname !== "/"), false, "the tap reached a card");

  // A recheck's page reloads by itself until it leads to the new version.
  await openListing("parcels");
  await sees("Most buyers would pay someone else");
  const fields = await page.locator("#input .fields").innerText();
  for (const field of [/X-Account\s+header\s+required/, /to\.city\s+string\s+body\s+required\s+Where it goes/, /to\.kind\s+home \| office/]) assert.match(fields, field);
  await press("Ask for a recheck");
  await sees("A recheck is waiting");
  await page.request.post("/finish-check");
  await page.getByRole("link", { name: "See what is new" }).click();
  await sees("refused", ":target ins mark");
  await inspect("rechecked");

  for (const [name, example] of [["text", "A letter"], ["array", "Oslo"]]) {
    await openListing(name);
    await sees(example, "#input");
    await lacks("It declares no");
  }

  // What is wrong with a listing comes before its terms, in a visitor's words.
  for (const [name, notice] of [["failing", "It timed out."], ["gone", "The resource did not ask to be paid."], ["blocked", "Blocked by the operator"]]) {
    await openListing(name);
    await sees(notice, "#status:has(~ .listing)");
    await lacks(/quarantined|^settled$/i);
    assert.equal(await page.getByRole("button", { name: "Ask for a recheck" }).count(), name === "blocked" ? 0 : 1);
    await inspect(name);
  }

  assert.equal((await page.request.head("/")).status(), 200);
  await page.goto("/check/");
  await sees("Is your resource listed?");
  await page.goto("/nowhere");
  await sees("There is no page at this address");
  await inspect("missing");

  assert.deepEqual(faults, []);
} finally {
  await browser.close();
}

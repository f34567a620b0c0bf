// The seller of test/browser/seller_test.go opens the link that souk sales printed: node pages-books.mjs URL LINK
import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { browser, faults, follow, inspect, page, sees } from "./browser.mjs";

const [link] = process.argv.slice(3);

try {
  await page.goto(link);
  await sees("4 sales", ".figures");
  await sees("/repriced", ".routes");
  assert((await page.locator(".chart rect").last().boundingBox()).height > 50, "the chart shows no bar");
  await sees("What to fix", ".health:first-child");
  await inspect("books");

  await follow(() => page.getByRole("link", { name: "7 days" }).click());
  await sees("Last 7 days");
  const [download] = await Promise.all([page.waitForEvent("download"), page.getByRole("link", { name: "CSV" }).click()]);
  assert.equal((await readFile(await download.path(), "utf8")).trim().split("\n").length, 5);

  const [request] = await Promise.all([page.waitForRequest(/listings/), page.locator(".health a").first().click()]);
  assert(!request.headers().referer, "another page was told the link");

  await page.goto(link.slice(0, -4));
  await sees("This link has expired");
  assert.deepEqual(faults, []);
} finally {
  await browser.close();
}

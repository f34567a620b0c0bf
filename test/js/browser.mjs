// A visitor to the URL on the command line, in Chromium, with JavaScript off.
// With SCREENSHOTS set to a folder, inspect saves the page at each width and colour scheme.
import assert from "node:assert/strict";
import { chromium } from "playwright-core";

export const [souk] = process.argv.slice(2);
export const { CHROMIUM, SCREENSHOTS } = process.env;
export const browser = await chromium.launch({
  executablePath: CHROMIUM,
  args: ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
  // Playwright turns off the cache that visitors have on.
  ignoreDefaultArgs: ["--disable-back-forward-cache"],
});
export const page = await browser.newPage({ javaScriptEnabled: false, hasTouch: true, baseURL: souk });
page.setDefaultTimeout(60_000);

export const phone = { width: 360, height: 740 };

export const faults = [];
page.on("request", request => request.url().startsWith(souk + "/") || faults.push(`requested ${request.url()}`));
page.on("console", message => /Content Security Policy/i.test(message.text()) && faults.push(message.text()));

export const sees = (text, within = "main") => page.locator(within).getByText(text).filter({ visible: true }).first().waitFor();
export const lacks = async text => assert.equal(await page.locator("main").getByText(text).count(), 0, `${page.url()} says: ${text}`);
export const follow = async action => void (await Promise.all([page.waitForEvent("load"), action()]));
export const press = name => follow(() => page.getByRole("button", { name, exact: true }).click());
export const open = async name => {
  await page.goto("/");
  await follow(() => page.getByRole("link", { name }).click());
};

export async function check(url, { method = "GET", tool = "" } = {}) {
  await page.goto("/check");
  await page.getByLabel("Resource URL").fill(url);
  await page.getByLabel("HTTP method").selectOption(method);
  await page.getByLabel("Tool name").fill(tool);
  await press("Check");
}

// tabTo fails unless the keyboard reaches the element, and shows where it is.
export async function tabTo(locator, most = 60) {
  for (let presses = 0; presses < most; presses++) {
    await page.keyboard.press("Tab");
    if (await locator.evaluate(element => element === document.activeElement)) {
      const outlined = await locator.evaluate(e => [null, "::after"].some(part => getComputedStyle(e, part).outlineStyle !== "none"));
      return assert(outlined, `${locator} shows no focus`);
    }
  }
  assert.fail(`${most} presses of Tab do not reach ${locator}`);
}

// What is wrong with the page as drawn: overflow, unnamed controls, text that fails WCAG AA.
function flaws() {
  const luminance = colour => {
    const linear = colour.match(/[\d.]+/g).map(c => (c / 255 <= 0.04045 ? c / 255 / 12.92 : ((c / 255 + 0.055) / 1.055) ** 2.4));
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05;
  };
  const behind = e => (getComputedStyle(e).backgroundColor === "rgba(0, 0, 0, 0)" ? behind(e.parentElement) : getComputedStyle(e).backgroundColor);
  const found = new Set();
  if (document.documentElement.scrollWidth > innerWidth) found.add("it scrolls sideways");
  if (document.querySelectorAll("h1").length !== 1) found.add("it has no single h1");
  for (const e of document.querySelectorAll("input:not([type=hidden]), select")) {
    if (!e.ariaLabel && !e.labels.length) found.add(`${e.name} has no label`);
  }
  for (const e of document.body.querySelectorAll("*")) {
    if (![...e.childNodes].some(node => node.nodeType === Node.TEXT_NODE && node.data.trim())) continue;
    const ratio = luminance(getComputedStyle(e).color) / luminance(behind(e));
    if (Math.max(ratio, 1 / ratio) < 4.5) found.add(`${e.localName}.${e.className} has too little contrast`);
  }
  return [...found];
}

export async function inspect(name) {
  for (const [device, viewport] of Object.entries({ phone, desktop: { width: 1200, height: 760 } })) {
    await page.setViewportSize(viewport);
    for (const colorScheme of ["dark", "light"]) {
      await page.emulateMedia({ colorScheme });
      faults.push(...(await page.evaluate(flaws)).map(flaw => `${name}, ${device}, ${colorScheme}: ${flaw}`));
      if (SCREENSHOTS) await page.screenshot({ path: `${SCREENSHOTS}/${name}-${device}-${colorScheme}.png`, fullPage: name !== "reference" });
    }
  }
}

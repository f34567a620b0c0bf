// Serves the given items from Rail402's Bazaar, in memory and with BM25 alone, which is its quickest form:
// node rail402.mjs CHECKOUT ITEMS PORT. A POST to /touch stores a listing again, as a settlement would.
import "../../yardstick/offline.mjs";
import { createReadStream } from "node:fs";
import { createRequire } from "node:module";
import { resolve } from "node:path";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

const [checkout, items, port] = process.argv.slice(2);
const bazaar = pathToFileURL(resolve(checkout, "apps/bazaar") + "/");
const { serve } = createRequire(bazaar)("@hono/node-server");
const { CatalogStore } = await import(new URL("dist/catalog/store.js", bazaar));
const { Bm25Retriever } = await import(new URL("dist/search/index.js", bazaar));
const { createBazaarApp } = await import(new URL("dist/app.js", bazaar));

const store = new CatalogStore(new Bm25Retriever());
let last;
for await (const line of createInterface({ input: createReadStream(items) })) {
  const { souk, ...item } = JSON.parse(line);
  const quality = { totalSettlements: 1, uniquePayers: 1, firstSeenAt: item.lastUpdated };
  last = { ...item, toolName: souk.toolName, ownerPayTo: item.accepts[0].payTo, quality };
  store.upsert(last);
}
store.reindex();

const app = createBazaarApp({ store, startedAt: Date.now() });
app.post("/touch", context => {
  store.upsert(last);
  return context.text("ok");
});
serve({ fetch: app.fetch, port: Number(port), hostname: "127.0.0.1" });

import assert from "node:assert/strict";
import test from "node:test";
import { StellarFacilitatorClient, UptoStellarScheme } from "@souk402/x402-stellar/server";
import { FacilitatorResponseError } from "@x402/core/types";
import { serve } from "./fixtures.js";

const paymentOf = (scheme, network = "stellar:testnet") => ({ x402Version: 2, accepted: { scheme, network, amount: "500000" }, payload: {} });

async function startFacilitator(t, config = {}, answer = {}) {
  const calls = [];
  const url = await serve(t, (body, { headers }) => {
    calls.push({ amount: body?.paymentRequirements.amount, secret: headers["idempotency-key"], apiKey: headers.authorization });
    return { isValid: true, success: true, transaction: "", network: "stellar:testnet", ...answer };
  });
  return { calls, client: new StellarFacilitatorClient({ url, ...config }) };
}

test("each metered payment has one secret of its own, beside the API key", async (t) => {
  const key = { Authorization: "Bearer key" };
  const { calls, client } = await startFacilitator(t, { createAuthHeaders: async () => ({ verify: key, settle: key }) });
  for (const payment of [paymentOf("upto"), paymentOf("upto"), paymentOf("exact")]) {
    await client.verify(payment, payment.accepted);
    await client.settle(payment, payment.accepted);
  }
  const [one, , other] = calls.map((call) => call.secret);
  assert.notEqual(one, other);
  assert.deepEqual(calls.map((call) => call.secret), [one, one, other, other, undefined, undefined]);
  assert.ok(calls.every((call) => call.apiKey === "Bearer key"));
});

test("a charge is brought within the minimum and the ceiling", async (t) => {
  for (const [scheme, network, minCharge, charge, want] of [
    ["upto", "stellar:testnet", undefined, "7", "7"],
    ["upto", "stellar:testnet", undefined, "500001", "500000"],
    ["upto", "stellar:pubnet", undefined, "7", "10000"],
    ["upto", "stellar:pubnet", undefined, "0", "0"],
    ["upto", "stellar:pubnet", 100n, "7", "100"],
    ["upto", "stellar:pubnet", 900000n, "7", "500000"],
    ["batch-settlement", "stellar:pubnet", undefined, "7", "7"],
  ]) {
    const { calls, client } = await startFacilitator(t, { minCharge });
    const payment = paymentOf(scheme, network);
    await client.settle(payment, { ...payment.accepted, amount: charge });
    assert.equal(calls[0].amount, want);
  }
});

test("a settlement that stays pending is not called a refusal", async (t) => {
  const { client } = await startFacilitator(t, { retryForMs: 0 }, { success: false, errorReason: "settlement_pending" });
  const payment = paymentOf("upto");
  await assert.rejects(client.settle(payment, payment.accepted), FacilitatorResponseError);
});

test("the terms follow a rotated key", async (t) => {
  t.mock.timers.enable({ apis: ["Date"] });
  const kind = { x402Version: 2, scheme: "upto", network: "stellar:testnet", extra: { facilitator: "old" } };
  const { client } = await startFacilitator(t, {}, { kinds: [kind] });
  const [atStart] = (await client.getSupported()).kinds;
  const named = async () => (await new UptoStellarScheme(client).enhancePaymentRequirements({}, atStart)).extra.facilitator;
  kind.extra.facilitator = "new";
  assert.equal(await named(), "old");
  t.mock.timers.tick(61_000);
  assert.equal(await named(), "new");
});

test("a price is never rounded", async () => {
  const scheme = new UptoStellarScheme();
  assert.equal((await scheme.parsePrice("$0.0000001", "stellar:testnet")).amount, "1");
  assert.equal((await scheme.parsePrice(0.05, "stellar:pubnet")).amount, "500000");
  for (const price of ["$0", "$0.00000015", "-1", "1 XLM", "free", { asset: "C", amount: "0.5" }]) {
    await assert.rejects(scheme.parsePrice(price, "stellar:testnet"), undefined, JSON.stringify(price));
  }
});

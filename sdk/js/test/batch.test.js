import assert from "node:assert/strict";
import test from "node:test";
import { BatchSettlementStellarScheme, deriveSessionSecret } from "@souk402/x402-stellar/client";
import { Keypair, rpc, xdr } from "@stellar/stellar-sdk";
import { decodePaymentSignatureHeader, encodePaymentRequiredHeader } from "@x402/core/http";
import { wrapFetchWithPayment, x402Client } from "@x402/fetch";
import { authorize, i128, u32 } from "../dist/authorization.js";
import { Tally } from "../dist/batch/tally.js";
import { channelId, depositTree, message, newCallId, signVoucher, wasmHash } from "../dist/batch/wire.js";
import { passphrase } from "../dist/networks.js";
import { startNode, vectorsOf, walletOf, wasm } from "./fixtures.js";

const vectors = vectorsOf("batch-settlement.md");
const { channelConfig: config, settlementContract } = vectors;
const sessionSecret = deriveSessionSecret(walletOf(vectors.payerSeed).secret);
const sessionKey = Keypair.fromSecret(sessionSecret);
const id = vectors.vouchers[0].voucher.channelId;

test("the code's hash, the session key and the channel's id are the vectors'", () => {
  assert.equal(wasmHash, vectors.wasmHash);
  assert.equal(sessionKey.publicKey(), config.payerAuthorizer);
  assert.equal(channelId(passphrase(vectors.network), settlementContract, config), id);
});

test("a voucher and a refund are the vectors'", () => {
  for (const [i, purpose] of ["voucher", "refund"].entries()) {
    const { voucher, message: signed } = vectors.vouchers[i];
    assert.equal(message(purpose, voucher).toString("hex"), signed);
    assert.deepEqual(signVoucher(sessionKey, purpose, { ...voucher, signature: "" }), voucher);
  }
  assert.equal(newCallId(10000n, 1_800_000_000_000, Buffer.from([1, 2, 3, 4, 5, 6, 7, 8])), vectors.vouchers[0].voucher.callId);
});

test("a deposit is the vector's, byte for byte", async () => {
  const { nonce, expirationLedger, amount, authorization } = vectors.deposit;
  const tree = depositTree(settlementContract, config, BigInt(amount));
  assert.equal(await authorize(walletOf(vectors.payerSeed), passphrase(vectors.network), tree, expirationLedger, BigInt(nonce)), authorization);
});

const stateOf = (balance, totalClaimed = 0n, refundNonce = 0, withdrawRequestedAt = 0) =>
  xdr.ScVal.scvVec([i128(balance), i128(totalClaimed), u32(refundNonce), xdr.ScVal.scvU64(new xdr.Uint64(withdrawRequestedAt))]);
const extra = { areFeesSponsored: true, settlementContract, receiverAuthorizer: config.receiverAuthorizer, withdrawDelay: config.withdrawDelay, minDeposit: "1000" };
const terms = { scheme: "batch-settlement", network: vectors.network, asset: config.token, payTo: config.receiver, amount: "10", maxTimeoutSeconds: 60, extra };

async function newBuyer(t, state, options) {
  const node = Object.assign(await startNode(t, wasm(wasmHash)), { value: state });
  const wallet = walletOf(vectors.payerSeed);
  const scheme = new BatchSettlementStellarScheme(wallet, { url: node.url, sessionSecret, ...options });
  const pay = async (change, context = { maxAmountPerPayment: "5000" }) => (await scheme.createPaymentPayload(2, { ...terms, extra: { ...extra, ...change } }, context)).payload;
  const answer = (payload, context) => scheme.schemeHooks.onPaymentResponse({ paymentPayload: { payload, accepted: terms }, ...context });
  return { node, wallet, scheme, pay, answer, nextAmount: async () => (await pay()).voucher.maxClaimableAmount };
}

const channelState = (total) => ({ channelId: id, chargedCumulativeAmount: total, reservedAmount: "0" });
const receipt = ({ voucher }, chargedAmount, total) => ({ settleResponse: { success: true, extra: { commitmentId: voucher.callId, chargedAmount, channelState: channelState(total) } } });
const refusal = (error, extra) => ({ paymentRequired: { error, accepts: [{ extra }] } });
const correction = (total, { maxClaimableAmount, callId, signature }) =>
  refusal("invalid_batch_settlement_stellar_cumulative_amount_mismatch", { channelState: channelState(total), voucherState: { signedMaxClaimable: maxClaimableAmount, callId, signature } });
const oldVoucher = (key, refundNonce = "0") => signVoucher(key, "voucher", { channelId: id, refundNonce, maxClaimableAmount: "500", callId: newCallId(10n) });

test("nothing is signed for unknown code, or for a deposit that the buyer has not allowed", async (t) => {
  const { node, wallet, pay } = await newBuyer(t);
  await assert.rejects(pay({ minDeposit: "5001" }), /wants a deposit of 5001/);
  await assert.rejects(pay({}, {}), /wants a deposit of 1000/);
  await assert.rejects(pay({ withdrawDelay: 8 * 86400 }), /maxWithdrawDelay/);
  await assert.rejects(pay({ withdrawDelay: "60" }), /withdrawDelay must be/);
  node.code = wasm("00".repeat(32));
  await assert.rejects(pay(), /unknown code/);
  assert.deepEqual(wallet.signed, []);
});

test("the buyer's own deposit replaces the seller's minimum, and bounds it", async (t) => {
  const { pay } = await newBuyer(t, undefined, { deposit: 9000n });
  await assert.rejects(pay({ minDeposit: "9001" }), /wants a deposit/);
  assert.equal((await pay()).deposit.amount, "9000");
});

test("a node that lags causes no second deposit", async (t) => {
  const { node, pay, answer } = await newBuyer(t);
  const [first, second] = [await pay(), pay()];
  await answer(first, receipt(first, "10", "10"));
  setTimeout(() => (node.value = stateOf(1000n)), 100);
  assert.deepEqual([first.type, (await second).type], ["deposit", "voucher"]);
});

// A call of ceiling 10 gets each answer. What does the next call sign for?
for (const [name, answerTo, want] of [
  ["a receipt for less", (call) => receipt(call, "3", "3"), "13"],
  ["a receipt with an inflated total", (call) => receipt(call, "3", "900"), "13"],
  ["a receipt above the ceiling", (call) => receipt(call, "900", "900"), "20"],
  ["another call's receipt", () => receipt({ voucher: { callId: "00" } }, "0", "0"), "20"],
  ["no receipt", () => ({}), "20"],
  ["a refusal", () => refusal("insufficient_funds"), "10"],
  ["a refusal of a used voucher", () => refusal("invalid_batch_settlement_stellar_voucher_used"), "20"],
  ["a pending settlement", () => ({ settleResponse: { success: false, errorReason: "settlement_pending" } }), "20"],
  ["a proven correction", () => correction("400", oldVoucher(sessionKey)), "410"],
  ["a correction above its voucher", () => correction("501", oldVoucher(sessionKey)), "10"],
  ["a correction by another key", () => correction("400", oldVoucher(Keypair.random())), "10"],
  ["a correction from another opening", () => correction("400", oldVoucher(sessionKey, "7")), "10"],
  ["a malformed correction", () => correction("400", { maxClaimableAmount: "500", callId: 5, signature: null }), "10"],
]) {
  test(`after ${name}, the next voucher is for ${want}`, async (t) => {
    const { pay, answer, nextAmount } = await newBuyer(t, stateOf(1000n));
    const call = await pay();
    await answer(call, answerTo(call));
    assert.equal(await nextAmount(), want);
  });
}

test("only a call that ran alone lowers the count to its receipt's total", async (t) => {
  const { pay, answer, nextAmount } = await newBuyer(t, stateOf(1000n));
  const first = await pay();
  await answer(first, receipt(first, "0", "0"));
  for (const call of [await pay(), await pay()]) await answer(call, receipt(call, "10", "0"));
  const alone = await pay();
  assert.equal(alone.voucher.maxClaimableAmount, "30");
  await answer(alone, receipt(alone, "10", "12"));
  assert.equal(await nextAmount(), "22");
});

test("a correction finds that the channel was closed and opened again", async (t) => {
  const { node, scheme, pay, answer } = await newBuyer(t, stateOf(1000n));
  const call = await pay();
  node.value = stateOf(1070n, 70n, 1);
  assert.deepEqual(await answer(call, correction("400", oldVoucher(sessionKey))), { recovered: true });
  const { refundNonce, maxClaimableAmount } = (await scheme.createPaymentPayload(2, terms)).payload.voucher;
  assert.deepEqual([refundNonce, maxClaimableAmount], ["1", "80"]);
});

test("a seller that shows a refused voucher as a debt gets no higher one from the official buyer", async (t) => {
  const { scheme } = await newBuyer(t, stateOf(1000n));
  const signed = [];
  const seller = async (request) => {
    const header = request.headers.get("PAYMENT-SIGNATURE");
    const voucher = header && decodePaymentSignatureHeader(header).payload.voucher;
    if (voucher) signed.push(voucher.maxClaimableAmount);
    const demand = voucher ? correction(voucher.maxClaimableAmount, voucher).paymentRequired : { accepts: [terms] };
    return new Response(null, { status: 402, headers: { "PAYMENT-REQUIRED": encodePaymentRequiredHeader({ x402Version: 2, ...demand }) } });
  };
  const buy = wrapFetchWithPayment(seller, new x402Client().register(terms.network, scheme));
  for (let i = 0; i < 3; i++) await buy("http://127.0.0.1/");
  assert.deepEqual(signed, ["10", "10", "20", "20", "30", "30"]);
});

test("after a restart, calls wait for the first to show what is owed", async (t) => {
  const { pay, answer } = await newBuyer(t, stateOf(1000n));
  const earlier = signVoucher(sessionKey, "voucher", { channelId: id, refundNonce: "0", maxClaimableAmount: "10", callId: newCallId(10n, Date.now() - 1000) });
  const [first, second] = [await pay(), pay()];
  await answer(first, correction("10", earlier));
  assert.equal((await second).voucher.maxClaimableAmount, "20");
});

test("closing says so if the seller's terms lead to no channel", async (t) => {
  const { scheme } = await newBuyer(t);
  const headers = { "PAYMENT-REQUIRED": encodePaymentRequiredHeader({ x402Version: 2, accepts: [terms] }) };
  t.mock.method(globalThis, "fetch", async () => new Response(null, { status: 402, headers }));
  await assert.rejects(scheme.close("http://127.0.0.1/"), /no channel was opened on the terms/);
});

test("a withdrawal that has nothing left to take must still be finished", async (t) => {
  const { node, wallet, scheme } = await newBuyer(t, stateOf(10n, 10n));
  wallet.signTransaction = assert.fail;
  const getAccount = t.mock.method(rpc.Server.prototype, "getAccount", () => Promise.reject(new Error("a transaction was begun")));
  assert.equal(await scheme.withdraw(terms), "done");
  node.value = stateOf(10n, 10n, 0, 1);
  await assert.rejects(scheme.withdraw(terms), /a transaction was begun/);
  assert.equal(getAccount.mock.callCount(), 1);
});

test("whatever a seller answers, no voucher is for more than the calls' ceilings", () => {
  let seed = 1;
  const random = (below) => (seed = (seed * 48271) % 2147483647) % below;
  const upTo = (most) => BigInt(random(Number(most) + 1));
  for (let run = 0; run < 200; run++) {
    const balance = 10n ** 9n;
    const tally = new Tally({ balance, totalClaimed: 0n });
    // Half of the runs follow a restart, and the seller holds a voucher from before it.
    let ceilings = run % 2 ? upTo(5000n) : 0n;
    const [inFlight, refused, vouchers] = [[], [], [{ amount: ceilings, signedMs: 0.5 }]];
    for (let now = 1; now <= 100; now++) {
      const action = random(6);
      const shown = vouchers[random(vouchers.length || 1)];
      if (action < 2) {
        const isRetry = action === 1 && refused.length > 0;
        inFlight.push(isRetry ? refused.pop() : 1n + upTo(99n));
        if (!isRetry) ceilings += inFlight.at(-1);
        vouchers.push({ amount: tally.start(inFlight.at(-1), isRetry, now), signedMs: now });
        assert.ok(vouchers.at(-1).amount <= ceilings, `run ${run}, step ${now}`);
      } else if (action < 4 && inFlight.length > 0) {
        const [ceiling] = inFlight.splice(random(inFlight.length), 1);
        tally.finish(ceiling, action === 2 ? upTo(ceiling) : undefined);
        if (action === 3) refused.push(ceiling);
        else if (random(3) === 0) tally.lower(upTo(ceilings));
      } else if (shown && action === 4) {
        tally.raise(random(2) ? shown.amount : upTo(shown.amount), shown);
      } else if (shown) {
        tally.observe({ balance, totalClaimed: upTo(shown.amount) });
      }
    }
  }
});

import assert from "node:assert/strict";
import test from "node:test";
import { xdr } from "@stellar/stellar-sdk";
import { authorize } from "../dist/authorization.js";
import { passphrase } from "../dist/networks.js";
import { UptoStellarScheme, settleTree, wasmHash } from "../dist/upto/client.js";
import { startNode, vectorsOf, walletOf, wasm } from "./fixtures.js";

const vectors = vectorsOf("upto.md");
const [first, second] = vectors.cases;
const treeOf = (c) => settleTree({ ...vectors, ...c, contract: vectors.settlementContract, ceiling: BigInt(c.maxAmount) });
const extra = { areFeesSponsored: true, settlementContract: vectors.settlementContract, facilitator: vectors.facilitator };
const terms = { scheme: "upto", network: vectors.network, asset: vectors.asset, payTo: first.payTo, amount: first.maxAmount, maxTimeoutSeconds: 61, extra };

test("the code's hash is the binding's", () => assert.equal(wasmHash, vectors.wasmHash));

test("an authorization is the vector's, byte for byte", async () => {
  const wallet = walletOf(vectors.payerSeed);
  assert.equal(await authorize(wallet, passphrase(vectors.network), treeOf(first), first.deadline, BigInt(first.nonce)), first.payload.authorization);
  assert.deepEqual(wallet.signed, [first.signaturePayload]);
});

// The plug-in signs only ADDRESS credentials. Those of ADDRESS_V2 have the same length, and the tree follows them.
test("the tree for an M address and a large ceiling is the vector's", () => {
  const tree = treeOf(second).toXDR();
  const start = Buffer.from(first.payload.authorization, "base64").length - treeOf(first).toXDR().length;
  assert.deepEqual(tree, Buffer.from(second.payload.authorization, "base64").subarray(start));
});

test("a payment lasts as long as its terms ask, up to an hour", async (t) => {
  const scheme = new UptoStellarScheme(walletOf(vectors.payerSeed), await startNode(t, wasm(wasmHash)));
  for (const [maxTimeoutSeconds, deadline] of [[61, 1013], [1e9, 1720]]) {
    const { payload } = await scheme.createPaymentPayload(2, { ...terms, maxTimeoutSeconds });
    const entry = xdr.SorobanAuthorizationEntry.fromXDR(payload.authorization, "base64");
    assert.equal(entry.credentials().address().signatureExpirationLedger(), deadline);
    assert.deepEqual(entry.rootInvocation().toXDR(), treeOf({ ...first, deadline }).toXDR());
  }
});

for (const [name, code, message] of [
  ["other Wasm", wasm("00".repeat(32)), /unknown code/],
  ["an asset's contract", xdr.ContractExecutable.contractExecutableStellarAsset(), /unknown code/],
  ["no contract", undefined, /knows no contract/],
]) {
  test(`nothing is signed for ${name}`, async (t) => {
    const wallet = walletOf(vectors.payerSeed);
    await assert.rejects(new UptoStellarScheme(wallet, await startNode(t, code)).createPaymentPayload(2, terms), message);
    assert.deepEqual(wallet.signed, []);
  });
}

test("bad terms are named, and nothing is signed", async (t) => {
  const wallet = walletOf(vectors.payerSeed);
  const scheme = new UptoStellarScheme(wallet, await startNode(t, wasm(wasmHash)));
  for (const [change, message] of [
    ...["0", "-1", "0.5", "0x10", "", 5, (2n ** 127n).toString()].map((amount) => [{ amount }, /amount must be/]),
    [{ network: "stellar:futurenet" }, /neither/],
    [{ asset: vectors.payer }, /asset must be a C address/],
    [{ payTo: "nobody" }, /payTo must be/],
    [{ maxTimeoutSeconds: 0 }, /maxTimeoutSeconds/],
    [{ extra: undefined }, /areFeesSponsored/],
    [{ extra: { ...extra, settlementContract: vectors.payer } }, /settlementContract must be a C address/],
    [{ extra: { ...extra, facilitator: vectors.payer } }, /must not be the payer/],
  ]) {
    await assert.rejects(scheme.createPaymentPayload(2, { ...terms, ...change }), message);
  }
  assert.deepEqual(wallet.signed, []);
});

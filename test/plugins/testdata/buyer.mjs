// The official buyer with the plug-ins, as a server that a test gives orders to. Settings: PORT and RPC_URL.
// POST /ORDER takes {secret, account, url}, and answers {status, body, receipt, payment} or {error}.
import { BatchSettlementStellarScheme, UptoStellarScheme, deriveSessionSecret } from "@souk402/x402-stellar/client";
import { Keypair, nativeToScVal, xdr } from "@stellar/stellar-sdk";
import { decodePaymentResponseHeader, wrapFetchWithPayment, x402Client } from "@x402/fetch";
import { createEd25519Signer } from "@x402/stellar";
import express from "express";

const network = "stellar:testnet";

function signerOf({ secret, account }) {
  if (!account) return createEd25519Signer(secret, network);
  const key = Keypair.fromSecret(secret);
  const type = { public_key: ["symbol"], signature: ["symbol"] };
  const signatureOf = (payload) => nativeToScVal({ public_key: key.rawPublicKey(), signature: key.sign(payload) }, { type });
  const signPayload = async (payload) => xdr.ScVal.scvVec([signatureOf(payload)]).toXDR("base64");
  return { address: account, signPayload };
}

const buyers = new Map();

function buyerOf(order) {
  if (!buyers.has(order.secret)) {
    const signer = signerOf(order);
    const url = process.env.RPC_URL;
    const batch = new BatchSettlementStellarScheme(signer, { url, sessionSecret: deriveSessionSecret(order.secret) });
    const buyer = { batch, client: new x402Client().register(network, new UptoStellarScheme(signer, { url })).register(network, batch) };
    buyer.client.onAfterPaymentCreation(({ selectedRequirements }) => (buyer.terms = selectedRequirements));
    buyers.set(order.secret, buyer);
  }
  return buyers.get(order.secret);
}

async function pay(order) {
  let payment;
  function send(request) {
    payment = request.headers.get("PAYMENT-SIGNATURE") ?? "";
    return fetch(request);
  }
  const response = await wrapFetchWithPayment(send, buyerOf(order).client)(order.url);
  const receipt = response.headers.get("PAYMENT-RESPONSE");
  return { status: response.status, body: await response.text(), receipt: receipt && decodePaymentResponseHeader(receipt), payment };
}

const orders = {
  pay,
  close: async (order) => ({ body: await buyerOf(order).batch.close(order.url) }),
  withdraw: async (order) => ({ body: await buyerOf(order).batch.withdraw(buyerOf(order).terms) }),
  forget: async ({ secret }) => ({ body: String(buyers.delete(secret)) }),
};

express()
  .get("/health", (_req, res) => res.end())
  .post("/:order", express.json(), async (req, res) => res.json(await orders[req.params.order](req.body).catch((error) => ({ error: error.message }))))
  .listen(process.env.PORT, "127.0.0.1");

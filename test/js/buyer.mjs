// A stock @x402/fetch buyer: node buyer.mjs URL [METHOD [JSON_BODY]]
// Settings: PAYER_SECRET, and RPC_URL, which must be https (see NODE_EXTRA_CA_CERTS).
// With RESEND=n it sends the same payment again, up to n times, until it gets the resource.
// With UPLOAD=path it sends that file as the form field "file".
// Prints {status, headers, body, base64, payment, signature}.
import "./offline.mjs";
import { openAsBlob } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { decodePaymentResponseHeader, wrapFetchWithPayment, x402Client } from "@x402/fetch";
import { createEd25519Signer } from "@x402/stellar";
import { ExactStellarScheme } from "@x402/stellar/exact/client";

const { PAYER_SECRET, RPC_URL, UPLOAD, RESEND = 0 } = process.env;
const [url, method = "GET", body] = process.argv.slice(2);
const network = "stellar:testnet";

const client = new x402Client().register(network, new ExactStellarScheme(createEd25519Signer(PAYER_SECRET, network), { url: RPC_URL }));
// The spend controls know no Stellar asset at this version of @x402/stellar.
client.setSpendControls(false);

let signature;
async function send(request) {
  signature = request.headers.get("PAYMENT-SIGNATURE");
  for (let left = signature ? Number(RESEND) : 0; ; left--) {
    const response = await fetch(request.clone());
    if (response.ok || left === 0) return response;
    await sleep(250);
  }
}

const pay = wrapFetchWithPayment((input, init) => send(new Request(input, init)), client);
const form = UPLOAD && new FormData();
form?.append("file", await openAsBlob(UPLOAD), "upload.bin");
const response = await pay(url, { method, body: form ?? body, headers: body && { "content-type": "application/json" } });
const bytes = Buffer.from(await response.arrayBuffer());
const receipt = response.headers.get("PAYMENT-RESPONSE");
console.log(JSON.stringify({
  status: response.status,
  headers: Object.fromEntries(response.headers),
  body: bytes.toString(),
  base64: bytes.toString("base64"),
  payment: receipt && decodePaymentResponseHeader(receipt),
  signature,
}));

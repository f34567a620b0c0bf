// A stock @x402/fetch buyer that stays running. It prints "ready", then buys each URL that it reads, and prints the body.
// Settings: PAYER_SECRET, and RPC_URL, which must be https (see NODE_EXTRA_CA_CERTS).
import "./offline.mjs";
import { createInterface } from "node:readline";
import { wrapFetchWithPayment, x402Client } from "@x402/fetch";
import { createEd25519Signer } from "@x402/stellar";
import { ExactStellarScheme } from "@x402/stellar/exact/client";

const { PAYER_SECRET, RPC_URL } = process.env;
const network = "stellar:testnet";

const client = new x402Client().register(network, new ExactStellarScheme(createEd25519Signer(PAYER_SECRET, network), { url: RPC_URL }));
// The spend controls know no Stellar asset at this version of @x402/stellar.
client.setSpendControls(false);

const pay = wrapFetchWithPayment(fetch, client);
console.log("ready");
for await (const url of createInterface({ input: process.stdin })) {
  console.log(await (await pay(url)).text());
}

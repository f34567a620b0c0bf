import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { Keypair, hash, xdr } from "@stellar/stellar-sdk";

/** The test vectors of a binding's page, which are its last block of JSON. */
export function vectorsOf(page) {
  const text = readFileSync(new URL(`../../../docs/${page}`, import.meta.url), "utf8");
  return JSON.parse([...text.matchAll(/```json\n(.*?)```/gs)].at(-1)[1]);
}

/** A wallet that records the hashes it has signed. */
export function walletOf(seed) {
  const key = Keypair.fromRawEd25519Seed(Buffer.from(seed, "hex"));
  const signed = [];
  async function signAuthEntry(preimage) {
    const payload = hash(Buffer.from(preimage, "base64"));
    signed.push(payload.toString("hex"));
    return { signedAuthEntry: key.sign(payload).toString("base64") };
  }
  return { address: key.publicKey(), secret: key.secret(), signed, signAuthEntry };
}

/** Serves JSON on loopback until the test ends. */
export async function serve(t, answer) {
  const server = createServer(async (request, response) => {
    const body = request.method === "POST" ? await json(request) : undefined;
    response.setHeader("Content-Type", "application/json").end(JSON.stringify(answer(body, request)));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close());
  return `http://127.0.0.1:${server.address().port}`;
}

export const wasm = (hex) => xdr.ContractExecutable.contractExecutableWasm(Buffer.from(hex, "hex"));

/** An RPC node at ledger 1000. Every contract runs its `code`, and any other entry holds its `value`. */
export async function startNode(t, code) {
  const node = { code, value: undefined };
  function entry(key) {
    const data = xdr.LedgerKey.fromXDR(key, "base64").contractData();
    const isInstance = data.key().switch().name === "scvLedgerKeyContractInstance";
    const val = isInstance ? node.code && xdr.ScVal.scvContractInstance(new xdr.ScContractInstance({ executable: node.code, storage: null })) : node.value;
    if (!val) return [];
    const stored = new xdr.ContractDataEntry({ ext: new xdr.ExtensionPoint(0), contract: data.contract(), key: data.key(), durability: data.durability(), val });
    return [{ key, xdr: xdr.LedgerEntryData.contractData(stored).toXDR("base64") }];
  }
  node.url = await serve(t, ({ id, params }) => ({ jsonrpc: "2.0", id, result: { latestLedger: 1000, entries: params.keys.flatMap(entry) } }));
  return node;
}

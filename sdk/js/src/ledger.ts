import { Address, rpc, xdr } from "@stellar/stellar-sdk";

export interface RpcOptions {
  /** A Stellar RPC node that you trust, since it vouches for the contract's code. It must be HTTPS, unless it is on this machine. */
  url: string;
}

export function connect({ url }: RpcOptions): rpc.Server {
  const server = new rpc.Server(url, { allowHttp: ["127.0.0.1", "[::1]", "localhost"].includes(new URL(url).hostname) });
  server.httpClient.defaults.timeout = 30_000;
  return server;
}

/** Reads the latest ledger's number and, given a key, one of a contract's entries. It throws unless the contract runs the given code. */
export async function readContract(server: rpc.Server, contract: string, wasmHash: string, key?: xdr.ScVal): Promise<{ latestLedger: number; value?: xdr.ScVal }> {
  const instanceKey = xdr.ScVal.scvLedgerKeyContractInstance();
  const ledgerKey = (key: xdr.ScVal) =>
    xdr.LedgerKey.contractData(new xdr.LedgerKeyContractData({ contract: new Address(contract).toScAddress(), key, durability: xdr.ContractDataDurability.persistent() }));
  const { entries, latestLedger } = await server.getLedgerEntries(...(key ? [instanceKey, key] : [instanceKey]).map(ledgerKey));
  const valueOf = (key: xdr.ScVal) => entries.find((entry) => entry.key.toXDR().equals(ledgerKey(key).toXDR()))?.val.contractData().val();

  const code = valueOf(instanceKey)?.instance().executable();
  if (!code) throw new Error(`the RPC node knows no contract ${contract}`);
  if (code.switch().name !== "contractExecutableWasm" || code.wasmHash().toString("hex") !== wasmHash) {
    throw new Error(`the contract ${contract} runs unknown code, so nothing was signed`);
  }
  return { latestLedger, value: key && valueOf(key) };
}

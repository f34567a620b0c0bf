export type { CustomSigner, Signer, WalletSigner } from "./authorization.js";
export type { RpcOptions } from "./ledger.js";
export { UptoStellarScheme } from "./upto/client.js";

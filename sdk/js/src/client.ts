export type { CustomSigner, Signer, WalletSigner } from "./authorization.js";
export { type BatchSettlementOptions, BatchSettlementStellarScheme, deriveSessionSecret } from "./batch/client.js";
export type { RpcOptions } from "./ledger.js";
export { UptoStellarScheme } from "./upto/client.js";

import { StrKey } from "@stellar/stellar-sdk";
import type { PaymentRequirements } from "@x402/core/types";
import { positiveAmount } from "./amount.js";
import { passphrase } from "./networks.js";

const ledgerSeconds = 5;
/** No seller gets an authorization that lives longer. */
const longestTimeoutSeconds = 3600;

/** What a seller's terms say under either scheme, once checked. */
export interface Terms {
  passphrase: string;
  contract: string;
  asset: string;
  ceiling: bigint;
  timeoutSeconds: number;
}

export function checkTerms({ network, asset, amount, maxTimeoutSeconds, extra }: PaymentRequirements): Terms {
  if (extra?.areFeesSponsored !== true) throw new Error("extra.areFeesSponsored must be true");
  if (!Number.isInteger(maxTimeoutSeconds) || maxTimeoutSeconds <= 0) throw new Error("maxTimeoutSeconds must be an integer above zero");
  return {
    passphrase: passphrase(network),
    contract: checkAddress("extra.settlementContract", extra.settlementContract, "C"),
    asset: checkAddress("asset", asset, "C"),
    ceiling: positiveAmount("amount", amount),
    timeoutSeconds: Math.min(maxTimeoutSeconds, longestTimeoutSeconds),
  };
}

const addressKinds = {
  G: (text: string) => StrKey.isValidEd25519PublicKey(text),
  C: (text: string) => StrKey.isValidContract(text),
  M: (text: string) => StrKey.isValidMed25519PublicKey(text),
};

export function checkAddress(name: string, value: unknown, ...kinds: (keyof typeof addressKinds)[]): string {
  if (typeof value === "string" && kinds.some((kind) => addressKinds[kind](value))) return value;
  throw new Error(`${name} must be a ${kinds.join(" or ")} address, not ${JSON.stringify(value)}`);
}

/** The last ledger of an authorization that is signed now. */
export function deadline(terms: Terms, latestLedger: number): number {
  return latestLedger + Math.ceil(terms.timeoutSeconds / ledgerSeconds);
}

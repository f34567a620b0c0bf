import { StellarSchemeServer } from "../scheme-server.js";

/** Lets an `x402ResourceServer` offer a ceiling. A handler sets the charge with `setSettlementOverrides`. */
export class UptoStellarScheme extends StellarSchemeServer {
  readonly scheme = "upto";

  protected extra({ areFeesSponsored, settlementContract, facilitator }: Record<string, unknown>) {
    return { areFeesSponsored, settlementContract, facilitator };
  }
}

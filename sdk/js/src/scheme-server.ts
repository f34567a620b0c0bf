import type { AssetAmount, Network, PaymentRequirements, Price, SchemeNetworkServer, SupportedKind } from "@x402/core/types";
import { convertToTokenAmount, parseMoney } from "@x402/core/utils";
import { positiveAmount } from "./amount.js";
import type { StellarFacilitatorClient } from "./facilitator.js";
import { findDefaultAsset, usdc } from "./networks.js";

/** What the sellers' plug-ins share: prices, and verifying before the work and settling after it. */
export abstract class StellarSchemeServer implements SchemeNetworkServer {
  abstract readonly scheme: string;
  readonly defaultAssetTransferMethod = "default";
  readonly paymentFlows = { default: { supported: ["authorization"], default: "authorization" } } as const;

  /** @param facilitator The client that the resource server was given. */
  constructor(protected readonly facilitator: StellarFacilitatorClient) {}

  /** The members of the terms' `extra` that come from the facilitator's. */
  protected abstract extra(supported: Record<string, unknown>, requirements: PaymentRequirements): Record<string, unknown>;

  async parsePrice(price: Price, network: Network): Promise<AssetAmount> {
    if (typeof price === "object") {
      positiveAmount("a price's amount", price.amount);
      return price;
    }
    const { asset, decimals, symbol } = usdc(network);
    const money = parseMoney(price);
    const amount = convertToTokenAmount(money.amount, decimals);
    const [, fraction = ""] = money.amount.split(".");
    if ((money.symbol ?? symbol) !== symbol || amount === "0" || /[1-9]/.test(fraction.slice(decimals))) {
      throw new Error(`the price ${price} must be in dollars, above zero, with at most ${decimals} decimals; give any other as {asset, amount}`);
    }
    return { asset, amount };
  }

  getAssetDecimals(asset: string, network: Network): number | undefined {
    return findDefaultAsset(asset, network)?.decimals;
  }

  async enhancePaymentRequirements(requirements: PaymentRequirements, kind: SupportedKind): Promise<PaymentRequirements> {
    const supported = await this.facilitator.latestExtra(kind);
    return { ...requirements, extra: { ...requirements.extra, ...this.extra(supported, requirements) } };
  }
}

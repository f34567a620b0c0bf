import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { type FacilitatorConfig, HTTPFacilitatorClient } from "@x402/core/server";
import {
  FacilitatorResponseError,
  type PaymentPayload,
  type PaymentRequirements,
  SettleError,
  type SettleResponse,
  type SupportedKind,
  type SupportedResponse,
  type VerifyResponse,
} from "@x402/core/types";
import { max, min, parseAmount } from "./amount.js";

const meteredSchemes = ["upto", "batch-settlement"];
const undecidedReasons = ["settlement_pending", "unexpected_settle_error"];
const supportedLifeMs = 60_000;

export interface StellarFacilitatorConfig extends FacilitatorConfig {
  url: string;
  /** How long to go on repeating a settlement whose answer is lost or pending. The default is two minutes. */
  retryForMs?: number;
  /** The least `upto` charge that the facilitator settles, in base units. The default is Souk's: 10000 on pubnet, and 1 on testnet. */
  minCharge?: bigint;
}

/**
 * An `HTTPFacilitatorClient` that claims each `upto` or `batch-settlement` payment for a secret of its own,
 * so that nobody else can choose the charge. Payments of other schemes pass through unchanged.
 */
export class StellarFacilitatorClient extends HTTPFacilitatorClient {
  readonly #config: StellarFacilitatorConfig;
  // By the identity of `accepted`, which lasts from /verify to /settle. A replayed payment is another object, so it gets another secret.
  readonly #claimants = new WeakMap<object, HTTPFacilitatorClient>();
  #kinds: SupportedKind[] = [];
  #kindsAskedAt = 0;

  constructor(config: StellarFacilitatorConfig) {
    if (!config.url) throw new Error("the facilitator's url is required");
    super(config);
    this.#config = config;
  }

  override async getSupported(): Promise<SupportedResponse> {
    this.#kindsAskedAt = Date.now();
    const supported = await super.getSupported();
    this.#kinds = supported.kinds;
    return supported;
  }

  /** A kind's latest `extra`. The middleware asks only at its start, and the facilitator's account changes when its key is rotated. */
  async latestExtra({ x402Version, scheme, network, extra }: SupportedKind): Promise<Record<string, unknown>> {
    if (Date.now() - this.#kindsAskedAt > supportedLifeMs) {
      await this.getSupported().catch((error: unknown) => console.warn("[x402] keeping the facilitator's last terms:", error));
    }
    return this.#kinds.find((kind) => kind.x402Version === x402Version && kind.scheme === scheme && kind.network === network)?.extra ?? extra ?? {};
  }

  override verify(payment: PaymentPayload, requirements: PaymentRequirements): Promise<VerifyResponse> {
    return isMetered(requirements) ? this.#claimant(payment).verify(payment, requirements) : super.verify(payment, requirements);
  }

  override async settle(payment: PaymentPayload, requirements: PaymentRequirements): Promise<SettleResponse> {
    if (!isMetered(requirements)) return super.settle(payment, requirements);
    const charge = { ...requirements, amount: this.#withinBounds(requirements.amount, payment.accepted) };

    // Only this secret can collect the success, and it ends with this request.
    const giveUpAt = Date.now() + (this.#config.retryForMs ?? 120_000);
    for (let pauseMs = 100; ; pauseMs = Math.min(2 * pauseMs, 5000)) {
      let cause: string;
      try {
        const answer = await this.#claimant(payment).settle(payment, charge);
        cause = answer.errorReason ?? "";
        if (!undecidedReasons.includes(cause)) return answer;
      } catch (error) {
        if (error instanceof SettleError && error.statusCode === 400) throw error;
        cause = String(error);
      }
      // This type makes the middleware answer 502. A 402 would invite the buyer to pay again.
      if (Date.now() >= giveUpAt) throw new FacilitatorResponseError(`the settlement's outcome is unknown: ${cause}`);
      await sleep(pauseMs);
    }
  }

  /** Frees a verified voucher's ceiling. It tries once, since the reservation also ends by itself. */
  cancel(payment: PaymentPayload, pendingId: unknown): Promise<SettleResponse> {
    return this.#claimant(payment).settle({ ...payment, payload: { ...payment.payload, pendingId, cancel: true } }, { ...payment.accepted, amount: "0" });
  }

  /** The work is done, so a charge that is out of bounds earns the nearest bound, and not a refusal. */
  #withinBounds(amount: string, { scheme, network, amount: ceiling }: PaymentRequirements): string {
    const charge = parseAmount(amount);
    if (!charge) return amount;
    const least = scheme === "upto" ? (this.#config.minCharge ?? (network === "stellar:pubnet" ? 10_000n : 1n)) : 1n;
    return min(max(charge, least), BigInt(ceiling)).toString();
  }

  #claimant({ accepted }: PaymentPayload): HTTPFacilitatorClient {
    let claimant = this.#claimants.get(accepted);
    if (!claimant) {
      const secret = randomBytes(32).toString("hex");
      const headers = async (route: string) => ({ ...(await this.createAuthHeaders(route)).headers, "Idempotency-Key": secret });
      claimant = new HTTPFacilitatorClient({ ...this.#config, createAuthHeaders: async () => ({ verify: await headers("verify"), settle: await headers("settle") }) });
      this.#claimants.set(accepted, claimant);
    }
    return claimant;
  }
}

function isMetered({ scheme, network }: PaymentRequirements): boolean {
  return network.startsWith("stellar:") && meteredSchemes.includes(scheme);
}

import { createHmac } from "node:crypto";
import { Keypair } from "@stellar/stellar-sdk";
import { decodePaymentRequiredHeader, decodePaymentResponseHeader, encodePaymentSignatureHeader } from "@x402/core/http";
import type { PaymentPayloadContext, PaymentPayloadResult, PaymentRequirements, SchemeClientHooks, SchemeNetworkClient } from "@x402/core/types";
import { max, positiveAmount } from "../amount.js";
import type { Signer } from "../authorization.js";
import { type RpcOptions, connect } from "../ledger.js";
import { findDefaultAsset } from "../networks.js";
import { type Terms, checkAddress, checkTerms } from "../terms.js";
import type { Answer } from "./answers.js";
import { type Buyer, Channel, type Payload } from "./channel.js";
import { channelId } from "./wire.js";
import { withdraw } from "./withdraw.js";

const day = 86_400;

export interface BatchSettlementOptions extends RpcOptions {
  /** The secret key (S…) that signs vouchers. A channel can be found again only with it, so keep it, or use `deriveSessionSecret`. */
  sessionSecret: string;
  /** How much to deposit at a time, in base units. The default is the seller's minimum, if the spend controls would allow it as a payment. */
  deposit?: bigint;
  /** The longest that you will wait to withdraw alone, in seconds. The default is a week. */
  maxWithdrawDelay?: number;
}

/** The session key that Souk's wallet derives from the same secret key. */
export function deriveSessionSecret(payerSecret: string): string {
  const seed = createHmac("sha256", Keypair.fromSecret(payerSecret).rawSecretKey()).update("x402 batch-settlement session key").digest();
  return Keypair.fromRawEd25519Seed(seed).secret();
}

/** Lets an `x402Client` pay with vouchers, from a payment channel to each seller that it opens and tops up as needed. */
export class BatchSettlementStellarScheme implements SchemeNetworkClient {
  readonly scheme = "batch-settlement";
  readonly findDefaultAsset = findDefaultAsset;
  readonly #buyer: Buyer;
  readonly #options: BatchSettlementOptions;
  readonly #channels = new Map<string, Channel>();
  /** The official buyer pays the very same terms again after a correction. */
  readonly #corrected = new WeakSet<PaymentRequirements>();

  constructor(signer: Signer, options: BatchSettlementOptions) {
    if (!options.sessionSecret) throw new Error("sessionSecret is required: see deriveSessionSecret");
    this.#buyer = { signer, sessionKey: Keypair.fromSecret(options.sessionSecret), rpc: connect(options) };
    this.#options = options;
  }

  readonly schemeHooks: SchemeClientHooks = {
    onPaymentResponse: async (answer) => {
      const { voucher } = answer.paymentPayload.payload as Payload;
      if (!(await this.#channels.get(voucher.channelId)?.finish(voucher.callId, answer))) return undefined;
      this.#corrected.add(answer.paymentPayload.accepted);
      return { recovered: true };
    },
  };

  async createPaymentPayload(x402Version: number, requirements: PaymentRequirements, context?: PaymentPayloadContext): Promise<PaymentPayloadResult> {
    const { channel, terms } = this.#channelFor(requirements);
    const payload = await channel.pay(terms, this.#corrected.delete(requirements), () => this.#chooseDeposit(requirements, channel, terms, context?.maxAmountPerPayment));
    return { x402Version, payload };
  }

  /**
   * Closes the channels that a resource's terms lead to: the seller is paid, and the rest is refunded. The arguments are those of `fetch`.
   * It throws if there is no such channel to close, as when the terms have changed since the deposit.
   */
  async close(input: string | URL | Request, init?: RequestInit): Promise<void> {
    const request = new Request(input, init);
    const { paymentRequired: demand } = await send(request.clone());
    const options = demand?.accepts.filter(({ scheme, network }) => scheme === this.scheme && network.startsWith("stellar:"));
    if (!demand || !options?.length) throw new Error(`${request.url} does not offer ${this.scheme} on Stellar`);

    let found = false;
    for (const accepted of options) {
      const { channel, terms } = this.#channelFor(accepted);
      const wasOpened = await channel.close(terms, (payload) => {
        const refund = request.clone();
        refund.headers.set("PAYMENT-SIGNATURE", encodePaymentSignatureHeader({ x402Version: 2, resource: demand.resource, accepted, payload }));
        return send(refund);
      });
      found ||= wasOpened;
    }
    if (!found) throw new Error(`no channel was opened on the terms that ${request.url} now offers: if they have changed, withdraw with those of the deposit`);
  }

  /** Takes back the escrow without the seller or the facilitator, given the terms of a deposit. Call it again after their `withdrawDelay`, until it is done. */
  async withdraw(requirements: PaymentRequirements): Promise<"waiting" | "done"> {
    const { channel, terms } = this.#channelFor(requirements);
    return withdraw(this.#buyer, channel, terms);
  }

  #channelFor(requirements: PaymentRequirements): { channel: Channel; terms: Terms } {
    const terms = checkTerms(requirements);
    const { receiverAuthorizer, withdrawDelay } = requirements.extra;
    if (typeof withdrawDelay !== "number" || !Number.isInteger(withdrawDelay) || withdrawDelay < 0 || withdrawDelay > 30 * day) {
      throw new Error("extra.withdrawDelay must be a whole number of seconds, and 30 days at most");
    }
    const config = {
      payer: this.#buyer.signer.address,
      payerAuthorizer: this.#buyer.sessionKey.publicKey(),
      receiver: checkAddress("payTo", requirements.payTo, "G", "C"),
      receiverAuthorizer: checkAddress("extra.receiverAuthorizer", receiverAuthorizer, "G"),
      token: terms.asset,
      withdrawDelay,
      salt: "00".repeat(32),
    };
    const id = channelId(terms.passphrase, terms.contract, config);
    const channel = this.#channels.get(id) ?? new Channel(this.#buyer, terms.contract, id, config);
    this.#channels.set(id, channel);
    return { channel, terms };
  }

  #chooseDeposit({ extra }: PaymentRequirements, { config }: Channel, { ceiling }: Terms, spendLimit: string | undefined): bigint {
    const { deposit, maxWithdrawDelay = 7 * day } = this.#options;
    if (config.withdrawDelay > maxWithdrawDelay) throw new Error(`the seller's withdrawDelay of ${config.withdrawDelay} s is above maxWithdrawDelay`);
    const least = max(positiveAmount("extra.minDeposit", extra.minDeposit), ceiling);
    if (least > (deposit ?? BigInt(spendLimit ?? 0))) throw new Error(`the seller wants a deposit of ${least} base units: set the option "deposit" to allow that much`);
    return deposit ?? least;
  }
}

async function send(request: Request): Promise<Answer> {
  const { headers, body, status } = await fetch(request);
  await body?.cancel();
  const receipt = headers.get("PAYMENT-RESPONSE");
  if (receipt) return { settleResponse: decodePaymentResponseHeader(receipt) };
  const demand = status === 402 && headers.get("PAYMENT-REQUIRED");
  return demand ? { paymentRequired: decodePaymentRequiredHeader(demand) } : {};
}

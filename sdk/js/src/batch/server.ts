import type { PaymentPayload, PaymentRequirements, SchemeNetworkServer, SchemeServerHooks } from "@x402/core/types";
import { max, parseAmount } from "../amount.js";
import { StellarSchemeServer } from "../scheme-server.js";
import { checkAddress } from "../terms.js";

/** Lets an `x402ResourceServer` take vouchers. It keeps no state between requests: the facilitator does. */
export class BatchSettlementStellarScheme extends StellarSchemeServer {
  readonly scheme = "batch-settlement";
  /** The `extra` of /verify's answer, for as long as a payment's request lasts. */
  readonly #verdicts = new WeakMap<object, Record<string, unknown>>();

  protected extra({ areFeesSponsored, settlementContract, receiverAuthorizer, withdrawDelay, minDeposits }: Record<string, unknown>, terms: PaymentRequirements) {
    checkAddress("a payment channel's payTo", terms.payTo, "G", "C");
    const sponsored = parseAmount((minDeposits as Record<string, unknown> | undefined)?.[terms.asset]) ?? 0n;
    const minDeposit = max(sponsored, BigInt(terms.amount)).toString();
    return { areFeesSponsored, settlementContract, receiverAuthorizer, withdrawDelay, voucherManager: "facilitator", minDeposit };
  }

  readonly schemeHooks: SchemeServerHooks = {
    onAfterVerify: async ({ paymentPayload, result }) => {
      this.#verdicts.set(paymentPayload, result.extra ?? {});
      return result.isValid && paymentPayload.payload.type === "refund" ? { skipHandler: true } : undefined;
    },
    onVerifiedPaymentCanceled: async ({ paymentPayload }) => {
      const pendingId = this.#verdicts.get(paymentPayload)?.pendingId;
      if (pendingId) await this.facilitator.cancel(paymentPayload as PaymentPayload, pendingId);
    },
  };

  readonly enrichSettlementPayload: SchemeNetworkServer["enrichSettlementPayload"] = async ({ paymentPayload }) => ({
    pendingId: this.#verdicts.get(paymentPayload)?.pendingId,
  });

  /** Passes the facilitator's correction on to a buyer who has lost count. */
  readonly enrichPaymentRequiredResponse: SchemeNetworkServer["enrichPaymentRequiredResponse"] = async ({ paymentPayload, requirements }) => {
    const { channelState, voucherState } = (paymentPayload && this.#verdicts.get(paymentPayload)) ?? {};
    if (!paymentPayload || !channelState) return;
    const { network, asset, payTo } = paymentPayload.accepted;
    const isOfChannel = (option: PaymentRequirements) => option.scheme === this.scheme && option.network === network && option.asset === asset && option.payTo === payTo;
    return requirements.map((option) => (isOfChannel(option) ? { ...option, extra: { ...option.extra, channelState, voucherState } } : option));
  };
}

// What a seller's answer says about a call. Any member may be missing, or false.
import type { PaymentResponseContext } from "@x402/core/client";
import type { PaymentRequired, SettleResponse } from "@x402/core/types";
import { parseAmount } from "../amount.js";

export type Answer = Pick<PaymentResponseContext, "settleResponse" | "paymentRequired">;

const prefix = "invalid_batch_settlement_stellar_";
const correctiveReasons = [`${prefix}cumulative_amount_mismatch`, `${prefix}cumulative_exceeds_balance`];
const perhapsChargedReasons = [`${prefix}voucher_used`, "settle_exact_stellar_already_settled", "settlement_pending"];

const member = (value: unknown, name: string) => (value as Record<string, unknown> | null | undefined)?.[name];

export function refusalOf({ settleResponse, paymentRequired }: Answer): string | undefined {
  if (paymentRequired) return paymentRequired.error ?? "";
  return settleResponse?.success === false ? (settleResponse.errorReason ?? "") : undefined;
}

export const isCorrective = (answer: Answer) => correctiveReasons.includes(refusalOf(answer) ?? "");

export function isFreeRefusal(answer: Answer): boolean {
  const reason = refusalOf(answer);
  return reason !== undefined && !perhapsChargedReasons.includes(reason);
}

/** A `channelState`'s charges and reserved ceilings. */
function totalOf(channelState: unknown): bigint | undefined {
  const charged = parseAmount(member(channelState, "chargedCumulativeAmount"));
  const reserved = parseAmount(member(channelState, "reservedAmount"));
  return charged === undefined || reserved === undefined ? undefined : charged + reserved;
}

export function receiptOf(settlement: SettleResponse | undefined, callId: string, ceiling: bigint) {
  if (!settlement?.success || settlement.extra?.commitmentId !== callId) return undefined;
  const charge = parseAmount(settlement.extra.chargedAmount);
  return charge === undefined || charge > ceiling ? undefined : { charge, total: totalOf(settlement.extra.channelState) };
}

/** A 402's total for a channel, with the voucher that is said to cover it. The caller must check the signature. */
export function correctionOf(demand: PaymentRequired | undefined, channelId: string) {
  const options: unknown[] = Array.isArray(demand?.accepts) ? demand.accepts : [];
  const extra = options.map((option) => member(option, "extra")).find((extra) => member(member(extra, "channelState"), "channelId") === channelId);
  const total = totalOf(member(extra, "channelState"));
  const [signedMax, callId, signature] = ["signedMaxClaimable", "callId", "signature"].map((name) => member(member(extra, "voucherState"), name));
  const signed = parseAmount(signedMax);
  if (total === undefined || signed === undefined || total > signed || !isHex(callId, 32) || !isHex(signature, 64)) return undefined;
  return { total, maxClaimableAmount: signed.toString(), callId, signature };
}

function isHex(value: unknown, size: number): value is string {
  return typeof value === "string" && value.length === 2 * size && /^[0-9a-f]*$/.test(value);
}

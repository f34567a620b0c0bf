import { max, min } from "../amount.js";
import type { ChannelState } from "./wire.js";

/** A buyer's arithmetic for a channel, from one opening to its closing. */
export class Tally {
  readonly refundNonce: number;
  #balance: bigint;
  /** The most that finished calls have cost. */
  #charged: bigint;
  /** The sum of the other calls' ceilings. */
  #inFlight = 0n;
  /** What the calls so far would cost at their ceilings. No voucher is for more. */
  #limit: bigint;
  #lastSignedMs = 0;
  /** The latest stretch with no voucher that ended with no call in flight. */
  #pauseMs: [number, number] = [0, 0];
  /** The ceilings of the calls since that pause that are in flight or were refused. They are added to a missed total only once. */
  #unserved = 0n;

  constructor({ refundNonce, balance, totalClaimed }: ChannelState) {
    this.refundNonce = refundNonce;
    this.#balance = balance;
    this.#charged = this.#limit = totalClaimed;
  }

  get balance(): bigint {
    return this.#balance;
  }

  /** How much must be deposited before a call can start. */
  shortfall(ceiling: bigint): bigint {
    return max(0n, this.#charged + this.#inFlight + ceiling - this.#balance);
  }

  /** Returns the amount to sign for. A retry replaces a voucher that was refused, so it does not raise the limit. */
  start(ceiling: bigint, isRetry: boolean, nowMs: number): bigint {
    if (!isRetry && this.#inFlight === 0n) [this.#pauseMs, this.#unserved] = [[this.#lastSignedMs, nowMs], 0n];
    if (!isRetry) this.#unserved += ceiling;
    // If the clock has been set back, this voucher could pass for a missed one.
    if (nowMs < this.#pauseMs[1]) this.#pauseMs = [0, 0];
    this.#lastSignedMs = Math.max(this.#lastSignedMs, nowMs);

    this.#inFlight += ceiling;
    this.#limit = max(this.#limit + (isRetry ? 0n : ceiling), this.#inFlight);
    this.lower(this.#limit - this.#inFlight);
    return this.#charged + this.#inFlight;
  }

  /** Makes room for the retry of a call that started before the channel last closed. */
  takeOver(ceiling: bigint): void {
    this.#limit += ceiling;
    this.#unserved += ceiling;
  }

  /** Ends a call. One that was refused has no charge. */
  finish(ceiling: bigint, charge?: bigint): void {
    this.#inFlight -= ceiling;
    if (charge === undefined) return;
    this.#unserved = max(0n, this.#unserved - ceiling);
    this.#charged += charge;
  }

  lower(total: bigint): void {
    this.#charged = min(this.#charged, total);
  }

  /** Takes in a total that one of our vouchers proves, or the chain. Only proof of calls that were missed raises the limit. */
  raise(total: bigint, proof = { amount: total, signedMs: 0 }): void {
    const [from, to] = this.#pauseMs;
    // The new limit does not depend on the charges, which a seller can lower in order to have the same calls added again.
    if (proof.amount > this.#limit || (from < proof.signedMs && proof.signedMs < to)) {
      [this.#limit, this.#unserved] = [max(this.#limit, total + this.#unserved), 0n];
    }
    this.#charged = max(this.#charged, min(total, this.#limit - this.#inFlight));
  }

  /** Takes in a reading of the chain, perhaps from a node that lags. */
  observe({ balance, totalClaimed }: ChannelState): void {
    this.#balance = max(this.#balance, balance);
    this.raise(totalClaimed);
    this.lower(this.#balance);
  }
}

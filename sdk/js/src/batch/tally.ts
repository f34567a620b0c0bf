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
  /** The highest amount that is known to have been signed for. */
  #signed: bigint;

  constructor({ refundNonce, balance, totalClaimed }: ChannelState) {
    this.refundNonce = refundNonce;
    this.#balance = balance;
    this.#charged = this.#signed = totalClaimed;
  }

  get balance(): bigint {
    return this.#balance;
  }

  /** How much must be deposited before a call can start. */
  shortfall(ceiling: bigint): bigint {
    return max(0n, this.#charged + this.#inFlight + ceiling - this.#balance);
  }

  /** Returns the amount to sign for. */
  start(ceiling: bigint): bigint {
    this.#inFlight += ceiling;
    const amount = this.#charged + this.#inFlight;
    this.#signed = max(this.#signed, amount);
    return amount;
  }

  finish(ceiling: bigint, charge: bigint): void {
    this.#inFlight -= ceiling;
    this.#charged += charge;
  }

  lower(total: bigint): void {
    this.#charged = min(this.#charged, total);
  }

  /** Takes in a total that the chain or one of our vouchers proves. */
  raise(total: bigint): void {
    // A total within `signed` may include the calls in flight. If each correction counted them again, N calls could cost N² ceilings.
    this.#charged = max(this.#charged, total > this.#signed ? total : min(total, this.#signed - this.#inFlight));
    this.#signed = max(this.#signed, this.#charged + this.#inFlight);
  }

  /** Takes in a reading of the chain, perhaps from a node that lags. */
  observe({ balance, totalClaimed }: ChannelState): void {
    this.#balance = max(this.#balance, balance);
    this.raise(totalClaimed);
    this.lower(this.#balance);
  }
}

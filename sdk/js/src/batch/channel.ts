import { setTimeout as sleep } from "node:timers/promises";
import type { Keypair, rpc } from "@stellar/stellar-sdk";
import { type Signer, authorize, bytes } from "../authorization.js";
import { readContract } from "../ledger.js";
import { type Terms, deadline } from "../terms.js";
import { type Answer, correctionOf, isCorrective, isFreeRefusal, receiptOf, refusalOf } from "./answers.js";
import { Tally } from "./tally.js";
import { type ChannelConfig, type ChannelState, type Voucher, depositTree, message, newCallId, parseState, signVoucher, signedAtMs, wasmHash } from "./wire.js";

/** How long a voucher may wait to be shown. */
const voucherLifeMs = 120_000;
/** How long to wait for other calls' answers. The official buyer does not tell a plug-in of a request that failed. */
const answerWaitMs = 60_000;
/** How far our node may lag behind the facilitator's. */
const nodeLagMs = 10_000;

export interface Buyer {
  signer: Signer;
  sessionKey: Keypair;
  rpc: rpc.Server;
}

export type Payload = {
  type: "voucher" | "deposit" | "refund";
  channelConfig: ChannelConfig;
  voucher: Voucher;
  deposit?: { amount: string; authorization: string };
};

interface Call {
  tally: Tally;
  ceiling: bigint;
  isRetry: boolean;
  overlapped: boolean;
  timer: NodeJS.Timeout;
  succeeded?: boolean;
}

/** A buyer's side of one payment channel, which its parallel calls share. */
export class Channel {
  #tally?: Tally;
  readonly #calls = new Map<string, Call>();
  #lastDeposit?: { callId: string; call: Call; balanceBefore: bigint };
  #closing = false;
  /** Set while earlier calls may have left charges that no answer has shown. Only a call that goes alone can learn of them. */
  #recovering = false;
  #queue: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly buyer: Buyer,
    private readonly contract: string,
    readonly id: string,
    readonly config: ChannelConfig,
  ) {}

  /** Starts a call. `chooseDeposit` is asked only if the escrow is short, and may refuse by throwing. */
  async pay(terms: Terms, isRetry: boolean, chooseDeposit: () => bigint): Promise<Payload> {
    const voucherIfCovered = () => (!this.#closing && this.#tally?.shortfall(terms.ceiling) === 0n ? this.#start("voucher", this.#tally, terms, isRetry) : undefined);
    return (
      (this.#recovering ? undefined : voucherIfCovered()) ??
      this.#inTurn(async () => {
        if (!(await until(() => !this.#recovering || this.#calls.size === 0, answerWaitMs))) this.#recovering = false;
        await this.#awaitLastDeposit();
        const covered = voucherIfCovered();
        if (covered) return covered;
        const { tally, state, latestLedger } = await this.read();
        if (state.withdrawRequestedAt) throw new Error(`the channel ${this.id} is being withdrawn, and takes no payments`);
        return voucherIfCovered() ?? this.#deposit(tally, terms, isRetry, chooseDeposit(), latestLedger);
      })
    );
  }

  /** Ends a call, and tells whether a new voucher may pass where this one did not. */
  async finish(callId: string, answer: Answer): Promise<boolean> {
    // The chain is read while the call is in flight, so that no other call finds the channel idle but uncorrected.
    const latest = isCorrective(answer) ? await this.read().catch(() => undefined) : undefined;
    const call = this.#calls.get(callId);
    if (!call) return false;
    this.#calls.delete(callId);
    clearTimeout(call.timer);

    const receipt = receiptOf(answer.settleResponse, callId, call.ceiling);
    call.succeeded = receipt !== undefined;
    call.tally.finish(call.ceiling, receipt?.charge ?? (isFreeRefusal(answer) ? undefined : call.ceiling));
    if (receipt?.total !== undefined && !call.overlapped) call.tally.lower(receipt.total);
    if (latest && latest.tally !== call.tally) latest.tally.takeOver(call.ceiling);
    const corrected = latest !== undefined && this.#correct(latest.tally, latest.state, answer);
    this.#recovering &&= !call.succeeded && !corrected;
    return latest !== undefined && !call.isRetry;
  }

  /** Sends a refund once the calls in flight have ended, and resolves when the chain shows that no escrow is left. It tells whether the channel was ever opened. */
  close(terms: Terms, send: (payload: Payload) => Promise<Answer>): Promise<boolean> {
    return this.#inTurn(async () => {
      this.#closing = true;
      try {
        await this.#awaitLastDeposit();
        await until(() => this.#calls.size === 0, answerWaitMs);
        return await this.#refund({ ...terms, ceiling: 0n }, send);
      } finally {
        this.#closing = false;
      }
    });
  }

  /** Reads the channel from the chain. It throws unless the contract runs the known code. */
  async read(): Promise<{ tally: Tally; state: ChannelState; latestLedger: number }> {
    const { value, latestLedger } = await readContract(this.buyer.rpc, this.contract, wasmHash, bytes(Buffer.from(this.id, "hex")));
    const state = parseState(value);
    if (!this.#tally) this.#recovering = state.balance > state.totalClaimed;
    if (!this.#tally || state.refundNonce > this.#tally.refundNonce) this.#tally = new Tally(state);
    if (state.refundNonce === this.#tally.refundNonce) this.#tally.observe(state);
    return { tally: this.#tally, state, latestLedger };
  }

  /** Takes in a corrective 402, and tells whether it was proven. */
  #correct(tally: Tally, state: ChannelState, { paymentRequired }: Answer): boolean {
    // When the state was read, the refused call's ceiling still held the tally down.
    if (state.refundNonce === tally.refundNonce) tally.observe(state);
    const correction = correctionOf(paymentRequired, this.id);
    if (!correction) return false;
    const signed = message("voucher", { ...correction, channelId: this.id, refundNonce: String(tally.refundNonce) });
    const proven = this.buyer.sessionKey.verify(signed, Buffer.from(correction.signature, "hex"));
    if (proven) tally.raise(correction.total, { amount: BigInt(correction.maxClaimableAmount), signedMs: signedAtMs(correction.callId) });
    return proven;
  }

  #start(type: Payload["type"], tally: Tally, { ceiling, timeoutSeconds }: Terms, isRetry = false): Payload {
    const callId = newCallId(ceiling);
    const timer = setTimeout(() => void this.finish(callId, {}), voucherLifeMs + 1000 * timeoutSeconds).unref();
    // Any call after the oldest was marked when it started.
    const [oldest] = this.#calls.values();
    if (oldest) oldest.overlapped = true;
    this.#calls.set(callId, { tally, ceiling, isRetry, overlapped: oldest !== undefined, timer });

    const unsigned = { channelId: this.id, refundNonce: String(tally.refundNonce), maxClaimableAmount: tally.start(ceiling, isRetry, signedAtMs(callId)).toString(), callId };
    return { type, channelConfig: this.config, voucher: signVoucher(this.buyer.sessionKey, type === "refund" ? "refund" : "voucher", unsigned) };
  }

  async #deposit(tally: Tally, terms: Terms, isRetry: boolean, amount: bigint, latestLedger: number): Promise<Payload> {
    if (!(await until(() => tally.shortfall(terms.ceiling) <= amount, answerWaitMs))) throw new Error(`a deposit of ${amount} would not cover the calls in flight`);
    if (tally.shortfall(terms.ceiling) === 0n) return this.#start("voucher", tally, terms, isRetry);

    const authorization = await authorize(this.buyer.signer, terms.passphrase, depositTree(this.contract, this.config, amount), deadline(terms, latestLedger));
    const payload = this.#start("deposit", tally, terms, isRetry);
    const { callId } = payload.voucher;
    this.#lastDeposit = { callId, call: this.#calls.get(callId)!, balanceBefore: tally.balance };
    return { ...payload, deposit: { amount: amount.toString(), authorization } };
  }

  async #awaitLastDeposit(): Promise<void> {
    if (!this.#lastDeposit) return;
    const { callId, call, balanceBefore } = this.#lastDeposit;
    this.#lastDeposit = undefined;
    await until(() => !this.#calls.has(callId), answerWaitMs);
    if (call.succeeded) await this.#awaitChain((state) => state.balance > balanceBefore || state.refundNonce > call.tally.refundNonce, nodeLagMs);
  }

  async #refund(terms: Terms, send: (payload: Payload) => Promise<Answer>): Promise<boolean> {
    for (let corrections = 0; ; corrections++) {
      const { tally, state } = await this.read();
      if (state.balance === state.totalClaimed) return state.balance > 0n || state.refundNonce > 0;

      const payload = this.#start("refund", tally, terms);
      // If the answer is lost, the chain still tells.
      const answer = await send(payload).catch(() => ({}));
      if ((await this.finish(payload.voucher.callId, answer)) && corrections < 2) continue;
      if (isFreeRefusal(answer)) throw new Error(`the seller did not close the channel: ${JSON.stringify(refusalOf(answer))}`);
      if (await this.#awaitChain(({ refundNonce }) => refundNonce > tally.refundNonce, answerWaitMs)) return true;
      throw new Error(`the chain does not show the channel ${this.id} as closed`);
    }
  }

  #awaitChain(condition: (state: ChannelState) => boolean, timeoutMs: number): Promise<boolean> {
    return until(async () => condition((await this.read()).state), timeoutMs, 500);
  }

  /** Deposits and closings go one at a time. */
  #inTurn<T>(work: () => Promise<T>): Promise<T> {
    const result = this.#queue.then(work);
    this.#queue = result.catch(() => undefined);
    return result;
  }
}

async function until(condition: () => boolean | Promise<boolean>, timeoutMs: number, everyMs = 10): Promise<boolean> {
  const giveUpAt = Date.now() + timeoutMs;
  while (!(await condition())) {
    if (Date.now() >= giveUpAt) return false;
    await sleep(everyMs);
  }
  return true;
}

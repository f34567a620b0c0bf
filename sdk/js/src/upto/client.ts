import type { rpc } from "@stellar/stellar-sdk";
import type { PaymentPayloadResult, PaymentRequirements, SchemeNetworkClient } from "@x402/core/types";
import { type Signer, address, authorize, i128, invocation, u32 } from "../authorization.js";
import { type RpcOptions, connect, readContract } from "../ledger.js";
import { findDefaultAsset } from "../networks.js";
import { checkAddress, checkTerms, deadline } from "../terms.js";

export const wasmHash = "a6a26bbb7a73687f5fb3c40fa2e48946f73df8c85f51580ab6362b503542500d";

interface Grant {
  contract: string;
  asset: string;
  payer: string;
  payTo: string;
  ceiling: bigint;
  validAfter: number;
  deadline: number;
  facilitator: string;
}

/** The calls that a payer authorizes: a settlement of any amount, and the allowance that it sets and clears. */
export function settleTree({ contract, asset, payer, payTo, ceiling, validAfter, deadline, facilitator }: Grant) {
  const approve = (amount: bigint, until: number) => invocation(asset, "approve", [address(payer), address(contract), i128(amount), u32(until)]);
  const args = [address(asset), address(payTo), i128(ceiling), u32(validAfter), u32(deadline), address(facilitator)];
  return invocation(contract, "settle", args, approve(ceiling, deadline), approve(0n, 0));
}

/** Lets an `x402Client` authorize a ceiling, of which the seller settles what the call cost. */
export class UptoStellarScheme implements SchemeNetworkClient {
  readonly scheme = "upto";
  readonly findDefaultAsset = findDefaultAsset;
  readonly #signer: Signer;
  readonly #rpc: rpc.Server;

  constructor(signer: Signer, options: RpcOptions) {
    this.#signer = signer;
    this.#rpc = connect(options);
  }

  async createPaymentPayload(x402Version: number, requirements: PaymentRequirements): Promise<PaymentPayloadResult> {
    const terms = checkTerms(requirements);
    const payer = this.#signer.address;
    const payTo = checkAddress("payTo", requirements.payTo, "G", "C", "M");
    const facilitator = checkAddress("extra.facilitator", requirements.extra.facilitator, "G");
    if (facilitator === payer) throw new Error("extra.facilitator must not be the payer");

    const { latestLedger } = await readContract(this.#rpc, terms.contract, wasmHash);
    const grant = { ...terms, payer, payTo, facilitator, validAfter: 0, deadline: deadline(terms, latestLedger) };
    return { x402Version, payload: { authorization: await authorize(this.#signer, terms.passphrase, settleTree(grant), grant.deadline) } };
  }
}

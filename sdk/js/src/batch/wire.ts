// The bytes that the binding defines: a channel's id and state, a voucher's message, and a deposit's tree.
import { randomBytes } from "node:crypto";
import { type Keypair, StrKey, hash, scValToNative, xdr } from "@stellar/stellar-sdk";
import { address, bytes, i128, invocation, networkId, struct, u32 } from "../authorization.js";

export const wasmHash = "808c6e93d24cc038cd72469551471332eaccf2f779ffb3bd2ed8dafbb8de11a5";

export interface ChannelConfig {
  payer: string;
  payerAuthorizer: string;
  receiver: string;
  receiverAuthorizer: string;
  token: string;
  withdrawDelay: number;
  salt: string;
}

export interface ChannelState {
  balance: bigint;
  totalClaimed: bigint;
  refundNonce: number;
  withdrawRequestedAt: bigint;
}

export interface Voucher {
  channelId: string;
  refundNonce: string;
  maxClaimableAmount: string;
  callId: string;
  signature: string;
}

type Purpose = "voucher" | "refund";
type UnsignedVoucher = Omit<Voucher, "signature">;

export function configValue(config: ChannelConfig): xdr.ScVal {
  return struct({
    payer: address(config.payer),
    payer_authorizer: bytes(StrKey.decodeEd25519PublicKey(config.payerAuthorizer)),
    receiver: address(config.receiver),
    receiver_authorizer: address(config.receiverAuthorizer),
    salt: bytes(Buffer.from(config.salt, "hex")),
    token: address(config.token),
    withdraw_delay: u32(config.withdrawDelay),
  });
}

export function channelId(passphrase: string, contract: string, config: ChannelConfig): string {
  return hash(xdr.ScVal.scvVec([bytes(networkId(passphrase)), address(contract), configValue(config)]).toXDR()).toString("hex");
}

export function parseState(value: xdr.ScVal | undefined): ChannelState {
  const [balance, totalClaimed, refundNonce, withdrawRequestedAt] = value ? (scValToNative(value) as [bigint, bigint, number, bigint]) : [0n, 0n, 0, 0n];
  return { balance, totalClaimed, refundNonce, withdrawRequestedAt };
}

export function depositTree(contract: string, config: ChannelConfig, amount: bigint) {
  const transfer = invocation(config.token, "transfer", [address(config.payer), address(contract), i128(amount)]);
  return invocation(contract, "deposit", [configValue(config), i128(amount)], transfer);
}

const bigEndian = (value: bigint | string | number, size: number) => BigInt(value).toString(16).padStart(2 * size, "0");

export function newCallId(ceiling: bigint, nowMs = Date.now(), random = randomBytes(8)): string {
  return bigEndian(nowMs, 8) + random.toString("hex") + bigEndian(ceiling, 16);
}

export const signedAtMs = (callId: string): number => parseInt(callId.slice(0, 16), 16);

export function message(purpose: Purpose, { channelId, refundNonce, maxClaimableAmount, callId }: UnsignedVoucher): Buffer {
  const fields = channelId + bigEndian(refundNonce, 4) + bigEndian(maxClaimableAmount, 16) + callId;
  return Buffer.concat([Buffer.from(`x402 batch-settlement ${purpose}`), Buffer.from(fields, "hex")]);
}

export function signVoucher(sessionKey: Keypair, purpose: Purpose, voucher: UnsignedVoucher): Voucher {
  return { ...voucher, signature: sessionKey.sign(message(purpose, voucher)).toString("hex") };
}

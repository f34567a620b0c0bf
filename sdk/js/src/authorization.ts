import { randomBytes } from "node:crypto";
import { Address, Keypair, hash, nativeToScVal, xdr } from "@stellar/stellar-sdk";

/** A G account's SEP-43 signer: a wallet, or `createEd25519Signer` of `@x402/stellar`. */
export interface WalletSigner {
  address: string;
  signAuthEntry(preimage: string, options?: { networkPassphrase?: string; address?: string }): Promise<{ signedAuthEntry: string; signerAddress?: string }>;
  /** Needed only to withdraw from a payment channel alone. */
  signTransaction?(envelope: string, options?: { networkPassphrase?: string; address?: string }): Promise<{ signedTxXdr: string }>;
}

/** A smart account, or a G account that needs several keys. */
export interface CustomSigner {
  address: string;
  /** Returns the credentials' signature for a 32-byte signature payload, as an `ScVal` in base64 XDR. */
  signPayload(payload: Uint8Array): Promise<string>;
}

export type Signer = WalletSigner | CustomSigner;

export const address = (text: string) => new Address(text).toScVal();
export const i128 = (amount: bigint) => nativeToScVal(amount, { type: "i128" });
export const u32 = (value: number) => xdr.ScVal.scvU32(value);
export const bytes = (value: Buffer) => xdr.ScVal.scvBytes(value);
export const networkId = (passphrase: string) => hash(Buffer.from(passphrase));

/** A contract's struct. The host wants its members in the order of their names. */
export function struct(members: Record<string, xdr.ScVal>): xdr.ScVal {
  return xdr.ScVal.scvMap(Object.entries(members).map(([name, val]) => new xdr.ScMapEntry({ key: xdr.ScVal.scvSymbol(name), val })));
}

export function invocation(contract: string, functionName: string, args: xdr.ScVal[], ...subInvocations: xdr.SorobanAuthorizedInvocation[]) {
  const call = new xdr.InvokeContractArgs({ contractAddress: new Address(contract).toScAddress(), functionName, args });
  return new xdr.SorobanAuthorizedInvocation({ function: xdr.SorobanAuthorizedFunction.sorobanAuthorizedFunctionTypeContractFn(call), subInvocations });
}

/** Signs a tree of calls with `ADDRESS` credentials, and returns the entry in base64 XDR. */
export async function authorize(
  signer: Signer,
  passphrase: string,
  tree: xdr.SorobanAuthorizedInvocation,
  signatureExpirationLedger: number,
  nonce = randomBytes(8).readBigInt64BE(),
): Promise<string> {
  const once = { nonce: xdr.Int64.fromString(nonce.toString()), signatureExpirationLedger };
  const preimage = xdr.HashIdPreimage.envelopeTypeSorobanAuthorization(
    new xdr.HashIdPreimageSorobanAuthorization({ ...once, networkId: networkId(passphrase), invocation: tree }),
  );
  const signature = await sign(signer, passphrase, preimage.toXDR());
  const credentials = new xdr.SorobanAddressCredentials({ ...once, address: new Address(signer.address).toScAddress(), signature });
  return new xdr.SorobanAuthorizationEntry({ credentials: xdr.SorobanCredentials.sorobanCredentialsAddress(credentials), rootInvocation: tree }).toXDR("base64");
}

async function sign(signer: Signer, networkPassphrase: string, preimage: Buffer): Promise<xdr.ScVal> {
  if ("signPayload" in signer) return xdr.ScVal.fromXDR(await signer.signPayload(hash(preimage)), "base64");

  const { signedAuthEntry, signerAddress = signer.address } = await signer.signAuthEntry(preimage.toString("base64"), { networkPassphrase, address: signer.address });
  if (!signedAuthEntry) throw new Error("the wallet did not sign the payment");
  const publicKey = Keypair.fromPublicKey(signerAddress).rawPublicKey();
  return xdr.ScVal.scvVec([struct({ public_key: bytes(publicKey), signature: bytes(Buffer.from(signedAuthEntry, "base64")) })]);
}

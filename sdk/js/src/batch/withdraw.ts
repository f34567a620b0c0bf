import { Contract, TimeoutInfinite, TransactionBuilder, rpc } from "@stellar/stellar-sdk";
import type { Terms } from "../terms.js";
import type { Buyer, Channel } from "./channel.js";
import { configValue } from "./wire.js";

const inclusionFeeStroops = "10000";
const lifeInLedgers = 60;
const tooEarly = "Error(Contract, #107)";

/** Takes the next step of a withdrawal, at the payer's expense. */
export async function withdraw({ signer, rpc: node }: Buyer, channel: Channel, { contract, passphrase: networkPassphrase }: Terms): Promise<"waiting" | "done"> {
  if (!("signTransaction" in signer) || !signer.signTransaction) throw new Error("withdrawing takes a G account's signer, with signTransaction");
  const { state, latestLedger } = await channel.read();
  // A withdrawal whose escrow the seller has redeemed must still be finished before the channel can be used again.
  if (state.balance === state.totalClaimed && !state.withdrawRequestedAt) return "done";

  const started = state.withdrawRequestedAt > 0n;
  const transaction = new TransactionBuilder(await node.getAccount(signer.address), { fee: inclusionFeeStroops, networkPassphrase })
    .addOperation(new Contract(contract).call(started ? "finalize_withdraw" : "initiate_withdraw", configValue(channel.config)))
    .setTimeout(TimeoutInfinite)
    .setLedgerbounds(0, latestLedger + lifeInLedgers)
    .build();
  const simulation = await node.simulateTransaction(transaction);
  if (rpc.Api.isSimulationError(simulation)) {
    if (started && simulation.error.includes(tooEarly)) return "waiting";
    throw new Error(`the withdrawal would fail: ${simulation.error}`);
  }

  const { signedTxXdr } = await signer.signTransaction(rpc.assembleTransaction(transaction, simulation).build().toXDR(), { networkPassphrase, address: signer.address });
  const sent = await node.sendTransaction(TransactionBuilder.fromXDR(signedTxXdr, networkPassphrase));
  if (sent.status !== "PENDING") throw new Error(`the network did not take the withdrawal: ${sent.errorResult?.result().switch().name ?? sent.status}`);
  const { status } = await node.pollTransaction(sent.hash, { attempts: 5 * lifeInLedgers });
  if (status !== rpc.Api.GetTransactionStatus.SUCCESS) throw new Error(`the withdrawal's transaction ${sent.hash} is ${status}`);
  await channel.read();
  return started ? "done" : "waiting";
}

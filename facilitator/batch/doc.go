// Package batch is the x402 scheme in which a buyer deposits into a payment channel once, and pays
// for each call with a voucher. docs/batch-settlement.md specifies it.
//
// A [Desk] serves it on one network:
//
//   - scheme.go checks a request by itself, and is what the engine knows of the scheme.
//   - account.go has the rules that depend on a channel's state. They are pure.
//   - writer.go applies those rules under the channel's lock, to many calls in one commit.
//   - desk.go answers /verify and /settle. Only deposit.go and refund.go need the chain.
//   - keeper.go reads the channels from the chain, and redeems what plan.go finds due.
//
// Every transaction goes through the engine. What it did to a channel is then read from the
// contract's own entry, so it does not matter who sent it, or whether its sender lived to see it land.
package batch

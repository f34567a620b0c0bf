package batch

import (
	"fmt"

	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// minPayoutLedgers leaves a payout time to land whatever the settings.
const minPayoutLedgers = 6

// newTransaction returns a call of a channel's contract as the engine's payment, all but its authorization.
func newTransaction(on stellar.Network, c channel.Channel, transfer stellar.Transfer, timeoutSeconds int) *scheme.Payment {
	terms := x402.Requirements{
		Scheme: x402.SchemeBatch, Network: on.ID, Asset: transfer.Asset.String(), PayTo: transfer.To.String(),
		Amount: transfer.Amount.String(), MaxTimeoutSeconds: timeoutSeconds,
	}
	p := &scheme.Payment{
		Request: &x402.Request{Requirements: terms, Payload: x402.Payload{Accepted: terms}}, Network: on, Scheme: Scheme{},
		AuthorizedAmount: transfer.Amount, Contract: c.Contract, Settler: c.ReceiverAuthorizer, Payer: transfer.From.String(),
	}
	p.Transfer = transfer
	return p
}

// newPayout returns a payout whose nonce follows from a seed, and which expires soon after a ledger.
func (d *Desk) newPayout(seed []byte, ledger uint32) payout {
	return payout{nonce: d.engine.Nonce(seed), expiration: ledger + max(d.engine.Ledgers(d.policy.payoutLife), minPayoutLedgers)}
}

// signPayout returns a call that pays out of the contract. The engine knows a payment by who signs its
// authorization, so the settling account stands as its payer. Its amount is that of the transfer that proves it.
func (d *Desk) signPayout(c channel.Channel, call channel.Call, out payout, to stellar.Address, amount channel.Amount) (*scheme.Payment, error) {
	// The engine holds the authorization to this timeout, by a ledger interval that it may have measured anew.
	timeout := int(2*d.policy.payoutLife.Seconds()) + 1
	p := newTransaction(d.network, c, stellar.Transfer{Asset: c.Token, From: call.Signer, To: to, Amount: amount.Int()}, timeout)
	if c.Contract != d.contract {
		// It is from an earlier sponsor key or release. The engine no longer watches it, but its code was checked then and cannot change.
		p.Contract = stellar.Address{}
	}
	p.Entry, p.Nonce, p.Expiration = call.Authorization(stellar.CredentialsV1, out.nonce, out.expiration), out.nonce, out.expiration
	if err := d.engine.Authorize(p); err != nil {
		return nil, err
	}
	p.Call = stellar.CallEnvelope(call.Args, p.Entry).V1.Tx.Operations[0]
	p.SetDigest(fmt.Sprint(out.nonce))
	return p, nil
}

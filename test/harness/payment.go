package harness

import (
	"math/big"
	"math/rand/v2"

	"github.com/go-json-experiment/json"
	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/upto"
	"github.com/souk402/souk/sdk/x402"
)

// Pay signs a new payment for an offer's first option, exact or upto, as a stock buyer does. It
// comes from the signer's own account, or from a smart account that the signer controls.
func Pay(network *sandbox.Network, offer x402.PaymentRequired, from string, signer *keypair.Full) x402.Request {
	return PayUntil(network.Latest().Sequence+60, offer, from, signer)
}

// PayUntil is Pay on any network, given the last ledger that the payment may land in.
func PayUntil(expiry uint32, offer x402.PaymentRequired, from string, signer *keypair.Full) x402.Request {
	terms := offer.Accepts[0]
	amount, _ := new(big.Int).SetString(terms.Amount, 10)
	transfer := stellar.Transfer{Asset: stellar.MustAddress(terms.Asset), From: stellar.MustAddress(from), To: stellar.MustAddress(terms.PayTo), Amount: amount}
	on := stellar.Testnet
	if terms.Network == stellar.Pubnet.ID {
		on = stellar.Pubnet
	}
	signed := func(entry xdr.SorobanAuthorizationEntry) xdr.SorobanAuthorizationEntry {
		Check(on.Sign(&entry, signer))
		return entry
	}
	payment := x402.Payload{Version: x402.Version, Accepted: terms, Resource: Must(json.Marshal(offer.Resource)), Extensions: offer.Extensions}
	if terms.Scheme == x402.SchemeUpto {
		extra := Must(upto.ParseExtra(terms.Extra))
		payment.Payload = Must(upto.Payload(signed(upto.Terms{
			Contract: extra.Contract, Facilitator: extra.Facilitator, Asset: transfer.Asset, From: transfer.From, To: transfer.To, Ceiling: amount, Deadline: expiry,
		}.Authorization(stellar.CredentialsV1, rand.Int64()))))
	} else {
		entry := signed(transfer.Authorization(stellar.CredentialsV1, rand.Int64(), expiry))
		payment.Payload = x402.TransactionPayload(Must(xdr.MarshalBase64(stellar.CallEnvelope(transfer.Call(), entry))))
	}
	return x402.Request{Version: x402.Version, Requirements: terms, Payload: payment}
}

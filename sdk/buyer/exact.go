package buyer

import (
	"context"
	"errors"
	"fmt"

	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// exactScheme signs one token transfer, and sends it in an envelope.
type exactScheme struct{}

func (exactScheme) consider(x402.Requirements, *Spend) error { return nil }

func (exactScheme) sign(ctx context.Context, b *Buyer, terms x402.Requirements, spend Spend) (*Payment, error) {
	var archival xdr.StateArchivalSettings
	resources, err := prepare(ctx, terms, &spend, func() {
		archival, _ = spend.Chain.RPC.RecentArchival(ctx) // Without them, the second simulation gives the fee.
	})
	if err != nil {
		return nil, err
	}
	entry, err := b.authorizeTransfer(ctx, spend)
	if err != nil {
		return nil, err
	}
	// Only running them shows what a contract's check, or several signatures, cost.
	signatures, _ := entry.Credentials.Address.Signature.GetVec()
	hasOneKey := spend.From.IsAccount() && signatures != nil && len(*signatures) == 1
	if !hasOneKey || !fitToSignature(&resources, spend.Authorization, archival) {
		if resources, _, err = simulate(ctx, spend, protocol.AuthModeEnforce, entry); err != nil {
			return nil, err
		}
	}
	return exactPayment(terms, spend, entry, &resources)
}

// SignUnsimulated is Sign for an exact payment that no RPC may see yet. Some other
// facilitators than Souk refuse it for lacking a footprint.
func (b *Buyer) SignUnsimulated(ctx context.Context, offer Offer) (*Payment, error) {
	spend, err := b.spendFor(offer)
	if err != nil {
		return nil, err
	}
	if offer.Requirements.Scheme != x402.SchemeExact {
		return nil, errors.New("only an exact payment can be signed unsimulated")
	}
	health, err := spend.Chain.RPC.Health(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrChain, err)
	}
	spend.Since, spend.Expiration = health.LatestLedger, health.LatestLedger+Lifetime(offer.Requirements.MaxTimeoutSeconds, health)
	entry, err := b.authorizeTransfer(ctx, spend)
	if err != nil {
		return nil, err
	}
	return exactPayment(offer.Requirements, spend, entry, nil)
}

func (b *Buyer) authorizeTransfer(ctx context.Context, spend Spend) (xdr.SorobanAuthorizationEntry, error) {
	return b.authorize(ctx, spend, spend.Transfer.Authorization(stellar.CredentialsV1, spend.Nonce, spend.Expiration))
}

func exactPayment(terms x402.Requirements, spend Spend, entry xdr.SorobanAuthorizationEntry, resources *xdr.SorobanTransactionData) (*Payment, error) {
	envelope := stellar.CallEnvelope(spend.Call(), entry)
	tx := &envelope.V1.Tx
	// The official facilitator throws without time bounds. These have no end: the authorization's expiry is what binds.
	tx.Cond = xdr.NewPreconditionsWithTimeBounds(&xdr.TimeBounds{})
	if resources != nil {
		tx.Ext = xdr.TransactionExt{V: 1, SorobanData: resources}
		tx.Fee += xdr.Uint32(resources.ResourceFee)
	}
	// Facilitators replace the sequence number, so this one never reaches the chain.
	// It keeps a stranger from rebuilding the envelope and collecting what it bought.
	tx.SeqNum = xdr.SequenceNumber(random())
	encoded, err := xdr.MarshalBase64(envelope)
	if err != nil {
		return nil, fmt.Errorf("encode the payment: %w", err)
	}
	return newPayment(terms, spend, x402.TransactionPayload(encoded)), nil
}

func (exactScheme) authorization(payload x402.Payload) (landing.Authorization, error) {
	invocation, err := stellar.ParseInvocation(payload.Transaction())
	if err != nil {
		return landing.Authorization{}, fmt.Errorf("the payment is %w", err)
	}
	transfer, ok := stellar.TransferOf(invocation.Call)
	if !ok {
		return landing.Authorization{}, errors.New("the payment is not a transfer")
	}
	var found []landing.Authorization
	for _, entry := range invocation.Auth {
		if entry.Kind != stellar.AuthAddress {
			return landing.Authorization{}, errors.New("the payment has credentials that are not an address's")
		}
		if entry.Signer == transfer.From {
			found = append(found, landing.Authorization{Transfer: transfer, Nonce: entry.Nonce, Expiration: entry.Expiration})
		}
	}
	if len(found) != 1 {
		return landing.Authorization{}, errors.New("the payment does not carry exactly one authorization by its payer")
	}
	return found[0], nil
}

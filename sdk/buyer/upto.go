package buyer

import (
	"context"
	"errors"
	"fmt"

	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/upto"
	"github.com/souk402/souk/sdk/x402"
)

// uptoScheme lets the seller's facilitator settle any amount up to the price.
type uptoScheme struct{}

func (uptoScheme) consider(option x402.Requirements, spend *Spend) error {
	if _, err := upto.ParseExtra(option.Extra); err != nil {
		return fmt.Errorf("the seller's %w", err)
	}
	spend.UpTo = true
	return nil
}

// sign simulates a plain transfer of the ceiling, which fails where the settlement would.
func (uptoScheme) sign(ctx context.Context, b *Buyer, terms x402.Requirements, spend Spend) (*Payment, error) {
	extra, err := upto.ParseExtra(terms.Extra)
	if err != nil {
		return nil, fmt.Errorf("the seller's %w", err)
	}
	if extra.Facilitator == spend.From {
		return nil, errors.New("the payer's account is the facilitator's own")
	}
	if err := prepareThrough(ctx, terms, &spend, extra.Contract, upto.Code); err != nil {
		return nil, err
	}
	entry, err := b.authorize(ctx, spend, upto.Terms{
		Contract: extra.Contract, Facilitator: extra.Facilitator,
		Asset: spend.Transfer.Asset, From: spend.From, To: spend.To, Ceiling: spend.Amount, Deadline: spend.Expiration,
	}.Authorization(stellar.CredentialsV1, spend.Nonce))
	if err != nil {
		return nil, err
	}
	payload, err := upto.Payload(entry)
	if err != nil {
		return nil, err
	}
	return newPayment(terms, spend, payload), nil
}

func (uptoScheme) authorization(payload x402.Payload) (landing.Authorization, error) {
	terms, entry, err := upto.Parse(payload.Payload)
	if err != nil {
		return landing.Authorization{}, fmt.Errorf("the payment is %w", err)
	}
	return landing.Authorization{
		Transfer: stellar.Transfer{Asset: terms.Asset, From: terms.From, To: terms.To, Amount: terms.Ceiling},
		Nonce:    entry.Nonce, Expiration: entry.Expiration, UpTo: true,
	}, nil
}

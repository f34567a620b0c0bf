package buyer

import (
	"context"
	"fmt"

	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
)

// A Budget limits what a buyer pays across many payments, such as in a day. It must be safe for concurrent use.
// Of a payment channel, it reserves the deposits. The calls that then spend them are only checked.
type Budget interface {
	// Check may refuse an option, so that the buyer tries the next. The spend has only its recipient and amount.
	Check(Spend) error
	// Reserve may refuse a payment that is about to be signed. Otherwise the
	// money must count as spent, unless Record later says that it was not. If the spend is UpTo, its amount is the ceiling.
	Reserve(context.Context, Spend) error
	// Record is given an authorization's final outcome whenever [Buyer.Confirm] finds it, so never or several times.
	// Money is unspent only if the outcome is Expired, or as far as its Amount is below a ceiling.
	Record(landing.Authorization, landing.Outcome)
}

// A Spend is a payment that a buyer means to make.
type Spend struct {
	Request Request
	Chain   Chain
	Asset   stellar.Asset
	landing.Authorization
	// Channel is set for a call through a payment channel, and for a Deposit into one.
	Channel *channel.Channel
}

// Payee returns the seller. That is the transfer's recipient, except for a deposit, which a contract holds.
func (s Spend) Payee() stellar.Address {
	if s.Channel != nil {
		return s.Channel.Receiver
	}
	return s.To
}

func (b *Buyer) checkBudget(spend Spend) error {
	if b.Budget == nil {
		return nil
	}
	if err := b.Budget.Check(spend); err != nil {
		return fmt.Errorf("%w: %w", ErrBudget, err)
	}
	return nil
}

// Price returns the amount as people read it, such as "0.01 USDC" or "up to 0.05 USDC".
func (s Spend) Price() string {
	if s.UpTo {
		return "up to " + s.Asset.Format(s.Amount)
	}
	return s.Asset.Format(s.Amount)
}

package buyer

import (
	"context"

	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
)

// A Budget limits what a buyer pays across many payments, such as in a day. It must be safe for concurrent use.
type Budget interface {
	// Check may refuse an option, so that the buyer tries the next. The spend has only its recipient and amount.
	Check(Spend) error
	// Reserve may refuse a payment that is about to be signed. Otherwise the
	// money must count as spent, unless Record later says that it was not.
	Reserve(context.Context, Spend) error
	// Record is given an authorization's final outcome whenever [Buyer.Confirm] finds it, so never or several times.
	Record(landing.Authorization, landing.Outcome)
}

// A Spend is a payment that a buyer means to make.
type Spend struct {
	Request Request
	Chain   Chain
	Asset   stellar.Asset
	landing.Authorization
}

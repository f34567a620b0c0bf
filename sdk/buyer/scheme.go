package buyer

import (
	"context"

	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/x402"
)

// A scheme is an x402 way to make one payment on chain. Choosing, budgeting, sending and confirming are the same for all.
type scheme interface {
	// consider checks what is the scheme's own in an option that has passed the shared rules, and completes the spend. It does no I/O.
	consider(option x402.Requirements, spend *Spend) error
	// sign makes the payment. The spend has its payer and nonce, and must be reserved before anything is signed.
	sign(ctx context.Context, b *Buyer, terms x402.Requirements, spend Spend) (*Payment, error)
	// authorization reads back from a payment what to look for on the chain.
	authorization(x402.Payload) (landing.Authorization, error)
}

var schemes = map[string]scheme{
	x402.SchemeExact: exactScheme{},
	x402.SchemeUpto:  uptoScheme{},
}

// Package publish gets a whole API listed in a Bazaar, by paying for each of its routes once.
//
// [Select] picks the routes, [Publisher.Plan] checks them and spends nothing, and [Publisher.Publish]
// pays. A route is paid only if the catalog has no listing of it and the journal has no payment for
// it. A payment is in the journal before it is sent, and stays there until the catalog shows its listing.
package publish

import (
	"context"
	"time"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/origincheck"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/stellar"
)

// concurrency is how many routes are called at once. It also bounds the payments that a surprise can waste.
const concurrency = 8

// A Publisher lists the routes of one API.
type Publisher struct {
	// Buyer must have a signer.
	Buyer *buyer.Buyer
	// DryRun checks a resource from this machine.
	DryRun func(context.Context, origincheck.Request) (bazaar.Report, error)
	// ReadClaim reads from this machine whether a host's stellar.toml lists an owner.
	ReadClaim func(ctx context.Context, location rules.Location, owner stellar.Address) (claimed bool, problem string)
	// Post calls a route of the Bazaar.
	Post    func(ctx context.Context, path string, body, answer any) error
	Journal *Journal
	// Advise adds to a buyer's error the setting that would allow the payment.
	Advise func(error) error
	// Patience is how long to wait for a Bazaar in which nothing changes.
	Patience time.Duration
	// Progress is told how far a stage has come. It may be called from several goroutines.
	Progress func(stage string, done, total int)
}

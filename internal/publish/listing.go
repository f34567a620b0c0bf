package publish

import (
	"context"
	"slices"
	"time"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/internal/platform/retry"
)

// pausePerRoute keeps polling to a fifth of a Bazaar's default rate limit.
const pausePerRoute = 50 * time.Millisecond

// observe asks the Bazaar about a route, and sets its state from the answer.
func (p *Publisher) observe(ctx context.Context, r *Route) error {
	var answer bazaar.Preflight
	request := bazaar.PreflightRequest{Resource: r.Resource, Method: r.Method, Accepted: r.offer.Requirements, Payer: p.Buyer.Signer.Address()}
	if err := p.Post(ctx, "/discovery/preflight", request, &answer); err != nil {
		return err
	}
	r.preflight = answer
	if r.judge(); !r.hasListing() {
		return nil
	}
	r.Listing = answer.Listing.ID
	if r.repay && r.State != Published {
		return nil // The listing is older than any payment in the journal.
	}
	return p.Journal.forget(r.key())
}

// hasListing is false if the resource is listed for someone whom it no longer pays. A payment moves such a listing.
func (r *Route) hasListing() bool {
	return r.preflight.Listing != nil && slices.Contains(r.owners, r.preflight.Listing.Owner)
}

func (r *Route) judge() {
	switch listing, refusal := r.preflight.Listing, r.preflight.LastRefusal; {
	case r.hasListing() && listing.State == bazaar.Published:
		r.set(Published, "")
	case r.preflight.Problem != nil:
		r.fail(*r.preflight.Problem)
	case r.hasListing():
		r.judgeCheck(listing)
	case r.paidIn == "":
		r.set(Unlisted, "")
	case refusal != nil && refusal.RefusedAt.After(r.refusedBefore):
		r.set(Failed, "It was paid in transaction %s, and the Bazaar refused it: %s --repay pays again.", r.paidIn, refusal.Error())
	default:
		r.set(Pending, "It was paid in transaction %s, and the Bazaar has no listing of it. Its facilitator must be the service at --url. --repay pays again.", r.paidIn)
	}
}

func (r *Route) judgeCheck(listing *bazaar.Status) {
	switch check := listing.Check; {
	case check == nil || check.Queued || check.Code == "":
		r.set(Pending, "The Bazaar has yet to check it.")
	case listing.State == bazaar.Quarantined:
		r.set(Failed, "The Bazaar's own check withdrew it: %s %s", check.Error(), check.Fix)
	default:
		r.set(Pending, "%s The Bazaar tries again at %s.", check.Error(), check.NextAttempt.Local().Format(time.TimeOnly))
	}
}

// isBeingChecked reports whether the Bazaar has a check of the route to make, or may soon have.
func (r *Route) isBeingChecked() bool {
	return r.State == Pending && (!r.hasListing() || r.preflight.Listing.Check != nil && r.preflight.Listing.Check.Queued)
}

func (r *Route) awaitsListing() bool { return r.State == Pending && !r.hasListing() }

// await observes the routes for as long as they are waiting, or until none has stopped waiting for the publisher's patience.
func (p *Publisher) await(ctx context.Context, stage string, routes []*Route, waiting func(*Route) bool) error {
	left, lastChange := slices.Clone(routes), time.Now()
	for len(left) > 0 {
		for _, r := range left {
			if err := p.observe(ctx, r); err != nil {
				return err
			}
		}
		before := len(left)
		if left = slices.DeleteFunc(left, func(r *Route) bool { return !waiting(r) }); len(left) < before {
			lastChange = time.Now()
		}
		if stage != "" {
			p.Progress(stage, len(routes)-len(left), len(routes))
		}
		if len(left) == 0 || time.Since(lastChange) >= p.Patience {
			break
		}
		if err := retry.Sleep(ctx, time.Duration(len(left)+1)*pausePerRoute); err != nil {
			return err
		}
	}
	return nil
}

// recheck has the Bazaar read a listing's origin and domain again, which costs nothing.
func (p *Publisher) recheck(ctx context.Context, r *Route) error {
	return p.Post(ctx, "/discovery/resources/"+r.Listing.String()+"/recheck", nil, new(bazaar.Status))
}

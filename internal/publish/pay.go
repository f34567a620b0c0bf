package publish

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/x402"
)

// streamTime is how long a paid answer is read after its first byte, since a stream may have no end.
const streamTime = 5 * time.Second

// Publish pays for the plan's unlisted routes, and waits for the Bazaar to publish them.
// Whatever it returns, each route's state says how far it came.
func (p *Publisher) Publish(ctx context.Context, plan *Plan) error {
	for _, r := range In(plan.Routes, Pending) {
		if r.hasListing() && !r.isBeingChecked() {
			if err := p.recheck(ctx, r); err != nil {
				return err
			}
		}
	}
	toPay := In(plan.Routes, Unlisted)
	progress := func() { p.Progress("Paying", len(toPay)-len(In(toPay, Unlisted)), len(toPay)) }
	for _, group := range plan.owners {
		if err := p.publishOwner(ctx, group, progress); err != nil {
			return err
		}
	}
	checked := slices.DeleteFunc(In(plan.Routes, Pending), (*Route).awaitsListing)
	if err := p.await(ctx, "Publishing", checked, (*Route).isBeingChecked); err != nil {
		return err
	}
	for _, r := range plan.Routes {
		if r.awaitsListing() {
			r.State = Failed
		}
	}
	return nil
}

// publishOwner pays for a few routes at a time, and stops once a payment has bought no listing.
func (p *Publisher) publishOwner(ctx context.Context, group *ownerRoutes, progress func()) error {
	// The payments of a run that was killed may still be on their way to the catalog.
	paid := slices.DeleteFunc(slices.Clone(group.routes), func(r *Route) bool { return !r.awaitsListing() })
	for {
		if err := p.await(ctx, "", paid, (*Route).awaitsListing); err != nil {
			return err
		}
		if len(In(group.routes, Unlisted)) == 0 {
			return nil
		}
		if err := p.awaitFirstListing(ctx, group); err != nil {
			return err
		}
		if stuck := group.stuck(paid); stuck != nil {
			for _, r := range In(group.routes, Unlisted) {
				r.set(Deferred, "It was not paid, since %s was paid and is not published. To go on without that route, name it with --skip.", stuck)
			}
			return nil
		}
		batch, err := p.nextBatch(ctx, group)
		if err != nil {
			return err
		}
		var payments errgroup.Group
		for _, r := range batch {
			payments.Go(func() error { return p.pay(ctx, r) })
		}
		if err := payments.Wait(); err != nil {
			return err
		}
		paid = In(batch, Pending)
		progress()
	}
}

// awaitFirstListing waits for one route to be published, and then for the domain's verification if that is expected.
func (p *Publisher) awaitFirstListing(ctx context.Context, group *ownerRoutes) error {
	published := In(group.routes, Published)
	if len(published) == 0 {
		listed := slices.DeleteFunc(In(group.routes, Pending), (*Route).awaitsListing)
		err := p.await(ctx, "Publishing the first route", listed, func(r *Route) bool { return r.isBeingChecked() && len(In(listed, Published)) == 0 })
		if published = In(listed, Published); err != nil || len(published) == 0 {
			return err
		}
	} else if group.expectVerification && published[0].Transaction == "" {
		// The host's claim is newer than the Bazaar's last look.
		if err := p.recheck(ctx, published[0]); err != nil {
			return err
		}
	}
	if !group.expectVerification {
		return nil
	}
	group.expectVerification = false
	return p.await(ctx, "Verifying the domain", published[:1], func(r *Route) bool { return !r.preflight.Quota.DomainVerified })
}

// stuck returns a route that shows that further payments may be wasted: one of those just
// paid that has failed or has no listing, or any that is waiting while none has been published.
func (g *ownerRoutes) stuck(justPaid []*Route) *Route {
	if i := slices.IndexFunc(justPaid, func(r *Route) bool { return r.State == Failed || r.awaitsListing() }); i >= 0 {
		return justPaid[i]
	}
	unpublished := slices.IndexFunc(g.routes, func(r *Route) bool { return r.hasListing() && r.State != Unlisted })
	if unpublished >= 0 && len(In(g.routes, Published)) == 0 {
		return g.routes[unpublished]
	}
	return nil
}

// nextBatch returns routes that the Bazaar would list now. Until one is published, it returns only one.
func (p *Publisher) nextBatch(ctx context.Context, group *ownerRoutes) ([]*Route, error) {
	size := concurrency
	if len(In(group.routes, Published)) == 0 {
		size = 1
	}
	batch := In(group.routes, Unlisted)
	batch = batch[:min(size, len(batch))]
	// Since the plan was made, another buyer may have listed a route or used up the room.
	for _, r := range batch {
		if err := p.refresh(ctx, r); err != nil {
			return nil, err
		}
	}
	deferBeyond(batch[len(batch)-1].preflight.Quota.Left, In(batch, Unlisted))
	return In(batch, Unlisted), nil
}

// pay calls a route with a payment on the terms of the plan. It returns an error only if the run was interrupted.
func (p *Publisher) pay(ctx context.Context, r *Route) error {
	b, request := *p.Buyer, r.request
	b.Listed = []x402.Requirements{r.offer.Requirements}
	call, hangUp := context.WithCancel(ctx)
	defer hangUp()
	request.Output = discard(sync.OnceFunc(func() { time.AfterFunc(streamTime, hangUp) }))
	request.Save = func(payment *buyer.Payment) error { return p.Journal.save(r, payment) }

	purchase, err := b.Pay(call, request)
	served := purchase != nil && purchase.Payment != nil && purchase.Response != nil && purchase.Response.OK()
	if served && !purchase.Paid() {
		// A metered stream settles after it ends. If the chain cannot be read, the journal keeps the payment for the next run.
		purchase.Outcome, _ = b.Confirm(ctx, purchase.Payment, "", buyer.ConfirmTimeout)
	}
	r.Unconfirmed = purchase != nil && purchase.Payment != nil && purchase.Outcome.Status == landing.Pending
	switch {
	case purchase != nil && purchase.Paid():
		r.Transaction, r.paidIn = purchase.Outcome.Hash, purchase.Outcome.Hash
		r.set(Pending, "It was paid in transaction %s.", r.paidIn)
	case err == nil || served:
		r.set(Failed, "It answered, but %s.", purchase.Summary())
	default:
		r.set(Failed, "%v.%s", p.Advise(err), r.exampleAdvice())
	}
	return ctx.Err()
}

// discard drops a body, and calls itself at each write.
type discard func()

func (d discard) Write(data []byte) (int, error) {
	d()
	return len(data), nil
}

func (r *Route) exampleAdvice() string {
	if len(r.placeholders) == 0 {
		return ""
	}
	return " The file has no example of " + strings.Join(r.placeholders, ", ") + ", so the request had made-up values."
}

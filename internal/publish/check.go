package publish

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/origincheck"
	"github.com/souk402/souk/sdk/x402"
)

const checkTimeout = 30 * time.Second

var errOnlyInstant = errors.New("it takes only batch-settlement, which lists it once a buyer's calls are redeemed; offer exact too to list it now")

// checkAll gives each unchecked route its state.
func (p *Publisher) checkAll(ctx context.Context, routes []*Route) error {
	routes = In(routes, Unchecked)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(concurrency)
	var checked atomic.Int64
	for _, r := range routes {
		group.Go(func() error {
			defer func() { p.Progress("Checking", int(checked.Add(1)), len(routes)) }()
			return p.check(ctx, r)
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	first := map[string]*Route{}
	for _, r := range In(routes, Unlisted, Pending, Published) {
		if twin := first[r.key()]; twin != nil {
			r.Skip("It has the same listing as " + twin.String() + ".")
		} else {
			first[r.key()] = r
		}
	}
	return nil
}

// check returns an error only for a fault that is not the route's.
func (p *Publisher) check(ctx context.Context, r *Route) error {
	challenge, demand := p.askPrice(ctx, r)
	if r.State != Unchecked {
		return ctx.Err()
	}
	// The Bazaar will know only the example that the route declares, so the file's query and body are not given.
	address, _, _ := strings.Cut(r.request.URL, "?")
	report, err := p.DryRun(ctx, origincheck.Request{URL: address, Method: r.Method, Example: rules.DeclaredExample(demand)})
	if err != nil {
		return err
	}
	if report.Result != bazaar.Confirmed {
		r.fail(report.Problem)
		return nil
	}
	unpayable := p.choose(r, challenge.Accepts, report.Offers)
	switch err = p.refresh(ctx, r); {
	case r.State == Unlisted && unpayable != nil:
		r.set(Failed, "%v", p.Advise(unpayable))
	case r.State == Failed && r.hasListing() && r.preflight.Problem == nil:
		r.set(Pending, "It was withdrawn. It passes now, so the Bazaar will be asked to check it again.")
	}
	return err
}

// refresh decides whether a route is to be paid, by the catalog and then by the journal.
func (p *Publisher) refresh(ctx context.Context, r *Route) error {
	if err := p.observe(ctx, r); err != nil {
		return err
	}
	if r.repay && r.State != Published && r.preflight.Problem == nil {
		r.set(Unlisted, "")
	}
	if r.State != Unlisted {
		return nil
	}
	return p.recall(ctx, r)
}

// askPrice sends the route's request unpaid, and returns its demand, read and as JSON.
// That comes before the dry run, so that a route that turns out to be free is run only once.
func (p *Publisher) askPrice(ctx context.Context, r *Route) (challenge x402.PaymentRequired, demand []byte) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	request := r.request
	request.Output = hangUp{}
	switch response, err := p.Buyer.Send(ctx, request, nil); {
	case response == nil:
		r.set(Failed, "It gave no answer: %v.", err)
	case response.OK():
		r.State = Free
	case response.Status != http.StatusPaymentRequired:
		r.set(Failed, "It answered HTTP %d, and asked for no payment. If it is not for sale, name it with --skip.%s", response.Status, r.exampleAdvice())
	default:
		if challenge, err = response.Challenge(); err != nil {
			r.set(Failed, "%v", err)
		}
		demand, _ = x402.DecodeBase64(response.Header.Get(x402.HeaderPaymentRequired)) // Challenge has reported any fault.
	}
	return challenge, demand
}

// hangUp refuses a body, which may be a stream without end.
type hangUp struct{}

func (hangUp) Write([]byte) (int, error) { return 0, errors.New("the body is not needed") }

// choose sets the option that the route is to be paid with. If the buyer would pay none, it sets
// one by which to look for the route's listing, and returns the buyer's reason.
func (p *Publisher) choose(r *Route, accepts []x402.Requirements, listable []bazaar.Content) (unpayable error) {
	offerOn := func(network string) int {
		return slices.IndexFunc(listable, func(c bazaar.Content) bool { return c.Accepts[0].Network == network })
	}
	accepts = slices.DeleteFunc(accepts, func(option x402.Requirements) bool { return offerOn(option.Network) < 0 })
	offered := len(accepts)
	// A voucher would list the route only once it is redeemed, which may take hours.
	if accepts = slices.DeleteFunc(accepts, func(option x402.Requirements) bool { return x402.IsInstant(option.Scheme) }); len(accepts) == 0 && offered > 0 {
		unpayable = errOnlyInstant
	} else {
		r.offer, unpayable = p.Buyer.Choose(r.request, accepts)
	}
	if unpayable != nil {
		r.offer.Requirements = listable[0].Accepts[0]
	}
	content := listable[offerOn(r.offer.Requirements.Network)]
	r.Resource, r.Price = content.Resource, r.offer.Price
	for _, option := range append([]x402.Requirements{r.offer.Requirements}, content.Accepts...) {
		owner, _ := rules.OwnerOf(option.PayTo) // Both the buyer and the dry run take only addresses.
		r.owners = append(r.owners, owner)
	}
	return unpayable
}

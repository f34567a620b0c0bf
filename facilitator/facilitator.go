// Package facilitator verifies and settles x402 payments on Stellar. It is the engine that every
// payment scheme shares, and knows a scheme only through the interface in package scheme.
//
// Settle takes a payment through four parts, of which each network has its own:
//
//   - The simulator runs the payment on an RPC node, and has its scheme check the effects.
//   - The queue holds it until a channel account is free. One database transaction then claims
//     it, reserves its fee and stores its signed bytes.
//   - The tracker sends those bytes and checks the payment after each ledger, until the
//     chain proves that it has settled or never can. decide.go has the rules for that.
//   - The collector gives the success to exactly one caller.
//
// Under a metered scheme, Verify first claims the payment for the caller that will choose its amount: see hold.go.
// A deferred scheme answers by itself, and uses those parts for its transactions: see desk.go.
//
// All lasting state is in package store, so any replica can finish what another began.
package facilitator

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/facilitator/sponsor"
	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/platform/ledgerwatch"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// A Screen may refuse a well-formed payment, with a *scheme.Refusal, before it is verified or settled. It does no I/O.
type Screen func(terms x402.Requirements, payer stellar.Address) error

// Config is what a facilitator is made of. Only Networks is required.
type Config struct {
	Networks []NetworkConfig
	Catalog  Catalog
	Meter    *access.Meter
}

// A Facilitator serves payments once Run is running.
type Facilitator struct {
	networks []*network
	catalog  safeCatalog
	screens  []Screen
	meter    *access.Meter
}

// A network shares nothing with another, so that one's trouble never stalls the other.
type network struct {
	id       string
	config   NetworkConfig
	store    store.Store
	follower *ledgerwatch.Follower
	sponsor  *sponsor.Sponsor
	log      *errorLog

	simulator *simulator
	queue     *queue
	tracker   *tracker
	collector *collector
	desks     map[string]Desk // by the name of a deferred scheme
}

// New checks the configuration and does no I/O.
func New(config Config) (*Facilitator, error) {
	f := &Facilitator{catalog: safeCatalog{config.Catalog}, meter: config.Meter}
	for _, c := range config.Networks {
		if err := c.Validate(); err != nil {
			return nil, fmt.Errorf("%s: %w", c.Network, err)
		}
		f.networks = append(f.networks, newNetwork(c, f.catalog))
	}
	return f, nil
}

func newNetwork(c NetworkConfig, catalog safeCatalog) *network {
	payer := sponsor.New(c.Network, c.Pool, c.RPC, c.Sponsor)
	c.Contracts, c.Settlers = map[string]stellar.Address{}, payer.Settlers()
	for _, contract := range c.Sponsor.Contracts {
		c.Contracts[contract.Name] = payer.ContractAddress(contract.Name)
	}
	n := &network{
		id: c.Network.ID, config: c, store: store.Store{Pool: c.Pool}, log: newErrorLog(c.Network.ID),
		follower: ledgerwatch.NewFollower(c.RPC),
		sponsor:  payer, desks: map[string]Desk{},
	}
	n.simulator = newSimulator(c, n.follower, n.sponsor)
	n.tracker = newTracker(c, n.follower, n.sponsor, n.simulator, catalog)
	n.queue = newQueue(c, n.follower, n.sponsor, n.tracker)
	n.collector = newCollector(c, catalog)
	n.follower.Probe, n.follower.IdlePoll = n.tracker.probe, c.IdlePoll
	return n
}

// Screen adds a screen. Call it before Run.
func (f *Facilitator) Screen(screen Screen) { f.screens = append(f.screens, screen) }

// Run does the background work until ctx ends. No outage makes it return.
func (f *Facilitator) Run(ctx context.Context) error {
	var tasks sync.WaitGroup
	for _, n := range f.networks {
		tasks.Go(func() { n.follower.Run(ctx) })
		tasks.Go(func() { n.sponsor.Run(ctx, n.follower) })
		tasks.Go(func() { n.queue.run(ctx) })
		tasks.Go(func() { n.tracker.run(ctx) })
		tasks.Go(func() { n.collector.witness.Run(ctx) })
		tasks.Go(func() { n.resyncChannels(ctx) })
		tasks.Go(func() { n.pruneHolds(ctx) })
	}
	tasks.Wait()
	return nil
}

// SchedulePruning has a worker delete payments and fee records that are past their retention. It needs no sponsor key.
func SchedulePruning(plan *jobs.Plan, pool *pgxpool.Pool) {
	plan.Every(10*time.Minute, "prune_settlements", func(ctx context.Context) error {
		if err := (store.Store{Pool: pool}).Prune(ctx, time.Now()); err != nil {
			return err
		}
		return sponsor.Prune(ctx, pool)
	})
}

// AddChecks adds each network's readiness checks.
func (f *Facilitator) AddChecks(ready *httpapi.Readiness) {
	for _, n := range f.networks {
		ready.Add(n.id+":rpc", n.rpcReady)
		ready.Add(n.id+":sponsor", n.sponsor.FundsReady)
		ready.Add(n.id+":channels", n.sponsor.ChannelsReady)
	}
}

func (n *network) rpcReady(context.Context) httpapi.Status {
	if n.follower.Err() != nil {
		return httpapi.Status{Detail: "no node reports new ledgers; run `souk doctor`"}
	}
	return httpapi.Status{OK: true}
}

var errUnknownNetwork = scheme.Refuse(x402.CodeInvalidNetwork, "This facilitator does not serve that network. GET /supported lists those it does.")

// network returns nil for a network that is not served.
func (f *Facilitator) network(id string) *network {
	for _, n := range f.networks {
		if n.id == id {
			return n
		}
	}
	return nil
}

// check applies every rule that needs nothing but the request. The payment is never nil.
func (f *Facilitator) check(ctx context.Context, n *network, request *x402.Request) (*scheme.Payment, error) {
	p, err := n.config.Check(request, n.sponsor.Owns)
	if err != nil {
		// The operator may have changed the limits since this payment was sent, and its outcome must still be told.
		// A voucher has no nonce by which to find it.
		if earlier, invalid := n.config.WithoutLimits(request.Requirements.Asset).Check(request, n.sponsor.Owns); invalid == nil && !earlier.IsDeferred() {
			if record, _ := n.find(ctx, earlier, databaseTimeout); record != nil {
				p, err = earlier, nil
			}
		}
	}
	for _, screen := range f.screens {
		if err == nil {
			err = screen(request.Requirements, p.From)
		}
	}
	return p, err
}

// Package facilitator verifies and settles x402 payments on Stellar.
//
// Settle (settle.go) takes a payment through these steps, in this order:
//
//   - assess.go simulates it, after the checks of package rules.
//   - queue.go holds it until there is a channel, and room in a ledger. turns.go says who is next.
//   - admit.go claims it, reserves its fee (permit.go) and stores its signed bytes, in one transaction.
//   - send.go submits those bytes.
//   - tracker.go looks at it after each ledger, as a flight. Usually confirm.go finds its transfer.
//     If not, examine.go judges it by its nonce and its channel, and resend.go may try again.
//   - finish.go records what has been proven.
//   - collect.go hands the success to one caller, ranked by collector.go.
//     restore.go withholds it if a failover may have forgotten that it was handed out.
//
// All of that state is in Postgres, and every write is conditional on the state
// it was decided from. So any replica can finish what another began.
package facilitator

import (
	"context"
	"fmt"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/time/rate"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/facilitator/rules"
	"github.com/souk402/souk/facilitator/sponsor"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/platform/ledgerwatch"
	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
	"github.com/souk402/souk/sdk/x402"
)

// A Catalog learns what payments buy. Nothing it does changes a payment's result.
type Catalog interface {
	// Preview returns the EXTENSION-RESPONSES header for a valid payment, or "".
	Preview(ctx context.Context, sale x402.Sale) string
	// Enqueue asks for the sales to be cataloged once tx, which records their success, commits.
	Enqueue(ctx context.Context, tx pgx.Tx, sales ...x402.Sale) error
	// Record catalogs a sale now if it can, and returns the header. It may be called more than once.
	Record(ctx context.Context, sale x402.Sale) string
}

// A Hook runs in the transaction that records some successes, and commits with them
// exactly once. While it returns an error, those payments stay pending.
type Hook func(ctx context.Context, tx pgx.Tx, sales ...x402.Sale) error

// A Screen may refuse a well-formed payment, with a *rules.Refusal, before it is verified or settled. It does no I/O.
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
	catalog  Catalog
	hooks    []Hook
	screens  []Screen
	meter    *access.Meter
}

// A network shares nothing with another, so that one's trouble never stalls the other.
type network struct {
	*Facilitator
	config   NetworkConfig
	id       string
	policy   *rules.Policy
	pool     *pgxpool.Pool
	rpc      *stellarrpc.Client
	follower *ledgerwatch.Follower
	finder   *landing.Finder
	sponsor  *sponsor.Sponsor
	queue    *queue
	tracker  *tracker
	witness  *postgres.Witness

	verified *lru.Cache[string, *assessment] // by digest, for Settle to reuse
	sent     *lru.Cache[claim, string]       // the hashes of recent payments, from any replica

	closedLedger closedLedger
	customTokens sync.Map // stellar.Address to bool
	untold       sync.Map // a settlement's id to the token, as a string, that is to put its success back
	// In an outage every payment fails alike, and one line a second says as much.
	requestLog, backgroundLog rate.Sometimes
}

// rememberedHashes is five minutes of full ledgers.
const rememberedHashes = 1 << 14

// New checks the configuration and does no I/O.
func New(config Config) (*Facilitator, error) {
	f := &Facilitator{catalog: config.Catalog, meter: config.Meter}
	for _, c := range config.Networks {
		if err := c.Validate(); err != nil {
			return nil, fmt.Errorf("%s: %w", c.Network, err)
		}
		n := &network{
			Facilitator: f, config: c, id: c.Network.ID, policy: &c.Policy, pool: c.Pool, rpc: c.RPC,
			follower: ledgerwatch.NewFollower(c.RPC),
			finder:   landing.NewFinder(c.RPC, c.Network),
			witness:  postgres.NewWitness(c.Pool),
			sponsor:  sponsor.New(c.Network, c.Pool, c.RPC, c.Sponsor),
		}
		n.requestLog.Interval, n.backgroundLog.Interval = time.Second, time.Second
		n.queue, n.tracker = newQueue(n), newTracker(n)
		n.follower.Probe, n.follower.IdlePoll = n.tracker.probe, c.IdlePoll
		// These fail only on a size below 1.
		n.verified, _ = lru.New[string, *assessment](reusableSimulations)
		n.sent, _ = lru.New[claim, string](rememberedHashes)
		f.networks = append(f.networks, n)
	}
	return f, nil
}

// OnSuccess adds a hook. Call it before Run, and alike on every replica.
func (f *Facilitator) OnSuccess(hook Hook) { f.hooks = append(f.hooks, hook) }

// Screen adds a screen. Call it before Run.
func (f *Facilitator) Screen(screen Screen) { f.screens = append(f.screens, screen) }

// check applies every rule that needs nothing but the request. The payment is never nil.
func (n *network) check(request *x402.Request) (*rules.Payment, error) {
	p, err := n.policy.Check(request, n.sponsor.Owns)
	for _, screen := range n.screens {
		if err == nil {
			err = screen(request.Requirements, p.From)
		}
	}
	return p, err
}

// Run does the background work until ctx ends. No outage makes it return.
func (f *Facilitator) Run(ctx context.Context) error {
	var tasks sync.WaitGroup
	for _, n := range f.networks {
		tasks.Go(func() { n.follower.Run(ctx) })
		tasks.Go(func() { n.sponsor.Run(ctx, n.follower) })
		tasks.Go(func() { n.queue.run(ctx) })
		tasks.Go(func() { n.tracker.run(ctx) })
		tasks.Go(func() { n.witness.Run(ctx) })
		tasks.Go(func() { n.resyncChannels(ctx) })
	}
	tasks.Wait()
	return nil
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

// networkFor also checks the scheme, since the two together choose the rules.
func (f *Facilitator) networkFor(required *x402.Requirements) (*network, *rules.Refusal) {
	for _, n := range f.networks {
		switch {
		case n.id != required.Network:
		case required.Scheme != x402.SchemeExact:
			return nil, rules.Refuse(rules.CodeUnsupportedScheme, "Only the exact scheme is supported.")
		default:
			return n, nil
		}
	}
	return nil, rules.Refuse(rules.CodeInvalidNetwork, "This facilitator does not serve that network. GET /supported lists those it does.")
}

// CheckTerms returns the *rules.Refusal that a stock buyer's payment would meet because of a seller's terms.
func (f *Facilitator) CheckTerms(required x402.Requirements) error {
	n, refusal := f.networkFor(&required)
	if refusal != nil {
		return refusal
	}
	return n.policy.CheckTerms(required)
}

func (n *network) report(ctx context.Context, task string, err error) {
	if err != nil {
		n.backgroundLog.Do(func() { jobs.Failed(ctx, task, fmt.Errorf("%s: %w", n.id, err)) })
	}
}

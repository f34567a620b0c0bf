// Package stellarfacts reads what the network and a resource's host say about a
// listing: its tokens, whether its payees can hold them, and its domain's claim.
//
// Listings are read in batches, which share every read. A read that fails
// changes nothing: what was known stands until the source says otherwise.
package stellarfacts

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/riverqueue/river"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/platform/outbound"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

const (
	batchSize         = 100
	workersPerNetwork = 16
	chainTimeout      = 15 * time.Second
	// A failed read of the ledger, which is ours, is retried sooner than one of a seller's host.
	chainRetry = time.Minute
	hostRetry  = 30 * time.Minute
)

// Config sets up a Reader.
type Config struct {
	// Chains has one for each of the catalog's networks.
	Chains []*Chain
	// Outbound gives the host policy and the user agent, and in tests the resolver, dialler and roots.
	Outbound outbound.Config
	// Manifests, if set, finds a provider manifest that agrees with a resource's
	// payment options. It returns nil if there is none, and an error if it could not look.
	Manifests func(ctx context.Context, resource string, accepts []x402.Requirements) (*bazaar.Standard, error)
}

// A Reader keeps the facts of published listings up to date.
type Reader struct {
	catalog *bazaar.Catalog
	config  Config
	lanes   map[string]*lane
	domains *domains
}

// A lane is one network's work.
type lane struct {
	*Chain
	// gathering is held by the job that will take the next batch.
	gathering sync.Mutex
}

// New returns a reader on the catalog's clock.
func New(catalog *bazaar.Catalog, config Config) *Reader {
	r := &Reader{catalog: catalog, config: config, lanes: map[string]*lane{}, domains: newDomains(config.Outbound, catalog.Now)}
	for _, chain := range config.Chains {
		chain.now = catalog.Now
		r.lanes[chain.network.ID] = &lane{Chain: chain}
	}
	return r
}

// Options reads the facts of payment options on one of the reader's networks.
func (r *Reader) Options(ctx context.Context, network string, options []x402.Requirements) ([]bazaar.OptionFacts, error) {
	return r.lanes[network].Options(ctx, options)
}

// Register adds the reading of facts to the plan.
func (r *Reader) Register(plan *jobs.Plan) {
	river.AddWorker(plan.Workers, river.WorkFunc(func(ctx context.Context, job *river.Job[bazaar.FactsArgs]) error {
		return r.readBatch(ctx, r.lanes[job.Args.Network])
	}))
	for network := range r.lanes {
		plan.Queues[bazaar.FactsArgs{Network: network}.InsertOpts().Queue] = river.QueueConfig{MaxWorkers: workersPerNetwork, FetchPollInterval: time.Second}
	}
}

func (r *Reader) readBatch(ctx context.Context, l *lane) error {
	if !l.gathering.TryLock() {
		// The holder has yet to look, and will find what this job was made for.
		return nil
	}
	select {
	case <-time.After(bazaar.FactsGather):
	case <-ctx.Done():
	}
	l.gathering.Unlock()
	claims, err := r.catalog.ClaimFacts(ctx, l.network.ID, batchSize)
	if len(claims) == 0 {
		return err
	}

	ledger := sync.OnceValue(func() view { return l.readFor(ctx, claims) })
	errs := make([]error, len(claims))
	var group sync.WaitGroup
	for i, claim := range claims {
		// Each is recorded as soon as its own host has answered.
		group.Go(func() { errs[i] = r.catalog.RecordFacts(ctx, claim, r.read(ctx, claim, ledger)) })
	}
	group.Wait()
	return errors.Join(errs...)
}

// readFor returns an empty view if the ledger cannot be read.
func (l *lane) readFor(ctx context.Context, claims []bazaar.FactsClaim) view {
	var (
		options []x402.Requirements
		owners  []stellar.Address
	)
	for _, claim := range claims {
		options, owners = append(options, claim.Content.Accepts...), append(owners, ownerOf(claim))
	}
	ctx, cancel := context.WithTimeout(ctx, chainTimeout)
	defer cancel()
	v, err := l.read(ctx, options, owners)
	if err != nil {
		jobs.Failed(ctx, bazaar.FactsArgs{}.Kind(), err)
		return view{}
	}
	return v
}

func ownerOf(claim bazaar.FactsClaim) stellar.Address {
	owner, _ := stellar.ParseAddress(claim.Owner) // an owner has been paid, so it is an address
	return owner
}

// reading builds a listing's next facts from its last.
type reading struct {
	bazaar.Reading
	before bazaar.Facts
}

func (n *reading) againIn(wait time.Duration) {
	if n.Again == 0 || wait < n.Again {
		n.Again = wait
	}
}

func (r *Reader) read(ctx context.Context, claim bazaar.FactsClaim, ledger func() view) bazaar.Reading {
	var next reading
	if claim.Facts != nil {
		next.before = *claim.Facts
	}
	v := ledger()
	next.Facts.Options = v.options(claim.Content.Accepts, claim.Facts)
	if slices.ContainsFunc(claim.Content.Accepts, func(o x402.Requirements) bool { _, read := v.tokens[o.Asset]; return !read }) {
		next.againIn(chainRetry)
	}
	// Anyone can plant an unconfirmed tool under a claimed account and host, so it gets no word of their claim.
	if location, err := bazaar.Locate(claim.Content.Resource); err == nil && claim.Trust != bazaar.Settled {
		r.readDomain(ctx, claim, location, v, &next)
		r.readManifest(ctx, claim, &next)
	}
	return next.Reading
}

func (r *Reader) readDomain(ctx context.Context, claim bazaar.FactsClaim, location bazaar.Location, v view, next *reading) {
	said, owner := r.domains.claimAt(ctx, tomlURL(location)), ownerOf(claim)
	if slices.Contains(said.Misplaced, claim.Owner) && !slices.Contains(said.Claimed, claim.Owner) {
		said.problem = "stellar.toml lists the owner inside a [TABLE]. Move ACCOUNTS above the first one."
	}
	var domain bazaar.DomainFacts
	if next.before.Domain != nil {
		domain = *next.before.Domain
	}
	if domain.Host, domain.Problem = location.Host, said.problem; said.problem == "" {
		domain.ClaimsOwner, next.TOML = owner.IsAccount() && slices.Contains(said.Claimed, claim.Owner), said.digest
	}
	if home, read := v.homeDomain(owner); read {
		domain.HomeDomainMatches = new(strings.EqualFold(strings.TrimSuffix(home, "."), location.Host))
	}
	next.Facts.Domain = &domain

	if said.transient {
		next.againIn(hostRetry)
	}
	if said.at.Before(claim.DueAt) {
		// The seller may have changed the file since, and be waiting to see it.
		next.againIn(tomlLifetime)
	}
}

func (r *Reader) readManifest(ctx context.Context, claim bazaar.FactsClaim, next *reading) {
	if r.config.Manifests == nil || claim.Content.Kind != bazaar.HTTP {
		return
	}
	var err error
	if next.Facts.Standard, err = r.config.Manifests(ctx, claim.Content.Resource, claim.Content.Accepts); err != nil {
		next.Facts.Standard = next.before.Standard
		next.againIn(hostRetry)
	}
}

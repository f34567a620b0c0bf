// Package stellarfacts reads what the network and a resource's host say about a
// listing: its tokens, whether its payees can hold them, and its domain's claim.
//
// Listings are read in batches, which share every read. A read that fails
// changes nothing: the facts from the last successful read are kept.
package stellarfacts

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/riverqueue/river"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/platform/outbound"
	"github.com/souk402/souk/internal/platform/retry"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

const (
	batchSize = 100
	// gatherTime is the wait before each batch, so that a ledger's new listings share their reads.
	gatherTime = 250 * time.Millisecond
	// maxJobTime leaves the last batch time to end before River's timeout of a minute.
	maxJobTime   = 20 * time.Second
	chainTimeout = 15 * time.Second
	// A failed read of the operator's RPC is retried sooner than one of a seller's host.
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
	chains  map[string]*Chain
	domains *domains
}

// New returns a reader on the catalog's clock.
func New(catalog *bazaar.Catalog, config Config) *Reader {
	r := &Reader{catalog: catalog, config: config, chains: map[string]*Chain{}, domains: newDomains(config.Outbound, catalog.Now)}
	for _, chain := range config.Chains {
		chain.now = catalog.Now
		r.chains[chain.network.ID] = chain
	}
	return r
}

// Options reads the facts of payment options on one of the reader's networks.
func (r *Reader) Options(ctx context.Context, network string, options []x402.Requirements) ([]bazaar.OptionFacts, error) {
	return r.chains[network].Options(ctx, options)
}

// Register adds the reading of facts to the plan.
func (r *Reader) Register(plan *jobs.Plan) {
	river.AddWorker(plan.Workers, river.WorkFunc(func(ctx context.Context, job *river.Job[bazaar.FactsArgs]) error {
		return r.work(ctx, job.Args)
	}))
	for network := range r.chains {
		// One worker for new listings, and one for refreshes.
		plan.Queues[bazaar.FactsArgs{Network: network}.InsertOpts().Queue] = river.QueueConfig{MaxWorkers: 2, FetchPollInterval: time.Second}
	}
}

// work reads batches until none is due, or until maxJobTime. The next sweep inserts a job for any that are left.
func (r *Reader) work(ctx context.Context, job bazaar.FactsArgs) error {
	for start := time.Now(); time.Since(start) < maxJobTime; {
		if err := retry.Sleep(ctx, gatherTime); err != nil {
			return err
		}
		listings, err := r.catalog.FactsDue(ctx, job, batchSize)
		if len(listings) == 0 {
			return err
		}
		if err := r.readBatch(ctx, r.chains[job.Network], listings); err != nil {
			return err
		}
	}
	return nil
}

func (r *Reader) readBatch(ctx context.Context, chain *Chain, listings []bazaar.DueFacts) error {
	ledger := chain.readFor(ctx, listings)
	errs := make([]error, len(listings))
	var group sync.WaitGroup
	for i, listing := range listings {
		// Each is recorded as soon as its own host has answered.
		group.Go(func() { errs[i] = r.catalog.RecordFacts(ctx, listing, r.read(ctx, listing, ledger)) })
	}
	group.Wait()
	return errors.Join(errs...)
}

// readFor returns an empty ledgerView if the ledger cannot be read.
func (c *Chain) readFor(ctx context.Context, listings []bazaar.DueFacts) ledgerView {
	var (
		options []x402.Requirements
		owners  []stellar.Address
	)
	for _, listing := range listings {
		options, owners = append(options, listing.Content.Accepts...), append(owners, ownerOf(listing))
	}
	ctx, cancel := context.WithTimeout(ctx, chainTimeout)
	defer cancel()
	v, err := c.read(ctx, options, owners)
	if err != nil {
		jobs.Failed(ctx, bazaar.FactsArgs{}.Kind(), err)
		return ledgerView{}
	}
	return v
}

func ownerOf(listing bazaar.DueFacts) stellar.Address {
	owner, _ := stellar.ParseAddress(listing.Owner) // an owner has been paid, so it is an address
	return owner
}

// nextFacts builds a listing's new facts, keeping the earlier ones where a read fails.
type nextFacts struct {
	bazaar.Reading
	before bazaar.Facts
}

func (n *nextFacts) rereadIn(wait time.Duration) { n.RereadIn = min(cmp.Or(n.RereadIn, wait), wait) }

func (r *Reader) read(ctx context.Context, listing bazaar.DueFacts, v ledgerView) bazaar.Reading {
	var next nextFacts
	if listing.Facts != nil {
		next.before = *listing.Facts
	}
	next.Facts.Options = v.options(listing.Content.Accepts, listing.Facts)
	if slices.ContainsFunc(listing.Content.Accepts, func(o x402.Requirements) bool { _, read := v.tokens[o.Asset]; return !read }) {
		next.rereadIn(chainRetry)
	}
	// Any buyer can create an unconfirmed tool with another seller's host and account, so such a tool gets no domain facts.
	if location, err := rules.Locate(listing.Content.Resource); err == nil && listing.Trust != bazaar.Settled {
		r.readDomain(ctx, listing, location, v, &next)
		r.readManifest(ctx, listing, &next)
	}
	return next.Reading
}

func (r *Reader) readDomain(ctx context.Context, listing bazaar.DueFacts, location rules.Location, v ledgerView, next *nextFacts) {
	file, owner := r.domains.read(ctx, tomlURL(location)), ownerOf(listing)
	claimed, problem := file.claims(owner)
	var domain bazaar.DomainFacts
	if next.before.Domain != nil {
		domain = *next.before.Domain
	}
	if domain.Host, domain.Problem = location.Host, problem; problem == "" {
		domain.ClaimsOwner, next.TOML = claimed, file.digest
	}
	if home, read := v.homeDomain(owner); read {
		domain.HomeDomainMatches = new(strings.EqualFold(strings.TrimSuffix(home, "."), location.Host))
	}
	next.Facts.Domain = &domain

	if file.transient {
		next.rereadIn(hostRetry)
	}
	if file.at.Before(listing.DueAt) {
		// The seller may have changed the file since, and be waiting to see it.
		next.rereadIn(tomlLifetime)
	}
}

func (r *Reader) readManifest(ctx context.Context, listing bazaar.DueFacts, next *nextFacts) {
	if r.config.Manifests == nil || listing.Content.Kind != bazaar.HTTP {
		return
	}
	var err error
	if next.Facts.Standard, err = r.config.Manifests(ctx, listing.Content.Resource, listing.Content.Accepts); err != nil {
		next.Facts.Standard = next.before.Standard
		next.rereadIn(hostRetry)
	}
}

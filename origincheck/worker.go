package origincheck

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/platform/schemacheck"
)

const (
	// workersPerNetwork is far above what one host's budget can occupy, so a slow host delays no other.
	workersPerNetwork = 256
	busyValidator     = 5 * time.Second
)

// A Checker runs the catalog's origin checks and serves sellers' requests for them.
type Checker struct {
	*Prober
	catalog *bazaar.Catalog
	pool    *pgxpool.Pool
}

// New returns a checker for the catalog's networks, on its clock. It reads listings through the pool.
func New(catalog *bazaar.Catalog, pool *pgxpool.Pool, config Config) *Checker {
	config.Networks, config.Now = catalog.Networks(), catalog.Now
	return &Checker{Prober: NewProber(catalog.Rules, config), catalog: catalog, pool: pool}
}

// Register adds the checks to the plan.
func (c *Checker) Register(plan *jobs.Plan) {
	river.AddWorker(plan.Workers, river.WorkFunc(func(ctx context.Context, job *river.Job[bazaar.CheckArgs]) error {
		return c.check(ctx, job.Args)
	}))
	for _, network := range c.config.Networks {
		plan.Queues[bazaar.CheckArgs{Network: network.ID}.InsertOpts().Queue] = river.QueueConfig{MaxWorkers: workersPerNetwork}
	}
}

func (c *Checker) check(ctx context.Context, job bazaar.CheckArgs) error {
	claim, err := c.catalog.BeginCheck(ctx, job)
	if claim == nil {
		return err
	}
	findings, err := c.probeAll(ctx, claim)
	if len(findings) > 0 {
		checks.WithLabelValues(claim.Network, string(findings[0].Check.Result)).Inc()
		return c.catalog.FinishCheck(ctx, claim, findings)
	}

	var until time.Time
	if over, ok := errors.AsType[*OverBudget](err); ok {
		until = over.Until
	} else if errors.Is(err, schemacheck.ErrBusy) {
		until = c.catalog.Now().Add(busyValidator)
	} else {
		return err
	}
	checks.WithLabelValues(claim.Network, "postponed").Inc()
	return c.catalog.Postpone(ctx, claim, until)
}

// probeAll returns the findings it reached, and what kept it from the next.
func (c *Checker) probeAll(ctx context.Context, claim *bazaar.Claim) (findings []bazaar.Finding, err error) {
	probes := claim.Probes[:min(len(claim.Probes), c.budget.limit)]
	// Only the first offer is moved, which keeps a check within its claim.
	moved := false
	for i, probe := range probes {
		q := inquiry{
			Subject: bazaar.Subject{Network: claim.Network, URL: probe.URL, Kind: claim.Kind, Operation: claim.Operation},
			example: probe.Example, purpose: claim.Purpose, sender: claim.Sender,
		}
		// All are paid for at once, or a host's waiting checks could each spend every minute on their first.
		if q.location, err = bazaar.Locate(probe.URL); err == nil && i == 0 {
			err = c.spend(len(probes), q)
		}
		if err != nil {
			return findings, err
		}
		finding, err := c.find(ctx, q)
		if err != nil {
			return findings, err
		}
		if !moved && finding.Offer != nil {
			finding, moved = c.atPreferredURL(ctx, q, finding), true
		}
		findings = append(findings, finding)
	}
	return findings, nil
}

// atPreferredURL moves a template's finding from the path that a buyer chose to the
// seller's own example, if the same is sold there. If not, or not now, the finding stands.
func (p *Prober) atPreferredURL(ctx context.Context, q inquiry, found bazaar.Finding) bazaar.Finding {
	var err error
	q.URL = found.Offer.PreferredURL()
	if q.location, err = bazaar.Locate(q.URL); err != nil || p.spend(1, q) != nil {
		return found
	}
	if preferred, err := p.find(ctx, q); err == nil && found.Offer.SellsTheSame(preferred.Offer) {
		return preferred
	}
	return found
}

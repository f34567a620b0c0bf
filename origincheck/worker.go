package origincheck

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/platform/schemacheck"
)

// workersPerNetwork is far above what one host's budget can occupy, so a slow host delays no other.
const workersPerNetwork = 256

// A Checker runs the catalog's origin checks and serves dry runs.
type Checker struct {
	*Prober
	catalog *bazaar.Catalog
	pool    *pgxpool.Pool
}

// New returns a checker for the catalog's networks, on its clock. It reads listings through the pool.
func New(catalog *bazaar.Catalog, validator *rules.Validator, pool *pgxpool.Pool, config Config) *Checker {
	config.Networks, config.Now = catalog.Networks(), catalog.Now
	return &Checker{Prober: NewProber(validator, config), catalog: catalog, pool: pool}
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
	attempt, err := c.catalog.BeginCheck(ctx, job)
	if attempt == nil {
		return err
	}
	results, err := c.probeAll(ctx, attempt)
	if len(results) > 0 {
		checks.WithLabelValues(attempt.Network, string(results[0].Check.Result)).Inc()
		return c.catalog.FinishCheck(ctx, attempt, results)
	}

	var until time.Time
	if over, ok := errors.AsType[*OverBudget](err); ok {
		until = over.Until
	} else if errors.Is(err, schemacheck.ErrBusy) {
		until = c.catalog.Now().Add(bazaar.BusyValidatorDelay)
	} else {
		return err
	}
	checks.WithLabelValues(attempt.Network, "postponed").Inc()
	return c.catalog.PostponeCheck(ctx, attempt, until)
}

// probeAll sends the attempt's probes in order. If one cannot be sent, it returns the results so far with the error.
func (c *Checker) probeAll(ctx context.Context, attempt *bazaar.Attempt) (results []bazaar.ProbeResult, err error) {
	probes := attempt.Probes[:min(len(attempt.Probes), c.budget.limit)]
	// Only the first offer is tried at its preferred URL, so that a check ends within its job's timeout.
	triedPreferred := false
	for i, probe := range probes {
		t := target{
			Subject: rules.Subject{Network: attempt.Network, URL: probe.URL, Kind: attempt.Kind, Operation: attempt.Operation},
			example: probe.Example, purpose: attempt.Purpose, sender: attempt.Sender,
		}
		// The budget for all the probes is taken at once. Otherwise a host's waiting checks
		// could use up each minute's budget on their first probes, and never reach the others.
		if t.location, err = rules.Locate(probe.URL); err == nil && i == 0 {
			err = c.spend(len(probes), t)
		}
		if err != nil {
			return results, err
		}
		result, err := c.probeOne(ctx, t)
		if err != nil {
			return results, err
		}
		if !triedPreferred && result.Offer != nil {
			result, triedPreferred = c.atPreferredURL(ctx, t, result), true
		}
		results = append(results, result)
	}
	return results, nil
}

// atPreferredURL probes a template at the seller's own example path, in place of the path that a buyer chose.
// It returns that result if the same is sold there, and otherwise the result it was given.
func (p *Prober) atPreferredURL(ctx context.Context, t target, found bazaar.ProbeResult) bazaar.ProbeResult {
	var err error
	t.URL = found.Offer.PreferredURL()
	if t.location, err = rules.Locate(t.URL); err != nil || p.spend(1, t) != nil {
		return found
	}
	if preferred, err := p.probeOne(ctx, t); err == nil && found.Offer.SameResourceAndOwners(preferred.Offer) {
		return preferred
	}
	return found
}

package bazaar

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/sdk/stellar"
)

// Config sets up a Catalog.
type Config struct {
	Networks []stellar.Network
	Quotas   Quotas
	// SweepInterval is how often checks and facts that have come due are looked for.
	SweepInterval time.Duration
	// OnTransition, if set, is called in the transaction that publishes or withdraws listings.
	OnTransition func(context.Context, pgx.Tx, []Transition) error
	// Now defaults to the system's clock.
	Now func() time.Time
}

// A Catalog turns settled payments and origins' answers into listings.
// Any number of them may share a database.
type Catalog struct {
	config    Config
	pool      *pgxpool.Pool
	jobs      *jobs.Client
	validator *rules.Validator
}

// New returns a catalog on the pool.
func New(pool *pgxpool.Pool, queue *jobs.Client, validator *rules.Validator, config Config) *Catalog {
	if config.Now == nil {
		config.Now = time.Now
	}
	return &Catalog{config: config, pool: pool, jobs: queue, validator: validator}
}

var allNetworks = []stellar.Network{stellar.Pubnet, stellar.Testnet}

// Networks returns the networks whose listings this catalog keeps up to date.
func (c *Catalog) Networks() []stellar.Network { return c.config.Networks }

// Now reads the catalog's clock, to the precision that Postgres keeps.
func (c *Catalog) Now() time.Time { return c.config.Now().UTC().Truncate(time.Microsecond) }

package bazaar

import (
	"crypto/sha256"
	"time"

	"github.com/google/uuid"
	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/time/rate"

	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/sdk/stellar"
)

// Config sets up a Catalog.
type Config struct {
	Networks []stellar.Network
	Quotas   Quotas
	// SweepInterval is how often checks and facts that have come due are looked for.
	SweepInterval time.Duration
	// Now defaults to the system's clock.
	Now func() time.Time
}

// A Catalog turns settled payments and origins' answers into listings.
// Any number of them may share a database.
type Catalog struct {
	*Rules
	config Config
	pool   *pgxpool.Pool
	jobs   *jobs.Client

	lanes   map[string]*lane
	tallies tallies
	// repeats holds the proposals that are known to change nothing but a listing's count.
	repeats *lru.Cache[[sha256.Size]byte, *repeat]
	// noted holds the headers of sales that Enqueue found to be repeats.
	noted *lru.Cache[uuid.UUID, string]
	// backstops holds the job of each other sale, which is deleted once the sale has an outcome.
	backstops *lru.Cache[uuid.UUID, int64]
	// refusals holds the last that this process stored for each route.
	refusals *lru.Cache[[sha256.Size]byte, Refusal]
}

// A lane is what each network has to itself.
type lane struct {
	// Sales have their own writer, since a seller is waiting for each.
	sales, changes *writer
	// factsJobs spaces out the jobs for facts, since each reads all that are due.
	factsJobs *rate.Limiter
}

// New returns a catalog on the pool.
func New(pool *pgxpool.Pool, queue *jobs.Client, rules *Rules, config Config) *Catalog {
	if config.Now == nil {
		config.Now = time.Now
	}
	c := &Catalog{Rules: rules, config: config, pool: pool, jobs: queue, lanes: map[string]*lane{}}
	for _, network := range everyNetwork {
		c.lanes[network.ID] = &lane{
			sales: &writer{catalog: c, network: network.ID}, changes: &writer{catalog: c, network: network.ID},
			factsJobs: rate.NewLimiter(rate.Every(FactsGather/2), 1),
		}
	}
	c.tallies.turn = make(chan struct{}, 1)
	// These fail only for a size below 1.
	c.repeats, _ = lru.New[[sha256.Size]byte, *repeat](rememberedRepeats)
	c.noted, _ = lru.New[uuid.UUID, string](rememberedRepeats)
	c.backstops, _ = lru.New[uuid.UUID, int64](rememberedRepeats)
	c.refusals, _ = lru.New[[sha256.Size]byte, Refusal](rememberedRepeats)
	return c
}

var everyNetwork = []stellar.Network{stellar.Pubnet, stellar.Testnet}

// Networks returns the networks whose listings this catalog keeps true.
func (c *Catalog) Networks() []stellar.Network { return c.config.Networks }

// Now reads the catalog's clock, to the precision that Postgres keeps.
func (c *Catalog) Now() time.Time { return c.config.Now().UTC().Truncate(time.Microsecond) }

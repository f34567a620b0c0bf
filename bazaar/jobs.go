package bazaar

import (
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/riverqueue/river"

	"github.com/souk402/souk/internal/platform/jobs"
)

// queued gives each network a queue of its own, so that a backlog on one never delays the other.
func queued(work, network string) *river.InsertOpts {
	return &river.InsertOpts{Queue: work + "_" + strings.TrimPrefix(network, "stellar:"), MaxAttempts: 1}
}

// CheckArgs asks origincheck to look whether a listing's check is due. If the job fails, the sweep makes another.
type CheckArgs struct {
	Listing uuid.UUID `json:"listing"`
	Network string    `json:"network"`
}

// Kind names the job.
func (CheckArgs) Kind() string { return "origin_check" }

// InsertOpts places the job in its network's queue.
func (a CheckArgs) InsertOpts() river.InsertOpts { return *queued("origin", a.Network) }

// FactsGather is how long a job for facts waits before it looks, so that a ledger's new listings share their reads.
const FactsGather = 250 * time.Millisecond

// FactsArgs asks stellarfacts to read the facts that are due on a network.
type FactsArgs struct {
	Network string `json:"network"`
}

// Kind names the job.
func (FactsArgs) Kind() string { return "stellar_facts" }

// InsertOpts places the job in its network's queue.
func (a FactsArgs) InsertOpts() river.InsertOpts { return *queued("facts", a.Network) }

// Register adds the catalog's own jobs to the plan.
func (c *Catalog) Register(plan *jobs.Plan, load SaleLoader) {
	river.AddWorker(plan.Workers, &saleWorker{catalog: c, load: load})
	for _, network := range c.config.Networks {
		plan.Queues[queued("catalog", network.ID).Queue] = river.QueueConfig{MaxWorkers: 2, FetchPollInterval: time.Second}
	}
	plan.Every(c.config.SweepInterval, "catalog_sweep", c.Sweep)
	plan.Every(time.Hour, "catalog_retention", c.Prune)
}

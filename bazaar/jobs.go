package bazaar

import (
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/riverqueue/river"

	"github.com/souk402/souk/internal/platform/jobs"
)

// queueName gives each network a queue of its own, so that a backlog on one never delays the other.
func queueName(work, network string) string {
	return work + "_" + strings.TrimPrefix(network, "stellar:")
}

// CheckArgs asks origincheck to run one check of a listing.
type CheckArgs struct {
	Listing uuid.UUID `json:"listing"`
	Network string    `json:"network"`
	// Number tells the listing's checks apart.
	Number int `json:"number"`
}

// Kind names the job.
func (CheckArgs) Kind() string { return "origin_check" }

// InsertOpts makes the job unique, in its network's queue.
func (a CheckArgs) InsertOpts() river.InsertOpts { return jobs.Unique(queueName("origin", a.Network)) }

// FactsArgs asks stellarfacts to read the facts that are due on a network.
type FactsArgs struct {
	Network string `json:"network"`
	// Refresh selects the listings that have facts already. New listings have a separate job, so that they never wait behind those.
	Refresh bool `json:"refresh"`
}

// Kind names the job.
func (FactsArgs) Kind() string { return "stellar_facts" }

// InsertOpts makes the job unique, in its network's queue.
func (a FactsArgs) InsertOpts() river.InsertOpts { return jobs.Unique(queueName("facts", a.Network)) }

// Register adds the catalog's own jobs to the plan.
func (c *Catalog) Register(plan *jobs.Plan, load SaleLoader) {
	river.AddWorker(plan.Workers, &saleWorker{catalog: c, load: load})
	for _, network := range c.config.Networks {
		plan.Queues[queueName("catalog", network.ID)] = river.QueueConfig{MaxWorkers: 2, FetchPollInterval: time.Second}
	}
	plan.Every(c.config.SweepInterval, "catalog_sweep", c.Sweep)
	plan.Every(time.Hour, "catalog_retention", c.Prune)
}

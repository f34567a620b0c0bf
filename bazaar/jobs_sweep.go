package bazaar

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	// sweptPerHost is the most jobs that one sweep inserts for a host. The host's budget would only postpone any more.
	sweptPerHost = 10
	sweptAtOnce  = 1000

	// backlogKey is what sweptPerHost counts by: the host, and for first checks the sender as well.
	backlogKey = `CASE WHEN version = 1 THEN host || ' ' || sender ELSE host END`
)

// Sweep inserts jobs for the checks and facts that are due. River drops those that have a job already.
func (c *Catalog) Sweep(ctx context.Context) error {
	var errs []error
	for _, network := range c.config.Networks {
		// Each kind of check is swept separately, so that a backlog of one kind delays no other.
		for _, by := range []requester{byPayment, byAnyone, byNobody} {
			errs = append(errs, c.sweepChecks(ctx, network.ID, by))
		}
		errs = append(errs, c.sweepFacts(ctx, FactsArgs{Network: network.ID}), c.sweepFacts(ctx, FactsArgs{Network: network.ID, Refresh: true}))
	}
	return errors.Join(errs...)
}

// sweepChecks reads pages of due checks, oldest first, until it has enough. Each page
// skips the hosts of the pages before it, so that one host's backlog hides no other host.
func (c *Catalog) sweepChecks(ctx context.Context, network string, by requester) error {
	var (
		due     []CheckArgs
		job     = CheckArgs{Network: network}
		host    string
		reached time.Time
		perHost = map[string]int{}
	)
	for more := true; more && len(due) < sweptAtOnce; {
		rows, _ := c.pool.Query(ctx, `
			SELECT id, check_number, `+backlogKey+`, check_due_at FROM listings
			WHERE network = $1 AND check_asked = $2 AND check_due_at BETWEEN $3 AND $4 AND `+backlogKey+` NOT IN (SELECT unnest($5::text[]))
			ORDER BY check_due_at LIMIT $6`, network, by, reached, c.Now(), slices.Collect(maps.Keys(perHost)), sweptAtOnce)
		page, err := pgx.ForEachRow(rows, []any{&job.Listing, &job.Number, &host, &reached}, func() error {
			if perHost[host]++; perHost[host] <= sweptPerHost {
				due = append(due, job)
			}
			return nil
		})
		if err != nil {
			return fmt.Errorf("find due checks: %w", err)
		}
		more = page.RowsAffected() == sweptAtOnce
	}
	// Inserting a duplicate locks the existing job's row. Many in one statement could deadlock with River completing them.
	for _, job := range due {
		if _, err := c.jobs.Insert(ctx, job, nil); err != nil {
			return err
		}
	}
	return nil
}

func (c *Catalog) sweepFacts(ctx context.Context, job FactsArgs) error {
	due, err := c.pool.Exec(ctx, `SELECT FROM listings l WHERE `+factsAreDue+` LIMIT 1`, job.Network, c.Now(), job.Refresh)
	if err == nil && due.RowsAffected() > 0 {
		_, err = c.jobs.Insert(ctx, job, nil)
	}
	return err
}

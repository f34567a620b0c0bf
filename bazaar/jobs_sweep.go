package bazaar

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"
)

const (
	// sweptPerHost keeps one host's backlog, which its budget would only turn away, out of the queue.
	sweptPerHost = 10
	sweptAtOnce  = 1000

	checkIsDue = `network = $1 AND check_due_at <= $2 AND (check_held_until > $2) IS NOT TRUE`
	backlogKey = `CASE WHEN version = 1 THEN host || ' ' || sender ELSE host END`
)

// Sweep enqueues the checks and facts that have come due, and those whose worker or job was lost.
func (c *Catalog) Sweep(ctx context.Context) error {
	errs, now := []error{c.tally(ctx)}, c.Now()
	for _, network := range c.config.Networks {
		// Each kind of check has a share of its own, so that a backlog of one holds up no other.
		for _, by := range []asker{aPayment, anyone, nobody} {
			errs = append(errs, c.sweepChecks(ctx, network.ID, by, now))
		}
		errs = append(errs, c.sweepFacts(ctx, network.ID, now))
	}
	return errors.Join(errs...)
}

func (c *Catalog) sweepChecks(ctx context.Context, network string, by asker, now time.Time) error {
	due, err := c.dueChecks(ctx, network, by, now)
	if err != nil || len(due) == 0 {
		return err
	}
	return pgx.BeginFunc(ctx, c.pool, func(tx pgx.Tx) error {
		rows, _ := tx.Query(ctx, `
			UPDATE listings SET check_claim = NULL, check_held_until = $3 WHERE id = ANY (ARRAY(
				SELECT l.id FROM unnest($4::uuid[]) due, LATERAL (SELECT id FROM listings WHERE id = due AND `+checkIsDue+` FOR NO KEY UPDATE SKIP LOCKED) l))
			RETURNING id`, network, now, now.Add(claimPeriod), due)
		checks, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (river.InsertManyParams, error) {
			args := CheckArgs{Network: network}
			err := row.Scan(&args.Listing)
			return river.InsertManyParams{Args: args}, err
		})
		if err == nil && len(checks) > 0 {
			_, err = c.jobs.InsertManyTx(ctx, tx, checks)
		}
		return err
	})
}

// dueChecks walks the index from the check that has waited longest, and stops when it has enough.
// Each page passes over the hosts of those before it, so that one host's backlog hides no other host.
// The first checks that each sender has asked of a host count as a host of their own.
func (c *Catalog) dueChecks(ctx context.Context, network string, by asker, now time.Time) (due [][16]byte, _ error) {
	var (
		id      [16]byte
		host    string
		reached time.Time
		perHost = map[string]int{}
	)
	for more := true; more && len(due) < sweptAtOnce; {
		rows, _ := c.pool.Query(ctx, `
			SELECT id, `+backlogKey+`, check_due_at FROM listings
			WHERE `+checkIsDue+` AND check_asked = $3 AND check_due_at >= $4 AND `+backlogKey+` NOT IN (SELECT unnest($5::text[]))
			ORDER BY check_due_at LIMIT $6`, network, now, by, reached, slices.Collect(maps.Keys(perHost)), sweptAtOnce)
		page, err := pgx.ForEachRow(rows, []any{&id, &host, &reached}, func() error {
			if perHost[host]++; perHost[host] <= sweptPerHost {
				due = append(due, id)
			}
			return nil
		})
		if err != nil {
			return nil, fmt.Errorf("find due checks: %w", err)
		}
		more = page.RowsAffected() == sweptAtOnce
	}
	return due, nil
}

func (c *Catalog) sweepFacts(ctx context.Context, network string, now time.Time) error {
	due, err := c.pool.Exec(ctx, factsDue, network, now, 1)
	if err == nil && due.RowsAffected() > 0 {
		_, err = c.jobs.Insert(ctx, FactsArgs{Network: network}, nil)
	}
	return err
}

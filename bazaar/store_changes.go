package bazaar

import (
	"context"
	"fmt"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// ChangesChannel is notified by each commit that makes a version or changes a
// listing's facts. Settlement counts change silently, so also poll.
const ChangesChannel = "souk_listings"

// A Cursor is a reader's place among the catalog's changes. The zero Cursor is
// before them all. It is valid only in this process's memory.
//
// Transactions commit out of order, so no counter can mark the place. A Postgres
// snapshot can: the next pass reads the rows whose writers it did not yet see.
type Cursor struct {
	// database identifies the history of transaction ids that the snapshots belong to.
	database string
	// A pass reads all the changes so far, a page at a time. seen is the snapshot from the
	// start of the last finished pass, and current is the one from the start of this pass.
	seen, current string
	// oldestWriter is the oldest transaction that was still running when current was taken.
	oldestWriter uint64
	// afterWriter and afterID are where the next page starts.
	afterWriter uint64
	afterID     uuid.UUID
}

// A Page is a batch of listings, in any state, that changed after a cursor.
// A listing may come again unchanged, but never in an older form.
type Page struct {
	Listings []Listing
	Next     Cursor
	// More reports that further changes can be read at once.
	More bool
	// Restarted reports that Postgres was restarted or restored, and the pages
	// start again from nothing. Forget each listing that is not sent again by
	// the time More is false.
	Restarted bool
}

// Changes returns up to limit listings that changed after the cursor.
func Changes(ctx context.Context, db *pgxpool.Pool, cursor Cursor, limit int) (Page, error) {
	// A restart or failover changes the first part, a crash the second, and a restore the last.
	const identify = `
		SELECT concat_ws(' ', pg_postmaster_start_time(), pg_stat_get_bgwriter_stat_reset_time(), pg_relation_filepath('listings')),
		       pg_current_snapshot()::text, pg_snapshot_xmin(pg_current_snapshot())`
	var (
		database, snapshot string
		oldestWriter       uint64
	)
	if err := db.QueryRow(ctx, identify).Scan(&database, &snapshot, &oldestWriter); err != nil {
		return Page{}, fmt.Errorf("read catalog changes: %w", err)
	}
	page := Page{Next: cursor}
	next := &page.Next
	if cursor.database != database {
		page.Restarted, *next = cursor.database != "", Cursor{database: database}
	}
	if next.current == "" {
		next.current, next.oldestWriter = snapshot, oldestWriter
	}

	where, args := ``, []any{next.afterWriter, next.afterID, limit}
	if next.seen != "" {
		// The upper bound leaves out rows restored from another server, whose transaction ids this server has not reached.
		where = `AND l.changed < pg_snapshot_xmax($5::text::pg_snapshot) AND NOT pg_visible_in_snapshot(l.changed, $4::text::pg_snapshot)`
		args = append(args, next.seen, next.current)
	}
	rows, _ := db.Query(ctx, `SELECT `+listingColumns+`, l.changed`+withLatestVersion+`
		WHERE (l.changed, l.id) > ($1, $2) `+where+` ORDER BY l.changed, l.id LIMIT $3`, args...)
	var err error
	page.Listings, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (Listing, error) {
		l, err := scanListing(row, columns{"changed": &next.afterWriter})
		next.afterID = l.ID
		return l, err
	})
	if err != nil {
		return Page{}, fmt.Errorf("read catalog changes: %w", err)
	}
	if page.More = len(page.Listings) == limit; !page.More {
		*next = Cursor{database: database, seen: next.current, afterWriter: next.oldestWriter}
	}
	return page, nil
}

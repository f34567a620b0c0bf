package bazaar

import (
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"

	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/sdk/x402"
)

// An entry is a listing's row while a transaction holds its lock. Its methods
// change it in memory and do no I/O; catalogTx.save writes it back.
type entry struct {
	id                                 uuid.UUID
	identity                           []byte
	network, resource, operation, host string
	kind                               Kind
	firstPayer                         string
	// sender is the API key or client address whose share of the quotas the listing uses.
	sender x402.Sender

	snapshot
	version int
	// leaf is the latest version's record, as the log has it.
	leaf    []byte
	blocked bool
	churn   churn

	settlements int64
	lastSettled time.Time

	createdAt, updatedAt, publishedAt, confirmedAt, quarantinedAt, expiresAt time.Time

	probe Probe
	// check is nil for a listing with no origin to ask.
	check      *Check
	schedule   schedule
	facts      *Facts
	factsDueAt time.Time

	// stored is false for a listing that has no row yet.
	stored bool
	// The remaining fields tell save what has happened since the row was read.
	newVersions   []storedVersion
	transitions   []Transition
	counted       bool
	factsChanged  bool
	wantsFactsJob bool
}

func (e *entry) exists() bool { return e.version > 0 }

// verified reports whether the listing is published with content that its origin confirmed.
func (e *entry) verified() bool { return e.state == Published && e.trust != Settled }

// count adds a payment to the owner.
func (e *entry) count(settledAt time.Time) {
	e.settlements++
	e.counted = true
	if settledAt.After(e.lastSettled) {
		e.lastSettled = settledAt
	}
}

// fixedColumns are the columns of listings that are written only when the row is inserted.
func (e *entry) fixedColumns() columns {
	return columns{
		"id": (*[16]byte)(&e.id), "identity": &e.identity, "network": &e.network, "kind": &e.kind, "resource": &e.resource,
		"operation": &e.operation, "host": &e.host, "first_payer": &e.firstPayer, "created_at": &e.createdAt,
	}
}

// changingColumns are the columns of listings that every save writes.
func (e *entry) changingColumns() columns {
	s := &e.schedule
	return columns{
		"version": &e.version, "owner": &e.owner, "state": &e.state, "trust": &e.trust, "blocked": &e.blocked, "sender": &e.sender,
		"settlements": &e.settlements, "last_settled": &e.lastSettled,

		"updated_at": &e.updatedAt, "published_at": nullable(&e.publishedAt), "confirmed_at": nullable(&e.confirmedAt),
		"quarantined_at": nullable(&e.quarantinedAt), "expires_at": nullable(&e.expiresAt),

		"probe_url": &e.probe.URL, "probe_example": asJSON(&e.probe.Example), "check_result": asJSON(&e.check),
		"check_number": &s.number, "check_failures": &s.failures, "check_asked": &s.requestedBy, "check_again": &s.requestedAgainBy,
		"check_planned_at": nullable(&s.plannedAt), "check_due_at": nullable(&s.dueAt),

		"churn": asJSON(&e.churn), "facts": asJSON(&e.facts), "facts_due_at": nullable(&e.factsDueAt),
	}
}

func (e *entry) columns() columns { return e.fixedColumns().with(e.changingColumns()) }

var (
	selectEntry = `SELECT v.record, v.content, ` + new(entry).columns().list("l.%s") + withLatestVersion
	insertEntry = `INSERT INTO listings (` + new(entry).columns().list("%s") + `) VALUES (` + new(entry).columns().list("@%s") + `)`
	updateEntry = `UPDATE listings SET ` + new(entry).changingColumns().list("%[1]s = @%[1]s") + `,
		changed = CASE WHEN @visible THEN pg_current_xact_id() ELSE changed END WHERE id = @id`
)

// queueLock queues the statements that lock and read the listing with this id or identity.
// The next flush fills in the returned entry, unless there is no such listing.
func (tx *catalogTx) queueLock(column string, value any) *entry {
	e := new(entry)
	// The lock is a statement of its own. A join that had waited for the lock would not see the version that its holder added.
	tx.batch.Queue(`SELECT FROM listings WHERE `+column+` = $1 FOR NO KEY UPDATE`, value)
	tx.batch.Queue(selectEntry+`WHERE l.`+column+` = $1`, value).Query(func(rows pgx.Rows) error {
		tx.now = tx.catalog.Now()
		if e.stored = rows.Next(); !e.stored {
			return rows.Err()
		}
		if err := e.columns().with(columns{"record": &e.leaf, "content": &e.content}).scan(rows); err != nil {
			return err
		}
		record, err := logformat.ParseRecord(e.leaf)
		e.digest = record.ContentDigest
		return err
	})
	return e
}

// save queues the writes and the jobs for an entry, which must not be changed afterwards.
func (tx *catalogTx) save(e *entry) {
	notify := len(e.newVersions) > 0 || e.factsChanged
	if e.stored {
		tx.batch.Queue(updateEntry, pgx.NamedArgs(e.columns().with(columns{"visible": notify || e.counted})))
	} else {
		tx.batch.Queue(insertEntry, pgx.NamedArgs(e.columns()))
	}
	for _, v := range e.newVersions {
		tx.batch.Queue(`INSERT INTO listing_versions (listing_id, version, record, content, withheld) VALUES ($1, $2, $3, $4, $5)`,
			e.id, v.number, v.leaf, v.content, v.withheld)
		tx.causes = append(tx.causes, v.cause)
	}
	tx.transitions = append(tx.transitions, e.transitions...)
	if notify {
		tx.batch.Queue(`SELECT pg_notify('` + ChangesChannel + `', '')`)
	}
	if e.schedule.wantsJob {
		tx.checkJobs = append(tx.checkJobs, river.InsertManyParams{Args: CheckArgs{Listing: e.id, Network: e.network, Number: e.schedule.number}})
	}
	if e.wantsFactsJob {
		tx.factsJobs = append(tx.factsJobs, FactsArgs{Network: e.network, Refresh: e.facts != nil})
	}
}

package bazaar

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype/zeronull"

	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/sdk/x402"
)

// An entry is a listing while a transaction holds its lock. Its methods decide
// and do no I/O; queueWrite stores what they decided.
type entry struct {
	id                                 uuid.UUID
	identity                           []byte
	network, resource, operation, host string
	kind                               Kind
	// sender is whose share of the quotas the listing uses.
	sender x402.Sender

	standing
	version int
	leaf    []byte
	blocked bool

	updatedAt, publishedAt, confirmedAt, quarantinedAt, expiresAt time.Time

	probe Probe
	// check is nil for a listing with no origin to ask.
	check                      *Check
	schedule                   schedule
	factsDueAt, factsHeldUntil time.Time
	lastSettled                time.Time

	// The rest is still to be written. firstPayer is set only on a listing that has no row yet.
	firstPayer string
	unsaved    []storedVersion
	newSales   int
	newFacts   []byte
	// factsWanted asks for the facts now, and not at the next sweep.
	factsWanted bool
}

// trusted reports whether the listing stands as its origin last described it.
func (e *entry) trusted() bool { return e.state == Published && e.trust != Settled }

// count adds a payment to the owner.
func (e *entry) count(settledAt time.Time) {
	if e.newSales++; settledAt.After(e.lastSettled) {
		e.lastSettled = settledAt
	}
}

// changingColumns are those that an entry both reads and writes, in the order of its fields method.
const changingColumns = `version, owner, state, trust, blocked, updated_at, published_at, confirmed_at, quarantined_at, expires_at,
	probe_url, probe_example, check_result, check_failures, check_asked, check_again, check_claim, check_planned_at, check_due_at, check_held_until,
	facts_due_at, facts_held_until, last_settled, sender`

const changingValues = `$3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21, $22, $23, $24, $25, $26`

func (e *entry) fields(example, result *[]byte) []any {
	s := &e.schedule
	return []any{
		&e.version, &e.owner, &e.state, &e.trust, &e.blocked, &e.updatedAt, into(&e.publishedAt), into(&e.confirmedAt), into(&e.quarantinedAt), into(&e.expiresAt),
		&e.probe.URL, example, result, &s.failures, &s.asked, &s.again, (*zeronull.UUID)(&s.claim), into(&s.plannedAt), into(&s.dueAt), into(&s.heldUntil),
		into(&e.factsDueAt), into(&e.factsHeldUntil), &e.lastSettled, &e.sender,
	}
}

// queueLocks queues the statements that lock and read the steps' listings, and returns an entry for each step.
// The steps go all by id, or all by identity under the admission lock, so no listing appears between the statements.
func queueLocks(batch *pgx.Batch, steps []*step) []*entry {
	var (
		entries    []*entry
		byKey      = map[string]*entry{}
		ids        [][16]byte
		identities [][]byte
	)
	for _, s := range steps {
		key := cmp.Or(string(s.identity), string(s.id[:]))
		if byKey[key] == nil {
			byKey[key], ids, identities = new(entry), append(ids, s.id), append(identities, s.identity)
		}
		entries = append(entries, byKey[key])
	}
	column, keys := "id", any(ids)
	if steps[0].identity != nil {
		column, keys = "identity", identities
	}
	// A join that waited for the lock would miss the version just made, so the lock comes first.
	batch.Queue(`SELECT FROM listings WHERE `+column+` = ANY ($1) ORDER BY id FOR NO KEY UPDATE`, keys)
	batch.Queue(`
		SELECT id, identity, network, kind, resource, operation, host, record, content, `+changingColumns+` FROM listings l
		JOIN LATERAL (SELECT record, content FROM listing_versions WHERE (listing_id, version) = (l.id, l.version) LIMIT 1) v ON true
		WHERE `+column+` = ANY ($1)`, keys).Query(func(rows pgx.Rows) error {
		for rows.Next() {
			var e entry
			if err := e.scan(rows); err != nil {
				return err
			}
			*cmp.Or(byKey[string(e.identity)], byKey[string(e.id[:])]) = e
		}
		return rows.Err()
	})
	return entries
}

func (e *entry) scan(row pgx.Row) error {
	var example, result []byte
	fixed := []any{(*[16]byte)(&e.id), &e.identity, &e.network, &e.kind, &e.resource, &e.operation, &e.host, &e.leaf, &e.content}
	if err := row.Scan(append(fixed, e.fields(&example, &result)...)...); err != nil {
		return err
	}
	record, err := logformat.ParseRecord(e.leaf)
	e.digest = record.ContentDigest
	return errors.Join(err, decodeColumn(example, &e.probe.Example), decodeColumn(result, &e.check))
}

// into makes the zero time and NULL stand for each other.
func into(t *time.Time) *zeronull.Timestamptz { return (*zeronull.Timestamptz)(t) }

// queueWrite queues all that the entry's methods have decided since it was last written.
func (e *entry) queueWrite(batch *pgx.Batch) error {
	example, err := json.Marshal(e.probe.Example)
	var result []byte
	if err == nil && e.check != nil {
		result, err = json.Marshal(e.check, lenient)
	}
	if err != nil {
		return fmt.Errorf("encode the check of %s: %w", e.id, err)
	}
	// The batch reads its arguments when it is sent, and the entry may have changed again by then.
	row := *e
	args := append([]any{[16]byte(e.id), e.newSales}, row.fields(&example, &result)...)
	if e.firstPayer != "" {
		batch.Queue(`
			INSERT INTO listings (id, settlements, `+changingColumns+`, identity, network, kind, resource, operation, host, first_payer, created_at)
			VALUES ($1, $2, `+changingValues+`, $27, $28, $29, $30, $31, $32, $33, $8)`,
			append(args, e.identity, e.network, e.kind, e.resource, e.operation, e.host, e.firstPayer)...)
	} else {
		batch.Queue(`
			UPDATE listings SET settlements = settlements + $2, (`+changingColumns+`) = (`+changingValues+`), facts = coalesce($27, facts),
				changed = CASE WHEN $28 THEN pg_current_xact_id() ELSE changed END
			WHERE id = $1`, append(args, e.newFacts, len(e.unsaved) > 0 || e.newSales > 0 || e.newFacts != nil)...)
	}
	for _, v := range e.unsaved {
		batch.Queue(`INSERT INTO listing_versions (listing_id, version, record, content, withheld) VALUES ($1, $2, $3, $4, $5)`,
			[16]byte(e.id), v.number, v.leaf, v.content, v.withheld)
	}
	e.firstPayer, e.unsaved, e.newSales, e.newFacts = "", nil, 0, nil
	return nil
}

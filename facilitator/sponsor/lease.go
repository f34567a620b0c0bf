package sponsor

import (
	"context"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/internal/platform/fair"
)

// A Channel is a channel account: an account of the sponsor's that is the source of one transaction at a time.
type Channel struct {
	Address  string
	Number   int
	Sequence int64 // the last one used
}

const (
	isFree = `network = $1 AND sponsor = $2 AND wanted AND sequence IS NOT NULL AND transaction_id IS NULL`
	// bytesInFlight counts only transactions signed in the last two ledgers, so that a stuck one does not take room from new ones.
	bytesInFlight = `(SELECT coalesce(sum(leased_bytes), 0) FROM channels WHERE network = $1 AND transaction_id IS NOT NULL AND leased_in + 1 >= $3)`
)

// Capacity is what can be sent after a ledger: one transaction for each free channel account,
// and no more bytes than the next ledger holds. Past that, the sponsor's
// transactions would bid against each other, and raise the price of them all.
type Capacity struct {
	channels    []Channel
	free        int // channel accounts, which may be more than were read
	used, limit int
}

// ReadCapacity queues a query that fills the result, with up to count channel accounts to be leased
// in the same transaction. The longest idle come first, so a troubled one is tried last.
func (s *Sponsor) ReadCapacity(batch *pgx.Batch, ledger uint32, count int) *Capacity {
	capacity := &Capacity{limit: int(s.ledgerBytes.Load())}
	batch.Queue(`
		SELECT address, number, sequence, (SELECT count(*) FROM channels WHERE `+isFree+`), `+bytesInFlight+`
		FROM channels WHERE `+isFree+` ORDER BY changed_at LIMIT $4 FOR UPDATE`,
		s.network.ID, s.Address(), int64(ledger), count,
	).Query(func(rows pgx.Rows) error {
		var c Channel
		_, err := pgx.ForEachRow(rows, []any{&c.Address, &c.Number, &c.Sequence, &capacity.free, &capacity.used}, func() error {
			capacity.channels = append(capacity.channels, c)
			return nil
		})
		return err
	})
	return capacity
}

// HasChannel reports whether a channel account is left.
func (r *Capacity) HasChannel() bool { return len(r.channels) > 0 && r.free > 0 }

// Fits reports whether a transaction of this size can be sent.
func (r *Capacity) Fits(size int) bool { return r.HasChannel() && r.holds(size) }

func (r *Capacity) holds(size int) bool { return r.limit == 0 || r.used == 0 || r.used+size <= r.limit }

// Reserve leaves a channel account, and this many bytes, to a payment that waits on another replica.
func (r *Capacity) Reserve(size int) { r.free, r.used = r.free-1, r.used+size }

// A Holder is a transaction that leases a channel account.
type Holder struct {
	Transaction uuid.UUID
	Share       fair.Share
	Size        int // in bytes
}

// Lease takes the next free channel account for a transaction, and queues the update that records it. Call Fits first.
func (s *Sponsor) Lease(batch *pgx.Batch, capacity *Capacity, holder Holder, ledger uint32) Channel {
	channel := capacity.channels[0]
	capacity.channels = capacity.channels[1:]
	capacity.Reserve(holder.Size)
	batch.Queue(`UPDATE channels SET transaction_id = $3, share = $4, leased_in = $5, leased_bytes = $6 WHERE address = $1 AND network = $2`,
		channel.Address, s.network.ID, holder.Transaction, holder.Share[:], int64(ledger), holder.Size)
	return channel
}

// Release queues the end of a lease, with the channel account's sequence number as the
// chain shows it, or nil if the account is gone. It is fenced: a caller whose
// view of the lease is stale changes nothing.
func Release(batch *pgx.Batch, leased Channel, transaction uuid.UUID, sequence *int64) {
	batch.Queue(`
		UPDATE channels SET transaction_id = NULL, share = NULL, sequence = $4, changed_at = now()
		WHERE transaction_id = $1 AND address = $2 AND sequence = $3`, transaction, leased.Address, leased.Sequence, sequence)
}

// HasCapacity is a cheap look, with no lock, for a queue that is waiting. After an error it says yes, so that admission is tried.
func (s *Sponsor) HasCapacity(ctx context.Context, ledger uint32, size int) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	capacity, free := Capacity{limit: int(s.ledgerBytes.Load())}, false
	err := s.pool.QueryRow(ctx, `SELECT EXISTS (SELECT FROM channels WHERE `+isFree+`), `+bytesInFlight,
		s.network.ID, s.Address(), int64(ledger)).Scan(&free, &capacity.used)
	return free && capacity.holds(size) || err != nil
}

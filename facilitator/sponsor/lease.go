package sponsor

import (
	"context"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/internal/platform/fair"
)

// A Channel is an account that can be the source of one transaction.
type Channel struct {
	Address  string
	Number   int
	Sequence int64 // the last one used
}

const (
	isFree = `network = $1 AND sponsor = $2 AND wanted AND sequence IS NOT NULL AND settlement_id IS NULL`
	// bytesInFlight leaves out what two ledgers have passed over, so that a stuck payment holds up no other.
	bytesInFlight = `(SELECT coalesce(sum(leased_bytes), 0) FROM channels WHERE network = $1 AND settlement_id IS NOT NULL AND leased_in + 1 >= $3)`
)

// Room is what can be sent after a ledger: one transaction for each free channel,
// and no more bytes than the next ledger holds. Past that, the sponsor's
// transactions would bid against each other, and raise the price of them all.
type Room struct {
	channels    []Channel
	free        int // channels, which may be more than were read
	used, limit int
}

// ReadRoom queues a query that fills the result, with up to count channels to be leased
// in the same transaction. The longest idle come first, so a troubled one is tried last.
func (s *Sponsor) ReadRoom(batch *pgx.Batch, ledger uint32, count int) *Room {
	room := &Room{limit: int(s.ledgerBytes.Load())}
	batch.Queue(`
		SELECT address, number, sequence, (SELECT count(*) FROM channels WHERE `+isFree+`), `+bytesInFlight+`
		FROM channels WHERE `+isFree+` ORDER BY changed_at LIMIT $4 FOR UPDATE`,
		s.network.ID, s.Address(), int64(ledger), count,
	).Query(func(rows pgx.Rows) error {
		var c Channel
		_, err := pgx.ForEachRow(rows, []any{&c.Address, &c.Number, &c.Sequence, &room.free, &room.used}, func() error {
			room.channels = append(room.channels, c)
			return nil
		})
		return err
	})
	return room
}

// HasChannel reports whether a channel is left.
func (r *Room) HasChannel() bool { return len(r.channels) > 0 && r.free > 0 }

// Fits reports whether a transaction of this size can be sent.
func (r *Room) Fits(size int) bool { return r.HasChannel() && r.holds(size) }

func (r *Room) holds(size int) bool { return r.limit == 0 || r.used == 0 || r.used+size <= r.limit }

// SetAside leaves a channel, and this many bytes, to a payment that waits on another replica.
func (r *Room) SetAside(size int) { r.free, r.used = r.free-1, r.used+size }

// A Tenant is a settlement that leases a channel.
type Tenant struct {
	Settlement uuid.UUID
	Share      fair.Share
	Size       int // of its transaction
}

// Lease queues the giving of a channel to a settlement whose transaction fits.
func (s *Sponsor) Lease(batch *pgx.Batch, room *Room, tenant Tenant, ledger uint32) Channel {
	channel := room.channels[0]
	room.channels = room.channels[1:]
	room.SetAside(tenant.Size)
	batch.Queue(`UPDATE channels SET settlement_id = $3, share = $4, leased_in = $5, leased_bytes = $6 WHERE address = $1 AND network = $2`,
		channel.Address, s.network.ID, tenant.Settlement, tenant.Share[:], int64(ledger), tenant.Size)
	return channel
}

// Release queues the end of a lease, with the channel's sequence number as the
// chain shows it, or nil if the account is gone. It is fenced: a caller whose
// view of the lease is stale changes nothing.
func Release(batch *pgx.Batch, leased Channel, settlement uuid.UUID, sequence *int64) {
	batch.Queue(`
		UPDATE channels SET settlement_id = NULL, share = NULL, sequence = $4, changed_at = now()
		WHERE settlement_id = $1 AND address = $2 AND sequence = $3`, settlement, leased.Address, leased.Sequence, sequence)
}

// HasRoom is a cheap look, with no lock, for a queue that is waiting. In doubt it says yes.
func (s *Sponsor) HasRoom(ctx context.Context, ledger uint32, size int) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	room, free := Room{limit: int(s.ledgerBytes.Load())}, false
	err := s.pool.QueryRow(ctx, `SELECT EXISTS (SELECT FROM channels WHERE `+isFree+`), `+bytesInFlight,
		s.network.ID, s.Address(), int64(ledger)).Scan(&free, &room.used)
	return free && room.holds(size) || err != nil
}

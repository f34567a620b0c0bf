package sponsor

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/internal/platform/fair"
)

// AnnouncementLifetime is how long other replicas leave capacity for an announced queue. It expires in case its replica has crashed.
const AnnouncementLifetime = time.Second

// Demand is who else wants channel accounts, across all replicas.
type Demand struct {
	Holding []Holder     // one for each leased channel account
	Waiting []fair.Share // one for each payment that is next in another replica's queue
}

// ReadDemand queues the queries that fill the result.
func (s *Sponsor) ReadDemand(batch *pgx.Batch) *Demand {
	c := new(Demand)
	batch.Queue(`SELECT transaction_id, share, leased_bytes FROM channels WHERE network = $1 AND transaction_id IS NOT NULL AND share IS NOT NULL`, s.network.ID).
		Query(func(rows pgx.Rows) (err error) {
			c.Holding, err = pgx.CollectRows(rows, pgx.RowToStructByPos[Holder])
			return err
		})
	batch.Queue(`SELECT shares FROM channel_queues WHERE network = $1 AND replica <> $2 AND expires_at > clock_timestamp()`, s.network.ID, s.replica).
		Query(func(rows pgx.Rows) error {
			var shares []fair.Share
			_, err := pgx.ForEachRow(rows, []any{&shares}, func() error {
				c.Waiting = append(c.Waiting, shares...)
				return nil
			})
			return err
		})
	return c
}

// Announce tells the other replicas which shares wait for a channel account here, if any.
// Without it, a replica would take back each channel account that it frees before they could look.
func (s *Sponsor) Announce(ctx context.Context, waiting []fair.Share) error {
	ctx, cancel := context.WithTimeout(ctx, AnnouncementLifetime)
	defer cancel()
	_, err := s.pool.Exec(ctx, `
		INSERT INTO channel_queues (network, replica, shares, expires_at) VALUES ($1, $2, $3, now() + $4::interval)
		ON CONFLICT (network, replica) DO UPDATE SET shares = excluded.shares, expires_at = excluded.expires_at`,
		s.network.ID, s.replica, append([]fair.Share{}, waiting...), AnnouncementLifetime)
	if err != nil {
		return fmt.Errorf("announce waiting payments: %w", err)
	}
	return nil
}

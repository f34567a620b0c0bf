package sponsor

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/platform/ledgerwatch"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
)

// ChannelCounts says how many channel accounts a sponsor has.
type ChannelCounts struct {
	Wanted int `json:"wanted"`
	Open   int `json:"open"` // wanted, and on the chain
	InUse  int `json:"inUse"`
}

// CountChannels counts the channel accounts in the database.
func (s *Sponsor) CountChannels(ctx context.Context) (ChannelCounts, error) {
	var counts ChannelCounts
	var keys int
	err := s.pool.QueryRow(ctx, `
		SELECT count(*) FILTER (WHERE wanted), count(sequence) FILTER (WHERE wanted), count(transaction_id),
		       coalesce(max(number) FILTER (WHERE wanted) + 1, 0)
		FROM channels WHERE network = $1 AND sponsor = $2`, s.network.ID, s.Address(),
	).Scan(&counts.Wanted, &counts.Open, &counts.InUse, &keys)
	if err != nil {
		return ChannelCounts{}, fmt.Errorf("count channels: %w", err)
	}
	s.derive(keys)
	s.counts.Store(&counts)
	channelsTotal.WithLabelValues(s.network.ID).Set(float64(counts.Open))
	channelsInUse.WithLabelValues(s.network.ID).Set(float64(counts.InUse))
	return counts, nil
}

const openChannels = "open channel accounts"

type channelUpkeep struct {
	audited time.Time
	reset   bool // the network is new to us
	open    int
	backoff
}

// maintainChannels adopts and creates the configured channel accounts, and now and then checks the
// free ones against the chain. An idle replica does so only at its start.
func (s *Sponsor) maintainChannels(ctx context.Context, follower *ledgerwatch.Follower, ledger uint32, t *channelUpkeep) error {
	idle := follower.IsIdle() && !t.audited.IsZero()
	if !idle && time.Since(t.audited) > auditInterval {
		if err := s.register(ctx, s.Channels, false); err != nil {
			return err
		}
		if _, err := s.sync(ctx, ledger, `wanted`, t.reset); err != nil {
			return err
		}
		*t = channelUpkeep{audited: time.Now()}
	}
	counts, err := s.CountChannels(ctx)
	// An idle replica leaves the rest for later, unless none is open: no payment could then wake it.
	if err != nil || counts.Open == counts.Wanted || idle && counts.Open > 0 {
		return err
	}
	channels, err := s.sync(ctx, ledger, `wanted AND sequence IS NULL`, false)
	if err != nil {
		return err
	}
	if counts, err = s.CountChannels(ctx); err != nil {
		return err
	}
	if counts.Open != t.open {
		follower.Wake()
		t.open, t.backoff = counts.Open, backoff{}
	}
	if _, funded := s.Spendable(); !s.AutoProvision || !funded || !t.isDue(openChannels, ledger) {
		return nil
	}
	sent, err := s.create(ctx, ledger, channels.missing)
	if sent {
		follower.Wake()
		t.tried(openChannels, ledger)
	}
	return err
}

// register records the first count channel accounts. One that an operator has closed stays
// closed, unless reopen is set.
func (s *Sponsor) register(ctx context.Context, count int, reopen bool) error {
	_, err := s.pool.Exec(ctx, `
		INSERT INTO channels AS c (network, sponsor, address, number)
		SELECT $1, $2, address, place - 1 FROM unnest($3::text[]) WITH ORDINALITY AS listed (address, place)
		WHERE $4 OR NOT EXISTS (SELECT FROM channels WHERE address = listed.address AND network = $1)
		ON CONFLICT (address, network) DO UPDATE SET wanted = true WHERE $4 AND NOT c.wanted`,
		s.network.ID, s.Address(), s.derive(count).addresses[1:1+count], reopen)
	if err != nil {
		return fmt.Errorf("register channels: %w", err)
	}
	return nil
}

// presence lists the numbers of the channel accounts that are on the chain, and of those that are not.
type presence struct{ existing, missing []int }

// sync copies the chain's sequence numbers to the idle channel accounts that meet an SQL
// condition. A lagging node may show an older number than a release has just
// stored, so for a minute after a change the number only moves forward, unless force is set.
func (s *Sponsor) sync(ctx context.Context, ledger uint32, condition string, force bool) (presence, error) {
	type known struct {
		Address  string
		Number   int
		Sequence *int64
	}
	var found presence
	rows, _ := s.pool.Query(ctx, `
		SELECT address, number, sequence FROM channels
		WHERE network = $1 AND sponsor = $2 AND transaction_id IS NULL AND `+condition+` ORDER BY number`, s.network.ID, s.Address())
	channels, err := pgx.CollectRows(rows, pgx.RowToStructByPos[known])
	if err != nil {
		return found, fmt.Errorf("list channels: %w", err)
	}
	for chunk := range slices.Chunk(channels, stellarrpc.MaxKeys) {
		keys := make([]xdr.LedgerKey, len(chunk))
		for i, channel := range chunk {
			keys[i] = stellarrpc.AccountKey(stellar.MustAddress(channel.Address))
		}
		entries, _, err := s.rpc.AtLeast(ledger).Entries(ctx, keys...)
		if err != nil {
			return found, err
		}
		var batch pgx.Batch
		s.Lock(&batch)
		for i, channel := range chunk {
			sequence := entries[i].Sequence()
			if sequence == nil {
				found.missing = append(found.missing, channel.Number)
			} else {
				found.existing = append(found.existing, channel.Number)
			}
			if reflect.DeepEqual(sequence, channel.Sequence) {
				continue
			}
			batch.Queue(`
				UPDATE channels SET sequence = $4, changed_at = now()
				WHERE address = $1 AND network = $2 AND transaction_id IS NULL AND sequence IS NOT DISTINCT FROM $3
				  AND ($5 OR sequence IS NULL OR sequence < $4 OR changed_at < now() - interval '1 minute')`,
				channel.Address, s.network.ID, channel.Sequence, sequence, force)
		}
		if err := s.pool.SendBatch(ctx, &batch).Close(); err != nil {
			return found, fmt.Errorf("record channels: %w", err)
		}
	}
	return found, nil
}

// Resync reads the idle channel accounts' sequence numbers from the chain, for a database that may be behind it.
func (s *Sponsor) Resync(ctx context.Context, ledger uint32) error {
	_, err := s.sync(ctx, ledger, `wanted`, false)
	return err
}

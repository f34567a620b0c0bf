package batch

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype/zeronull"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/stellar"
)

// stillCollected returns a row for as long as the database remembers a success.
const stillCollected = `SELECT FROM voucher_calls WHERE channel_id = $1 AND id = $2 AND collector = $3`

type callKey struct {
	channel channel.ID
	call    channel.CallID
}

type sellerKey struct{ receiver, token stellar.Address }

func sellerOf(c channel.Config) sellerKey { return sellerKey{c.Receiver, c.Token} }

// lockedRows are the rows that one database transaction works on, and the statements that will save them.
type lockedRows struct {
	network    stellar.Network
	accounts   map[channel.ID]*account
	calls      map[callKey]*call
	unredeemed map[sellerKey]*channel.Amount

	stored, changed map[channel.ID]bool
	changedCalls    map[callKey]bool
	sales           map[saleKey]*sale // not queued yet
	writes          pgx.Batch

	successes []*attempt // new or repeated
	forfeits  []forfeit
}

// lockAndRead queues the statements that fill the result. A channel with no row gets an empty account.
func lockAndRead(batch *pgx.Batch, network stellar.Network, changes []*change, m moment) *lockedRows {
	r := &lockedRows{
		network: network, accounts: map[channel.ID]*account{}, calls: map[callKey]*call{}, unredeemed: map[sellerKey]*channel.Amount{},
		stored: map[channel.ID]bool{}, changed: map[channel.ID]bool{}, changedCalls: map[callKey]bool{}, sales: map[saleKey]*sale{},
	}
	var locks []int64
	var ids, callChannels, callIDs [][]byte
	for _, c := range changes {
		id := c.channel.ID
		if r.accounts[id] == nil {
			r.accounts[id] = &account{Channel: c.channel}
			ids, locks = append(ids, id[:]), append(locks, int64(binary.BigEndian.Uint64(id[:])))
		}
		if c.attempt != nil {
			callChannels, callIDs = append(callChannels, id[:]), append(callIDs, c.attempt.Voucher.CallID[:])
			r.unredeemed[sellerOf(c.channel.Config)] = new(channel.Amount)
		}
	}
	slices.Sort(locks) // so that replicas cannot deadlock

	// The timeout frees the locks of a replica that freezes. A plan that scans a table would be kept from when it was empty,
	// and a bitmap scan would visit every finished call's dead index entry again and again.
	batch.Queue(`
		SELECT set_config('idle_in_transaction_session_timeout', '5s', true), set_config('enable_seqscan', 'off', true),
		       set_config('enable_bitmapscan', 'off', true), set_config('plan_cache_mode', 'force_generic_plan', true),
		       (SELECT count(pg_advisory_xact_lock(key)) FROM unnest($1::bigint[]) AS key)`, locks)
	r.readAccounts(batch, ids, m)
	if callIDs != nil {
		r.readCalls(batch, callChannels, callIDs)
	}
	for seller, sum := range r.unredeemed {
		batch.Queue(`
			SELECT coalesce(sum(charged - total_claimed), 0) FROM payment_channels
			WHERE receiver = $1 AND config->>'token' = $2 AND network = $3 AND owed_since IS NOT NULL`,
			seller.receiver.String(), seller.token.String(), network.ID).QueryRow(func(row pgx.Row) error { return row.Scan(sum) })
	}
	return r
}

const accountColumns = `
	balance, total_claimed, refund_nonce, withdraw_requested_at, read_ledger, read_at, charged, owed_since,
	voucher_amount, voucher_call, voucher_signature, period_start, period_calls, period_resources,
	payout_nonce, payout_expiration, closing, failed_payouts, payout_total`

// scanAccount reads accountColumns, and then any others.
func scanAccount(row pgx.Row, a *account, others ...any) error {
	var call, signature []byte
	var nonce *int64
	var out payout
	err := row.Scan(append([]any{
		&a.Balance, &a.TotalClaimed, &a.RefundNonce, &a.WithdrawRequestedAt, &a.readLedger, &a.readAt, &a.charged, (*zeronull.Timestamptz)(&a.owedSince),
		&a.voucher.SignedMaxClaimable, &call, &signature, &a.period.start, &a.period.calls, &a.period.resources,
		&nonce, &out.expiration, &out.closing, &a.failedPayouts, &a.payoutTotal,
	}, others...)...)
	copy(a.voucher.CallID[:], call)
	copy(a.voucher.Signature[:], signature)
	if nonce != nil {
		out.nonce, a.payout = *nonce, &out
	}
	return err
}

// Here and below, LIMIT forces one index lookup for each key.
func (r *lockedRows) readAccounts(batch *pgx.Batch, ids [][]byte, m moment) {
	// A call's id starts with its time. One from before a loss can never be settled, so it reserves nothing.
	oldestCall := binary.BigEndian.AppendUint64(nil, uint64(max(m.lostAt.UnixMilli(), 0)))
	// Pruning takes no advisory lock. The row's own keeps it from deleting an empty channel that is about to be charged.
	batch.Queue(`
		SELECT `+accountColumns+`, wanted.id, held.*
		FROM unnest($1::bytea[]) AS wanted (id),
		     LATERAL (SELECT * FROM payment_channels WHERE id = wanted.id LIMIT 1 FOR UPDATE) AS c,
		     LATERAL (SELECT coalesce(sum(ceiling), 0), count(*) FROM voucher_calls WHERE channel_id = wanted.id AND held_until > $2 AND id >= $3) AS held`,
		ids, m.now, oldestCall,
	).Query(func(rows pgx.Rows) error {
		for rows.Next() {
			var a account
			var id []byte
			if err := scanAccount(rows, &a, &id, &a.reserved, &a.inFlight); err != nil {
				return err
			}
			a.Channel = r.accounts[channel.ID(id)].Channel
			r.accounts[a.ID], r.stored[a.ID] = &a, true
		}
		return nil
	})
}

func (r *lockedRows) readCalls(batch *pgx.Batch, channels, ids [][]byte) {
	batch.Queue(`
		SELECT c.channel_id, c.id, held_until, on_deposit, pending_id, secret, amount, collector, keep_until
		FROM unnest($1::bytea[], $2::bytea[]) AS wanted (channel_id, id),
		     LATERAL (SELECT * FROM voucher_calls WHERE channel_id = wanted.channel_id AND id = wanted.id LIMIT 1) AS c`, channels, ids,
	).Query(func(rows pgx.Rows) error {
		for rows.Next() {
			var c call
			var channelID, id []byte
			if err := rows.Scan(&channelID, &id, (*zeronull.Timestamptz)(&c.heldUntil), &c.onDeposit, &c.pendingID, &c.secret, &c.amount, &c.collector, &c.keepUntil); err != nil {
				return err
			}
			c.id = channel.CallID(id)
			r.calls[callKey{channel.ID(channelID), c.id}] = &c
		}
		return nil
	})
}

// apply makes one change in memory, and returns its rule's refusal. Its reading counts even then.
func (r *lockedRows) apply(c *change, m moment) error {
	a := r.accounts[c.channel.ID]
	if c.reading != nil {
		r.observe(a, *c.reading)
	}
	if c.rule == nil {
		return nil
	}
	// The rule works on copies, which are kept only if it passes.
	e := entry{account: new(*a), moment: m}
	var key callKey
	if t := c.attempt; t != nil {
		key, e.unredeemed = callKey{a.ID, t.Voucher.CallID}, r.unredeemed[sellerOf(a.Config)]
		if stored := r.calls[key]; stored != nil {
			e.call = new(*stored)
		}
	}
	if err := c.rule(&e); err != nil {
		return err
	}

	before := r.calls[key]
	callChanged := (before == nil) != (e.call == nil) || before.isOver() != e.call.isOver()
	if callChanged {
		r.calls[key], r.changedCalls[key] = e.call, true
	}
	if callChanged || e.payout != a.payout {
		*a, r.changed[a.ID] = *e.account, true
	}
	if e.call.isOver() && bytes.Equal(e.call.collector, c.attempt.token) {
		r.successes = append(r.successes, c.attempt)
	}
	if e.sold {
		r.sell(a, c.attempt, m.now)
	}
	return nil
}

func (r *lockedRows) observe(a *account, seen reading) {
	charged := a.charged
	moved := a.observe(seen)
	// Anyone can sign a voucher for a channel that does not exist, and that must not make a row.
	if r.stored[a.ID] || !a.Balance.IsZero() {
		r.changed[a.ID] = true
	}
	if charged.Exceeds(a.charged) {
		r.forfeits = append(r.forfeits, forfeit{a.Channel, charged.Sub(a.charged)})
	}
	if moved.forfeit || moved.paid {
		r.finishSales(a, charged, moved, seen.at)
	}
}

// save returns the statements that write every change.
func (r *lockedRows) save() *pgx.Batch {
	r.queueSales()
	for id := range r.changed {
		a := r.accounts[id]
		if !r.stored[id] {
			r.writes.Queue(`INSERT INTO payment_channels (id, network, contract, receiver, config) VALUES ($1, $2, $3, $4, $5)`,
				id[:], r.network.ID, a.Contract.String(), a.Receiver.String(), string(encode(a.Config)))
		}
		var nonce *int64
		var out payout
		if a.payout != nil {
			nonce, out = &a.payout.nonce, *a.payout
		}
		r.writes.Queue(`
			UPDATE payment_channels SET (`+accountColumns+`) = ($2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20) WHERE id = $1`,
			id[:], a.Balance, a.TotalClaimed, a.RefundNonce, a.WithdrawRequestedAt, a.readLedger, a.readAt, a.charged, zeronull.Timestamptz(a.owedSince),
			a.voucher.SignedMaxClaimable, a.voucher.CallID[:], a.voucher.Signature[:], a.period.start, a.period.calls, a.period.resources,
			nonce, out.expiration, out.closing, a.failedPayouts, a.payoutTotal)
	}
	for key := range r.changedCalls {
		c := r.calls[key]
		r.writes.Queue(`
			INSERT INTO voucher_calls (channel_id, id, ceiling, held_until, pending_id, secret, amount, collector, keep_until, on_deposit)
			VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
			ON CONFLICT (channel_id, id) DO UPDATE SET held_until = $4, amount = $7, collector = $8, keep_until = $9`,
			key.channel[:], c.id[:], c.id.Ceiling(), zeronull.Timestamptz(c.heldUntil), c.pendingID, c.secret, c.amount, c.collector, c.keepUntil, c.onDeposit)
	}
	return &r.writes
}

// isOwing selects the channels that have charges to redeem, or a payout to follow.
const isOwing = `(owed_since IS NOT NULL OR payout_nonce IS NOT NULL)`

// listAccounts returns, with no lock, the accounts that meet a condition in SQL, in which $1 is the network.
func listAccounts(ctx context.Context, pool *pgxpool.Pool, network, condition string, args ...any) ([]*account, error) {
	rows, _ := pool.Query(ctx, `SELECT `+accountColumns+`, id, contract, config FROM payment_channels WHERE network = $1 AND `+condition, append([]any{network}, args...)...)
	accounts, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (*account, error) {
		a := new(account)
		var id []byte
		var contract string
		if err := scanAccount(row, a, &id, &contract, &a.Config); err != nil {
			return nil, err
		}
		a.ID, a.Contract = channel.ID(id), stellar.MustAddress(contract)
		return a, nil
	})
	if err != nil {
		return nil, fmt.Errorf("list payment channels: %w", err)
	}
	return accounts, nil
}

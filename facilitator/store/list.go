package store

import (
	"context"
	"fmt"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/sdk/stellar"
)

// list returns payments without what their callers sent and the network was not shown.
func (s Store) list(ctx context.Context, condition string, args ...any) ([]Payment, error) {
	// Planned on each call, since no one plan suits both a busy recipient and a rare one.
	args = append([]any{pgx.QueryExecModeCacheDescribe}, args...)
	rows, _ := s.Pool.Query(ctx, `SELECT `+publicColumns+` FROM payments p WHERE `+condition, args...)
	payments, err := pgx.CollectRows(rows, pgx.RowToStructByNameLax[Payment])
	if err != nil {
		return nil, fmt.Errorf("list payments: %w", err)
	}
	return payments, nil
}

// ByHash returns the first payment, if there is one, that a transaction made or that we sent it for. The hash may be an inner one.
func (s Store) ByHash(ctx context.Context, hash string) ([]Payment, error) {
	return s.list(ctx, `id = ANY (ARRAY(
		SELECT id FROM payments WHERE transaction_hash = $1
		UNION ALL SELECT payment_id FROM payment_transactions WHERE transaction_id = ANY (ARRAY(
		    SELECT id FROM transactions WHERE hash = $1 UNION ALL SELECT id FROM transactions WHERE inner_hash = $1)))) ORDER BY id LIMIT 1`, hash)
}

// A Page selects up to Limit payments on some networks, newest first, from those with an id below Before.
type Page struct {
	Networks []string
	Before   uuid.UUID
	Limit    int
}

// ByNonce returns the payments that have claimed a payer's nonce: one at most on each network.
func (s Store) ByNonce(ctx context.Context, payer stellar.Address, nonce int64, page Page) ([]Payment, error) {
	return s.list(ctx, `network = ANY ($1) AND id < $2 AND payer = $4 AND nonce = $5 ORDER BY id DESC LIMIT $3`,
		page.Networks, page.Before, page.Limit, payer.String(), nonce)
}

// ByRecipient returns the payments to an address. An account's list includes its muxed forms.
func (s Store) ByRecipient(ctx context.Context, payTo stellar.Address, page Page) ([]Payment, error) {
	paid := `recipient = $4`
	if payTo != payTo.Base() {
		paid = `pay_to = $4 AND pay_to <> recipient`
	}
	return s.list(ctx, `id = ANY (ARRAY(
		SELECT page.id FROM unnest($1::text[]) AS asked, LATERAL (
		    SELECT id FROM payments WHERE `+paid+` AND network = asked AND uuid_send(id) < uuid_send($2)
		    ORDER BY uuid_send(id) DESC LIMIT $3) AS page)) ORDER BY id DESC LIMIT $3`, page.Networks, page.Before, page.Limit, payTo.String())
}

// Uncollected returns the payments from before a time whose success, now or to come, any caller could still collect, or its seller close.
//
// It reads every payment once. An index of the uncollected would spare that,
// but would make each Collect rewrite all of the table's other indexes.
func (s Store) Uncollected(ctx context.Context, network string, before time.Time) ([]Payment, error) {
	return s.list(ctx, `network = $1 AND state <> 'failed' AND collected_at IS NULL AND created_at < $2
		AND (collector IS NULL OR finished_at < $3) ORDER BY id`, network, before, before.Add(-ReservedFor))
}

// A SalesQuery asks for the settled payments of one asset to one account, including its muxed forms.
type SalesQuery struct {
	Network, Asset, Recipient string
	// Since leaves out the payments that were claimed before it.
	Since time.Time
}

// SalesTo returns the ids of the payments that match, oldest first.
//
// It also returns where the next query can start: the claim time of the oldest matching payment that
// is still pending, or else the present. Start somewhat earlier than that. A claim is dated by its
// replica's clock before it commits, and one that a failover lost is written again with its first date.
func (s Store) SalesTo(ctx context.Context, q SalesQuery) (settled []uuid.UUID, next time.Time, err error) {
	next = time.Now()
	var id uuid.UUID
	var pending bool
	rows, _ := s.Pool.Query(ctx, `
		SELECT id, state = 'pending' FROM payments
		WHERE recipient = $1 AND network = $2 AND uuid_send(id) >= uuid_send($3) AND asset = $4 AND state <> 'failed'
		ORDER BY uuid_send(id)`, q.Recipient, q.Network, firstIDAt(q.Since), q.Asset)
	_, err = pgx.ForEachRow(rows, []any{&id, &pending}, func() error {
		if !pending {
			settled = append(settled, id)
		} else if claimed := time.Unix(id.Time().UnixTime()); claimed.Before(next) {
			next = claimed
		}
		return nil
	})
	if err != nil {
		return nil, q.Since, fmt.Errorf("list the payments to %s: %w", q.Recipient, err)
	}
	return settled, next, nil
}

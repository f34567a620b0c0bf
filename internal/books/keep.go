package books

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/facilitator/batch"
	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/platform/retry"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

const (
	keepInterval     = time.Second
	changesPerCommit = 1000
	// maxRoutesPerMonth bounds the rows that a total reads, whatever URLs are paid for. Each
	// source has its own allowance, so that buyers cannot use up the one for the seller's word.
	maxRoutesPerMonth = 1000
)

// Run keeps the books up to date until ctx ends. Readers do not wait for it: they take in what is left themselves.
func (b *Books) Run(ctx context.Context) error {
	for retry.Sleep(ctx, keepInterval) == nil {
		jobs.Failed(ctx, "books", b.CatchUp(ctx))
	}
	return nil
}

// CatchUp enters in the books every payment that settled or changed before the call.
func (b *Books) CatchUp(ctx context.Context) error {
	more, err := store.Store{Pool: b.Pool}.HasChanges(ctx)
	for more && err == nil {
		more, err = b.enterChanges(ctx)
	}
	return err
}

func (b *Books) enterChanges(ctx context.Context) (more bool, err error) {
	if err := b.turn.Acquire(ctx, 1); err != nil {
		return false, err
	}
	defer b.turn.Release(1)
	// This process also settles payments, which no payment's metadata may stop.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("bookkeeping panicked: %v", cause)
		}
	}()
	err = pgx.BeginFunc(ctx, b.Pool, func(tx pgx.Tx) error {
		ids, err := store.TakeChanges(ctx, tx, changesPerCommit)
		if more = len(ids) == changesPerCommit; len(ids) == 0 {
			return err
		}
		entries, err := b.readEntries(ctx, tx, ids)
		if err != nil {
			return err
		}
		return enter(ctx, tx, entries)
	})
	return more, err
}

func (b *Books) readEntries(ctx context.Context, tx pgx.Tx, ids []uuid.UUID) ([]entry, error) {
	payments, err := store.ReadChanged(ctx, tx, ids)
	if err != nil {
		return nil, err
	}
	calls, err := batch.ReadChanged(ctx, tx, ids)
	if err != nil {
		return nil, err
	}
	sales := append(slices.DeleteFunc(payments, func(p store.Payment) bool { return !b.IsSale(&p) }), calls...)
	var keys []string
	for _, p := range sales {
		if p.Served != nil && x402.Sender(p.Subject).Keyed() {
			keys = append(keys, p.Subject)
		}
	}
	owners, err := access.Owners(ctx, tx, keys)
	if err != nil {
		return nil, err
	}
	var entries []entry
	for _, p := range sales {
		entries = append(entries, entriesOf(&p, owners[p.Subject])...)
	}
	return entries, nil
}

// An entry is a sale in one seller's books.
type entry struct {
	Seller  string `json:"seller"`
	Network string `json:"network"`
	Sale
}

// entriesOf returns a payment as its recipient sees it and, if it was sent with an API key, as that key does.
func entriesOf(p *store.Payment, keyOwner string) []entry {
	sale := Sale{
		ID: p.ID, Time: p.FinishedAt.UTC(), State: stateOf(p), Scheme: p.Scheme, Payer: p.Payer, PayTo: p.PayTo,
		Asset: p.Asset, Amount: p.Amount, Calls: p.Calls, Forfeited: "0", Transaction: p.TransactionHash, Name: nameOf(p),
	}
	if sale.State == Forfeited {
		sale.Amount, sale.Forfeited = "0", p.Amount
	}
	var entries []entry
	for _, seller := range sellersOf(p) {
		e := entry{seller, p.Network, sale}
		if e.NamedBy == ByCaller && (seller == p.Subject || seller == keyOwner) {
			e.NamedBy = BySeller
		}
		entries = append(entries, e)
	}
	return entries
}

// sellersOf returns whose books a payment is in. A muxed address counts for its account.
func sellersOf(p *store.Payment) []string {
	recipient := stellar.MustAddress(p.PayTo).Base().String()
	if x402.Sender(p.Subject).Keyed() {
		return []string{recipient, p.Subject}
	}
	return []string{recipient}
}

func stateOf(p *store.Payment) State {
	switch {
	case p.Scheme == x402.SchemeBatch && p.State == store.Settled:
		return Redeemed
	case p.Scheme == x402.SchemeBatch:
		return Forfeited
	case p.Closed:
		return Closed
	case p.IsWithheld():
		return Withheld
	case p.Collected:
		return Collected
	}
	return Uncollected
}

// enter adds new sales to the books and their totals. Of a sale that is there already, it changes only the state.
func enter(ctx context.Context, tx pgx.Tx, entries []entry) error {
	encoded, err := json.Marshal(entries)
	if err != nil {
		return err
	}
	// xmax is 0 in a row that was inserted, and not updated. A forfeited sale has no amount, and is in no total.
	_, err = tx.Exec(ctx, `
		WITH entered AS (
			INSERT INTO sales (seller, network, `+saleColumns+`)
			SELECT * FROM json_to_recordset($1) AS e (
				seller text, network text, id uuid, "time" timestamptz, state text, scheme text, payer text, "payTo" text, asset text,
				amount numeric, calls bigint, forfeited numeric, transaction text, operation text, resource text, route text, "namedBy" text)
			ON CONFLICT (seller, network, settled_at, id) DO UPDATE SET state = excluded.state WHERE sales.state <> excluded.state
			RETURNING seller, network, settled_at::date AS day, date_trunc('month', settled_at)::date AS month, named_by,
			          coalesce(nullif(route, ''), $3) COLLATE "C" AS route, asset, amount, calls, xmax = 0 AND amount > 0 AS counts
		), new_routes AS (
			SELECT DISTINCT seller, network, month, named_by, route FROM entered e WHERE counts AND NOT EXISTS (
				SELECT FROM sale_totals
				WHERE (seller, network, kind, first_day, named_by, route) = (e.seller, e.network, 'route month', e.month, e.named_by, e.route) OFFSET 0)
		), no_room AS (
			SELECT seller, network, month, named_by, unnest(routes[greatest($2 - used, 0) + 1:]) AS route
			FROM (SELECT seller, network, month, named_by, array_agg(route) AS routes FROM new_routes GROUP BY 1, 2, 3, 4) n,
			LATERAL (SELECT count(*)::integer AS used FROM sale_totals
			         WHERE (seller, network, kind, first_day, named_by) = (n.seller, n.network, 'route month', n.month, n.named_by)) existing
		)
		INSERT INTO sale_totals AS t (seller, network, kind, first_day, named_by, route, asset, sales, amount)
		SELECT seller, network, total.*, asset, sum(calls), sum(amount)
		FROM entered LEFT JOIN (SELECT *, $4::text AS other FROM no_room) no_room USING (seller, network, month, named_by, route),
		LATERAL (VALUES ('day', day, '', ''),
		                ('route day', day, named_by, coalesce(other, route)),
		                ('route week', day - (day - month) % 7, named_by, coalesce(other, route)),
		                ('route month', month, named_by, coalesce(other, route))) AS total
		WHERE counts GROUP BY 1, 2, 3, 4, 5, 6, 7
		ON CONFLICT (seller, network, kind, first_day, named_by, route, asset) DO UPDATE SET sales = t.sales + excluded.sales, amount = t.amount + excluded.amount`,
		encoded, maxRoutesPerMonth, UnnamedRoute, OtherRoutes)
	if err != nil {
		return fmt.Errorf("enter sales: %w", err)
	}
	return nil
}

// Register schedules the removal of old sales.
func (b *Books) Register(plan *jobs.Plan) {
	plan.Every(time.Hour, "prune_books", func(ctx context.Context) error { return b.prune(ctx, time.Now()) })
}

func (b *Books) prune(ctx context.Context, now time.Time) error {
	oldest := keptPeriod(now).start
	return errors.Join(postgres.Prune(ctx, b.Pool, "sales", `settled_at < $1`, oldest), postgres.Prune(ctx, b.Pool, "sale_totals", `first_day < $1`, oldest))
}

package batch

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype/zeronull"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/facilitator"
	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/internal/platform/retry"
	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/x402"
)

const (
	// maxResources bounds a channel's rows for one period, since the buyer says what each call was for.
	maxResources    = 32
	announcedAtOnce = 256
	noResource      = 0
)

type saleKey struct {
	channel     channel.ID
	periodStart string
	resource    int64
}

// A sale is what one commit adds to a row of channel_sales.
type sale struct {
	first           *attempt
	describe        bool // the row is new, and is worth the first call's metadata
	calls           int64
	amount, through channel.Amount
	at              time.Time
}

// resourceKey is equal for calls to one route or tool, whatever their arguments.
func resourceKey(payload x402.Payload) int64 {
	var resource x402.Resource
	var extensions struct {
		Bazaar struct {
			RouteTemplate string `json:"routeTemplate"`
			Info          struct {
				Input struct {
					Method   string `json:"method"`
					ToolName string `json:"toolName"`
				} `json:"input"`
			} `json:"info"`
		} `json:"bazaar"`
	}
	// Metadata of any other shape names nothing.
	_ = json.Unmarshal(payload.Resource, &resource, x402.Lenient)
	_ = json.Unmarshal(payload.Extensions, &extensions, x402.Lenient)
	location, _, _ := strings.Cut(resource.URL, "?")
	if location == "" {
		return noResource
	}
	bazaar := extensions.Bazaar
	if parts := strings.SplitN(location, "/", 4); bazaar.RouteTemplate != "" && len(parts) == 4 {
		location = strings.Join(parts[:3], "/") + bazaar.RouteTemplate
	}
	digest := sha256.Sum256([]byte(location + "\n" + bazaar.Info.Input.Method + "\n" + bazaar.Info.Input.ToolName))
	return int64(binary.BigEndian.Uint64(digest[:]))
}

// sell adds a call that has just been charged to its row.
func (r *lockedRows) sell(a *account, t *attempt, now time.Time) {
	resource, isNew := t.resource, false
	if resource != noResource && !slices.Contains(a.period.resources, resource) {
		if isNew = len(a.period.resources) < maxResources && !t.charge.IsZero(); isNew {
			a.period.resources = append(a.period.resources, resource)
		} else {
			resource = noResource
		}
	}
	key := saleKey{a.ID, a.period.start.String(), resource}
	if r.sales[key] == nil {
		r.sales[key] = &sale{first: t, describe: isNew}
	}
	s := r.sales[key]
	s.calls, s.amount, s.through, s.at = s.calls+1, s.amount.Add(t.charge), a.charged, now
}

func (r *lockedRows) queueSales() {
	for key, s := range r.sales {
		t := s.first
		terms := t.payment.Request.Requirements
		var client string
		var described x402.Payload
		if s.describe {
			if described = t.payment.Request.Payload; t.caller.Subject == access.Public {
				client = t.caller.Address
			}
		} else {
			terms.Extra = nil
		}
		r.writes.Queue(`
			INSERT INTO channel_sales AS s (id, channel_id, period_start, resource_key, network, payer, pay_to, asset, calls, amount, last_call_at, through,
			                                subject, client, ceiling, max_timeout_seconds, extra, resource, extensions)
			VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19)
			ON CONFLICT (channel_id, period_start, resource_key) WHERE state = 'earned'
			DO UPDATE SET calls = s.calls + $9, amount = s.amount + $10, last_call_at = $11, through = $12`,
			uuid.Must(uuid.NewV7()), key.channel[:], key.periodStart, key.resource, r.network.ID, t.payment.Payer, terms.PayTo, terms.Asset, s.calls, s.amount, s.at, s.through,
			t.caller.Subject, zeronull.Text(client), t.Voucher.CallID.Ceiling(), terms.MaxTimeoutSeconds, []byte(terms.Extra), []byte(described.Resource), []byte(described.Extensions))
	}
	clear(r.sales)
}

// finishSales marks a channel's rows as the chain has left them.
func (r *lockedRows) finishSales(a *account, moved movement, now time.Time) {
	r.queueSales()
	if moved.forfeit {
		r.writes.Queue(`UPDATE channel_sales SET state = 'forfeited', finished_at = $3 WHERE channel_id = $1 AND state = 'earned' AND through > $2`, a.ID[:], a.TotalClaimed, now)
	}
	if moved.paid {
		by := cmp.Or(moved.by, new(store.Payment))
		r.writes.Queue(`
			UPDATE channel_sales SET state = 'redeemed', finished_at = $3, transaction_hash = $4, ledger = $5, announced = $4::text IS NULL OR amount = 0
			WHERE channel_id = $1 AND state = 'earned' AND through <= $2`, a.ID[:], a.TotalClaimed, now, zeronull.Text(by.TransactionHash), zeronull.Int8(by.Ledger))
	}
}

// saleColumns shows a redeemed row as a payment from the channel's payer.
const saleColumns = `
	id, network, '` + x402.SchemeBatch + `' AS scheme, 'settled' AS state, payer, pay_to, asset, amount::text, ceiling::text AS authorized_amount,
	subject, coalesce(client, '') AS client, max_timeout_seconds, extra, resource, extensions, transaction_hash, ledger, finished_at`

// announce tells the catalog and the webhooks of redeemed rows. It runs apart from the writer, so that they cannot delay a call.
func (d *Desk) announce(ctx context.Context) {
	for more := false; more || retry.Sleep(ctx, d.policy.tick) == nil; {
		var sales []*store.Payment
		limited, cancel := context.WithTimeout(ctx, commitTimeout)
		err := pgx.BeginFunc(limited, d.pool, func(tx pgx.Tx) (err error) {
			rows, _ := tx.Query(limited, `
				UPDATE channel_sales SET announced = true WHERE id = ANY (ARRAY(
				    SELECT id FROM channel_sales WHERE network = $1 AND state = 'redeemed' AND NOT announced LIMIT $2 FOR UPDATE SKIP LOCKED))
				RETURNING `+saleColumns, d.network.ID, announcedAtOnce)
			if sales, err = pgx.CollectRows(rows, pgx.RowToAddrOfStructByNameLax[store.Payment]); len(sales) > 0 {
				d.engine.Announce(limited, tx, sales)
			}
			return err
		})
		cancel()
		d.engine.Report(ctx, "payment_channels", err)
		more = err == nil && len(sales) == announcedAtOnce
	}
}

// LoadSale returns the calls to one resource that a redemption paid for, or facilitator.ErrNotFound. On the
// chain they are part of one transfer from the contract to the seller, which may pay for other channels too.
func LoadSale(ctx context.Context, pool *pgxpool.Pool, id uuid.UUID) (x402.Sale, error) {
	rows, _ := pool.Query(ctx, `SELECT `+saleColumns+` FROM channel_sales WHERE id = $1 AND transaction_hash IS NOT NULL`, id)
	record, err := pgx.CollectOneRow(rows, pgx.RowToAddrOfStructByNameLax[store.Payment])
	if errors.Is(err, pgx.ErrNoRows) {
		return x402.Sale{}, facilitator.ErrNotFound
	} else if err != nil {
		return x402.Sale{}, fmt.Errorf("read a payment channel's sale: %w", err)
	}
	return facilitator.SaleOf(record), nil
}

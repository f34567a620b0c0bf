package batch

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype/zeronull"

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
	subject     string
}

// A sale is what one commit adds to a row of channel_sales.
type sale struct {
	first           *attempt
	describe        bool // the row is new, and is worth the first call's metadata
	calls           int64
	amount, through channel.Amount
	at              time.Time
}

// resourceKey is equal for one sender's calls to one route or tool, whatever their arguments.
// The catalog goes by what the buyer echoed and the books by what the seller served, so both must be equal.
func resourceKey(request *x402.Request, subject string) int64 {
	var served x402.Served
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
	_ = json.Unmarshal(request.Payload.Resource, &resource, x402.Lenient)
	_ = json.Unmarshal(request.Payload.Extensions, &extensions, x402.Lenient)
	_ = x402.DecodeHeader(string(request.KeptServed()), &served, x402.Lenient)
	if resource.URL == "" && served.URL == "" {
		return noResource
	}
	bazaar := extensions.Bazaar
	digest := sha256.Sum256([]byte(strings.Join([]string{
		subject, routeOf(resource.URL, bazaar.RouteTemplate), bazaar.Info.Input.Method, bazaar.Info.Input.ToolName,
		routeOf(served.URL, served.Route), served.Method, served.Tool,
	}, "\n")))
	return int64(binary.BigEndian.Uint64(digest[:]))
}

// routeOf returns a URL with no query, and with the template, if there is one, in place of its path.
func routeOf(url, template string) string {
	url, _, _ = strings.Cut(url, "?")
	if parts := strings.SplitN(url, "/", 4); template != "" && len(parts) == 4 {
		return strings.Join(parts[:3], "/") + template
	}
	return url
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
	key := saleKey{a.ID, a.period.start.String(), resource, t.caller.Subject}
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
		described := new(x402.Request)
		if s.describe {
			if described = t.payment.Request; t.caller.Subject == access.Public {
				client = t.caller.Address
			}
		} else {
			terms.Extra = nil
		}
		r.writes.Queue(`
			INSERT INTO channel_sales AS s (id, channel_id, period_start, resource_key, network, payer, pay_to, asset, calls, amount, last_call_at, through,
			                                subject, client, ceiling, max_timeout_seconds, extra, resource, extensions, served)
			VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20)
			ON CONFLICT (channel_id, period_start, resource_key, subject) WHERE state = 'earned'
			DO UPDATE SET calls = s.calls + $9, amount = s.amount + $10, last_call_at = $11, through = $12`,
			uuid.Must(uuid.NewV7()), key.channel[:], key.periodStart, key.resource, r.network.ID, t.payment.Payer, terms.PayTo, terms.Asset, s.calls, s.amount, s.at, s.through,
			t.caller.Subject, zeronull.Text(client), t.Voucher.CallID.Ceiling(), terms.MaxTimeoutSeconds, []byte(terms.Extra),
			[]byte(described.Payload.Resource), []byte(described.Payload.Extensions), described.KeptServed())
	}
	clear(r.sales)
}

// finishSales marks a channel's rows as the chain has left them. Charged is its total before any forfeit.
func (r *lockedRows) finishSales(a *account, charged channel.Amount, moved movement, now time.Time) {
	r.queueSales()
	if by := moved.by; by != nil {
		r.writes.Queue(`
			UPDATE channel_sales SET state = 'redeemed', finished_at = $3, transaction_hash = $4, ledger = $5, transferred = $6::text::numeric, announced = amount = 0
			WHERE channel_id = $1 AND state = 'earned' AND through <= $2`,
			a.ID[:], a.payoutTotal, now, by.TransactionHash, by.Ledger, by.Amount)
	}
	r.writes.Queue(splitPartlyPaid, a.ID[:], a.TotalClaimed, now, charged, uuid.Must(uuid.NewV7()))
	if moved.forfeit {
		r.writes.Queue(`UPDATE channel_sales SET state = 'forfeited', finished_at = $3 WHERE channel_id = $1 AND state = 'earned' AND through > $2`, a.ID[:], a.TotalClaimed, now)
	}
	if moved.paid {
		r.writes.Queue(`UPDATE channel_sales SET state = 'redeemed', finished_at = $3, announced = true WHERE channel_id = $1 AND state = 'earned' AND through <= $2`, a.ID[:], a.TotalClaimed, now)
	}
}

// splitPartlyPaid leaves past the claimed total only what is still owed, since a seller that redeems alone can stop in the middle of rows.
// The order of their calls is not kept, so the rows that ended first count as paid first, and at most one is split, with its calls in proportion.
const splitPartlyPaid = `
	WITH shares AS (
	    SELECT *, least(amount, sum(amount) OVER (ORDER BY through DESC, id) - ($4::numeric - $2::numeric)) AS paid
	    FROM channel_sales WHERE channel_id = $1 AND state = 'earned' AND through > $2 AND amount > 0),
	whole AS (UPDATE channel_sales AS s SET through = $2 FROM shares WHERE s.id = shares.id AND paid = shares.amount),
	part AS (SELECT *, div(calls * paid, amount) AS paid_calls FROM shares WHERE paid > 0 AND paid < amount),
	rest AS (UPDATE channel_sales AS s SET amount = s.amount - paid, calls = s.calls - paid_calls FROM part WHERE s.id = part.id)
	INSERT INTO channel_sales (id, calls, amount, through, state, finished_at, announced, channel_id, period_start, resource_key, network, payer, pay_to,
	                           asset, subject, last_call_at, client, ceiling, max_timeout_seconds, extra, resource, extensions, served)
	SELECT $5, paid_calls, paid, $2, 'redeemed', $3, true, channel_id, period_start, resource_key, network, payer, pay_to,
	       asset, subject, last_call_at, client, ceiling, max_timeout_seconds, extra, resource, extensions, served FROM part`

// saleColumns shows a finished row as a payment from the channel's payer, which has failed if the row is forfeited.
const saleColumns = `
	id, network, '` + x402.SchemeBatch + `' AS scheme, CASE state WHEN 'redeemed' THEN 'settled' ELSE 'failed' END AS state,
	payer, pay_to, asset, calls, amount::text, ceiling::text AS authorized_amount, subject, coalesce(client, '') AS client, max_timeout_seconds,
	extra, resource, extensions, served, coalesce(transaction_hash, '') AS transaction_hash, coalesce(ledger, 0) AS ledger, finished_at`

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

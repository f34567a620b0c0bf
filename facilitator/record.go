package facilitator

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/facilitator/rules"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// A State is where a settlement stands. It changes once, from Pending, and only with proof.
type State string

// The states of a settlement.
const (
	Pending State = "pending"
	Settled State = "settled"
	Failed  State = "failed"
)

// ErrNotFound means that no such settlement is on record.
var ErrNotFound = errors.New("no such settlement")

// A claim identifies an authorization on one network.
type claim struct {
	payer stellar.Address
	nonce int64
}

func claimOf(a landing.Authorization) claim { return claim{a.From, a.Nonce} }

// A record is a settlement as a caller's answer needs it.
type record struct {
	sale      x402.Sale
	digest    []byte
	state     State
	failure   rules.Refusal
	submitted []string // the hashes that we sent, in order
	collected bool
	collector []byte // the token that has collected, or that alone may

	subject, client string // who sent it
	justSent        bool   // by the call that holds this record
}

func (r *record) isCopy(p *rules.Payment) bool { return bytes.Equal(r.digest, digestOf(p)) }

// digestOf identifies a payment's envelope and terms, with its payment identifier if it
// has one. That is all that a stock buyer sends which cannot be worked out from the chain.
func digestOf(p *rules.Payment) []byte {
	var extensions struct {
		Identifier struct {
			Info struct {
				ID string `json:"id"`
			} `json:"info"`
		} `json:"payment-identifier"`
	}
	_ = json.Unmarshal(p.Sale().Extensions, &extensions, rules.Lenient) // Metadata of any other shape holds none.
	digest := sha256.Sum256(append(p.Digest(), extensions.Identifier.Info.ID...))
	return digest[:]
}

func (r *record) hash() string { return knownBy(r.sale.Transaction, r.submitted) }

// knownBy returns the transaction on the chain, or else the last that we sent.
func knownBy(applied string, submitted []string) string {
	if applied == "" && len(submitted) > 0 {
		return submitted[len(submitted)-1]
	}
	return applied
}

func settledBy(applied string, submitted []string) string {
	if slices.Contains(submitted, applied) {
		return "souk"
	}
	return "third_party"
}

const recordColumns = `
	id, network, payer, asset, pay_to, amount::text, max_timeout_seconds, extra, resource, extensions,
	coalesce(transaction, ''), coalesce(ledger, 0), finished_at, digest, state, subject, coalesce(client, ''),
	coalesce(failure_code, ''), coalesce(failure_reason, ''), collected_at IS NOT NULL, collector,
	ARRAY(SELECT hash FROM submissions WHERE settlement_id = s.id ORDER BY attempt)`

// scanRecord returns nil if there is no row.
func scanRecord(row pgx.Row) (*record, error) {
	r := &record{sale: x402.Sale{Version: x402.Version, Requirements: x402.Requirements{Scheme: x402.SchemeExact}}}
	sale, terms := &r.sale, &r.sale.Requirements
	var finished *time.Time
	err := row.Scan((*[16]byte)(&sale.ID), &terms.Network, &sale.Payer, &terms.Asset, &terms.PayTo, &terms.Amount, &terms.MaxTimeoutSeconds,
		(*[]byte)(&terms.Extra), (*[]byte)(&sale.Resource), (*[]byte)(&sale.Extensions),
		&sale.Transaction, &sale.Ledger, &finished, &r.digest, (*string)(&r.state), &r.subject, &r.client,
		&r.failure.Code, &r.failure.Reason, &r.collected, &r.collector, &r.submitted)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read a settlement: %w", err)
	}
	sale.Sender = x402.Sender(cmp.Or(r.client, r.subject))
	if finished != nil {
		sale.SettledAt = *finished
	}
	return r, nil
}

// find returns the record of a payment's authorization, or nil.
func (n *network) find(ctx context.Context, p *rules.Payment) (*record, error) {
	return n.findWithin(ctx, p, databasePatience)
}

// findWithin is find that waits this long for a database that is away.
func (n *network) findWithin(ctx context.Context, p *rules.Payment, timeout time.Duration) (r *record, err error) {
	err = persist(ctx, timeout, func(ctx context.Context) (err error) {
		r, err = scanRecord(n.pool.QueryRow(ctx,
			`SELECT `+recordColumns+` FROM settlements s WHERE payer = $1 AND nonce = $2 AND network = $3`, p.Payer, p.Nonce, n.id))
		return err
	})
	return r, err
}

// LoadSale returns a settled payment by its id, or ErrNotFound.
func LoadSale(ctx context.Context, pool *pgxpool.Pool, id uuid.UUID) (x402.Sale, error) {
	r, err := scanRecord(pool.QueryRow(ctx, `SELECT `+recordColumns+` FROM settlements s WHERE id = $1 AND state = 'settled'`, id))
	if r == nil {
		return x402.Sale{}, cmp.Or(err, ErrNotFound)
	}
	return r.sale, nil
}

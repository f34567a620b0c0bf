package facilitator

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"

	"github.com/souk402/souk/facilitator/rules"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/sdk/stellar"
)

// A database that has lost commits may have forgotten a success, a claim, or both. So its rows
// cannot say which successes are left to hand out, but the chain can: a transfer that
// landed after the loss was noticed cannot have been answered before it.

const (
	// staleSimulation is longer than any claim can come after its transfer, by way of a
	// queue or of a node that lags. Later claims need no look at the chain.
	staleSimulation = time.Hour
	// closeTimeSlack is how far a ledger's close time may lie before a claim that it includes.
	closeTimeSlack = 2 * time.Second
)

var (
	errWithheld = rules.Refuse(CodeAlreadySettled,
		"This payment has settled. The facilitator's database has since lost data, so its one success may have been given already.")
	errUndecided = errors.New("the database has failed over, and it is not yet known whether it lost commits")
)

// A closedLedger is a ledger with its close time. It saves asking when later ones closed.
type closedLedger struct {
	mu       sync.Mutex
	sequence uint32
	at       time.Time
}

// checkCollectable returns errWithheld if r's success may have been handed out in
// commits that were lost, and errUndecided while that is still being found out.
func (n *network) checkCollectable(ctx context.Context, state postgres.State, r *record, token []byte) error {
	if r.collected && bytes.Equal(r.collector, token) {
		return nil
	}
	switch exposed, err := n.mayPredate(ctx, r, token, state.LostAt); {
	case err != nil:
		return err
	case exposed:
		return errWithheld
	case !state.Undecided:
		return nil
	}
	exposed, err := n.mayPredate(ctx, r, token, state.NoticedAt)
	if exposed {
		return errUndecided
	}
	return err
}

// mayPredate reports whether a token other than this one could have collected r before a time.
func (n *network) mayPredate(ctx context.Context, r *record, token []byte, before time.Time) (bool, error) {
	claimed := time.Unix(r.sale.ID.Time().UnixTime())
	if claimed.After(before.Add(staleSimulation)) {
		return false, nil
	}
	known := &n.closedLedger
	known.mu.Lock()
	later := known.sequence <= r.sale.Ledger && !known.at.Before(before)
	known.mu.Unlock()
	if later {
		return false, nil
	}

	found, err := n.rpc.AtLeast(r.sale.Ledger).Transaction(ctx, r.sale.Transaction)
	if err != nil {
		return false, err
	}
	reserved := bytes.Equal(r.collector, token)
	if found.Status == protocol.TransactionStatusNotFound {
		return !reserved, nil // It is older than the node's history.
	}
	if found.Ledger != r.sale.Ledger {
		return false, fmt.Errorf("transaction %s is in ledger %d, and the node says %d", r.sale.Transaction, r.sale.Ledger, found.Ledger)
	}
	landed := time.Unix(found.LedgerCloseTime, 0)
	if landed.Before(before) {
		// An idempotency key that held the claim when the transfer landed has had no rival.
		return !reserved || claimed.After(landed.Add(closeTimeSlack)), nil
	}
	known.mu.Lock()
	defer known.mu.Unlock()
	known.sequence, known.at = r.sale.Ledger, landed
	return false, nil
}

// withhold makes the refusal of a success final, and tells the operator.
func (n *network) withhold(ctx context.Context, r *record, token []byte) answer {
	result, err := n.pool.Exec(ctx, `
		UPDATE settlements SET collector = NULL, collected_at = now()
		WHERE id = $1 AND collected_at IS NULL AND (collector IS NULL OR collector = $2)`, r.sale.ID, token)
	if n.report(ctx, "settlement", err); result.RowsAffected() > 0 {
		slog.WarnContext(ctx, "withheld a success that lost commits may have handed out", "network", n.id, "transaction", r.sale.Transaction)
	}
	return answer{refusal: errWithheld, transaction: r.sale.Transaction, repeat: true}
}

// isWithheld is for Verify, which gives only advice: in doubt it says no.
func (n *network) isWithheld(ctx context.Context, r *record) bool {
	state, err := n.witness.State(ctx)
	return err == nil && errors.Is(n.checkCollectable(ctx, state, r, []byte("no key")), errWithheld)
}

// awaitNotice keeps a new payment from landing in the very second in which
// a failover is noticed, where it could not be told from an earlier one.
func (n *network) awaitNotice(ctx context.Context) {
	state, _ := n.witness.State(ctx) // If the database is away, storing the claim will say so.
	if state.Undecided {
		state.LostAt = state.NoticedAt
	}
	time.Sleep(min(time.Until(state.LostAt), time.Second))
}

// reclaim writes again the claim of a payment that this call has sent, should the database
// have lost it, and reports whether it did so in time. The claim holds no channel,
// so the tracker sends nothing more, and decides the payment by its nonce.
func (n *network) reclaim(ctx context.Context, p *rules.Payment, r *record, c collector) bool {
	sale := p.Sale()
	terms := sale.Requirements
	restored := make(chan bool, 1)
	go func() {
		defer close(restored)
		ctx := context.WithoutCancel(ctx)
		jobs.Failed(ctx, "settlement", persist(ctx, putBackPatience, func(ctx context.Context) error {
			result, err := n.pool.Exec(ctx, `
				WITH claim AS (
					INSERT INTO settlements (id, network, payer, nonce, digest, asset, pay_to, recipient, amount, simulated_ledger,
					                         expiration_ledger, subject, subject_budget, max_timeout_seconds, extra, resource, extensions, client, collector)
					VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9::text::numeric, $10, $11, $12, $13, $14, $15, $16, $17, nullif($18, ''), $19)
					ON CONFLICT DO NOTHING RETURNING id)
				INSERT INTO submissions (settlement_id, attempt, hash, inner_hash, resource_fee, bid, signed_ledger, envelope)
				SELECT id, 1, $20, $20, 0, 0, $10, '' FROM claim`,
				r.sale.ID, n.id, p.Payer, p.Nonce, r.digest, terms.Asset, terms.PayTo, p.To.Base().String(), terms.Amount, int64(p.Since),
				int64(p.Expiration), c.Subject, c.HourlyFeeBudget, terms.MaxTimeoutSeconds,
				[]byte(terms.Extra), []byte(sale.Resource), []byte(sale.Extensions), c.client(), c.reservation(), r.hash())
			if err == nil {
				restored <- result.RowsAffected() > 0
			}
			return err
		}))
	}()
	waiting, cancel := context.WithDeadline(ctx, c.deadline)
	defer cancel()
	select {
	case <-waiting.Done():
		return false
	case done := <-restored:
		return done
	}
}

// resyncChannels reads the idle channels anew after each restart, failover or loss.
// A payment would otherwise be moved from one stale sequence number to the next.
func (n *network) resyncChannels(ctx context.Context) {
	var seen postgres.State
	for {
		state, err := n.witness.State(ctx)
		if err == nil && seen.Run != "" && (state.Run != seen.Run || state.LostAt.After(seen.LostAt)) {
			err = n.sponsor.Resync(ctx, n.follower.Latest())
		}
		if n.report(ctx, "sponsor", err); err == nil {
			seen = state
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Second):
		}
	}
}

// Withheld lists the payments with no idempotency key whose success a loss noticed at this
// time withholds. One that is still pending is withheld only if it had landed by then.
//
// It reads every settlement once. An index of the uncollected would spare that,
// and make each payment's collection rewrite all of the table's other indexes.
func Withheld(ctx context.Context, pool *pgxpool.Pool, on stellar.Network, lostAt time.Time) ([]Settlement, error) {
	return querySettlements(ctx, pool, `
		network = $1 AND state <> 'failed' AND collected_at IS NULL AND collector IS NULL AND created_at < $2 ORDER BY id`, on.ID, lostAt)
}

package facilitator

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/platform/retry"
	"github.com/souk402/souk/internal/platform/rpcqueue"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
	"github.com/souk402/souk/sdk/x402"
)

// A Desk answers for a [scheme.Deferred] on one network. The payments that it is given have passed the scheme's
// CheckRequest. Its errors are as the scheme's are, and what it returns beside a refusal is shown too.
type Desk interface {
	// Supported returns the extra of the scheme's kind.
	Supported() jsontext.Value
	Verify(ctx context.Context, p *scheme.Payment, caller access.Caller, idempotencyKey string) (extra jsontext.Value, err error)
	Settle(ctx context.Context, p *scheme.Payment, caller access.Caller, idempotencyKey string) (Answer, error)
}

// An Answer is a desk's part of the answer to /settle.
type Answer struct {
	Transaction, Amount string
	Extra               jsontext.Value
	Repeat              bool // the success had been given before
}

// An Engine is what a desk may ask of its network's part of the facilitator.
type Engine struct{ n *network }

// Engine returns the engine of a network that is served.
func (f *Facilitator) Engine(network stellar.Network) Engine { return Engine{f.network(network.ID)} }

// Attach gives a deferred scheme its desk. Each needs one before any request is served.
func (e Engine) Attach(name string, desk Desk) { e.n.desks[name] = desk }

// Config returns the network's configuration, with its contracts and settling accounts.
func (e Engine) Config() NetworkConfig { return e.n.config }

// Witness says whether the database may have lost commits.
func (e Engine) Witness() *postgres.Witness { return e.n.collector.witness }

// CheckBlocks refuses a new payment of a blocked account.
func (e Engine) CheckBlocks(p *scheme.Payment, caller access.Caller) error {
	return e.n.blockOn(p, caller)
}

// Retry repeats work on the database for as long as a restart takes, unless it returns a refusal.
func (Engine) Retry(ctx context.Context, work func(context.Context) error) error {
	return retry.Within(ctx, databaseTimeout, work)
}

// Report logs a background task's error, if there is one.
func (e Engine) Report(ctx context.Context, task string, err error) { e.n.log.report(ctx, task, err) }

// OnBehalfOf makes RPC calls wait their turn as a caller's verifications do.
func (Engine) OnBehalfOf(ctx context.Context, caller access.Caller, p *scheme.Payment) context.Context {
	return rpcqueue.WithPriority(ctx, rpcqueue.Verifying, shareOf(caller, p))
}

// CurrentRPC returns a client for nodes that have reached a ledger. It fails while no node reports new ledgers.
func (e Engine) CurrentRPC(atLeast uint32) (*stellarrpc.Client, error) {
	if err := e.n.follower.Err(); err != nil {
		e.n.follower.Wake()
		return nil, fmt.Errorf("the chain is out of sight: %w", err)
	}
	latest := e.n.follower.Latest()
	return e.n.config.RPC.AtLeast(max(atLeast, latest-min(latest, toleratedLag))), nil
}

// Ledgers returns how many ledgers close in a time.
func (e Engine) Ledgers(d time.Duration) uint32 { return uint32(d / e.n.follower.Interval()) }

// TimeToSettle returns how long an authorization can safely wait to be sent.
func (e Engine) TimeToSettle(p *scheme.Payment) time.Duration {
	return e.n.config.TimeToSettle(p, max(e.n.follower.Latest(), p.Since), e.n.follower.Interval())
}

// Authorize signs p.Entry with the key of p.Settler.
func (e Engine) Authorize(p *scheme.Payment) error { return e.n.sponsor.Authorize(&p.Entry, p.Settler) }

// Nonce returns the nonce of the authorization that a seed names.
func (e Engine) Nonce(seed []byte) int64 { return e.n.sponsor.Nonce(seed) }

// Simulate says whether a transaction that has not been sent would land.
func (e Engine) Simulate(ctx context.Context, p *scheme.Payment, caller access.Caller) error {
	landed, err := e.n.verify(ctx, p, caller, "")
	if landed != nil {
		return errSettledIn(landed)
	}
	return err
}

// Find returns the record of a signer's authorization, or nil.
func (e Engine) Find(ctx context.Context, signer stellar.Address, nonce int64) (*store.Payment, error) {
	return e.n.store.Find(ctx, e.n.id, signer.String(), nonce)
}

// Land sends a transaction, unless it has been sent, and waits as Settle does. It returns its hash, if it has one
// yet, and the ledger that it landed in. It hands out no success, so any number of calls may hear of the landing.
func (e Engine) Land(ctx context.Context, p *scheme.Payment, caller access.Caller) (hash string, ledger uint32, err error) {
	n := e.n
	call := newSettleCall(p, caller, "", time.Now().Add(n.config.AnswerTimeout))
	record, err := n.find(ctx, p, databaseTimeout)
	if err == nil && record == nil {
		record, err = n.send(ctx, call, time.Now().Add(n.config.QueueTimeout))
	}
	if unknown, ok := errors.AsType[*unknownCommitError](err); ok {
		return unknown.hash, 0, errPending
	} else if err != nil {
		return "", 0, err
	}
	if !bytes.Equal(record.Digest, call.digest) {
		return "", 0, cmp.Or[error](p.CheckSignature(), errConflict)
	}
	switch record = n.await(ctx, p, record, time.Until(call.deadline)); record.State {
	case store.Settled:
		return record.Hash(), record.Ledger, nil
	case store.Failed:
		return record.Hash(), 0, failureOf(record)
	default:
		return record.Hash(), 0, errPending
	}
}

// Announce tells the catalog and the webhooks of sales that have reached their sellers, once tx commits.
func (e Engine) Announce(ctx context.Context, tx pgx.Tx, sales []*store.Payment) {
	e.n.tracker.announce(ctx, tx, sales)
}

func errSettledIn(record *store.Payment) error {
	return scheme.Refuse(x402.CodeNonceUsed, "This authorization was settled in transaction %s.", record.TransactionHash)
}

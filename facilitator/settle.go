package facilitator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/internal/platform/retry"
	"github.com/souk402/souk/internal/platform/rpcqueue"
	"github.com/souk402/souk/sdk/x402"
)

const (
	// settleRetryWindow is how long Settle retries a simulation while the RPC is failing.
	settleRetryWindow = 10 * time.Second
	// databaseTimeout outlasts a Postgres restart.
	databaseTimeout = 5 * time.Second
)

// A result is what one call to Settle is told.
type result struct {
	refusal     *scheme.Refusal // nil for a success
	transaction string
	extensions  string
	repeat      bool // the payment had been answered before
}

var errPending = scheme.Refuse(x402.CodePending,
	"The payment has been sent and may still land. Send the same request again to learn the result; do not sign another.")

func pending(hash string) result { return result{refusal: errPending, transaction: hash} }

// outcome is the result's label in metrics and usage.
func (r result) outcome() string {
	switch {
	case r.repeat:
		return "repeat"
	case r.refusal == nil:
		return "success"
	case r.refusal == errPending:
		return "pending"
	}
	return "failure"
}

// Settle lands a payment, and returns the EXTENSION-RESPONSES header too. Of all
// the calls for one authorization, on any replica, only one is told of success,
// unless the caller repeats a secret idempotency key of its own.
func (f *Facilitator) Settle(ctx context.Context, request *x402.Request, caller access.Caller, idempotencyKey string) (x402.SettleResponse, string) {
	n := f.network(request.Requirements.Network)
	if n == nil {
		// Sellers copy this answer into a header, so it must stay small.
		asked := fmt.Sprintf("%.80s", request.Requirements.Network)
		return x402.SettleResponse{ErrorReason: errUnknownNetwork.Code, ErrorMessage: errUnknownNetwork.Reason, Network: asked}, ""
	}
	caller.Subject = cmp.Or(caller.Subject, access.Public)
	p, err := f.check(ctx, n, request)
	var r result
	var answer Answer
	switch {
	case err != nil:
	case p.IsDeferred():
		answer, err = n.desks[p.Scheme.Name()].Settle(ctx, p, caller, idempotencyKey)
		r = result{transaction: answer.Transaction, repeat: answer.Repeat}
	default:
		r, err = n.settle(ctx, newSettleCall(p, caller, idempotencyKey, time.Now().Add(n.config.AnswerTimeout)))
	}
	if err != nil {
		r.refusal = n.log.refusalFor(ctx, err, x402.CodeUnexpectedSettle)
	}

	response := x402.SettleResponse{Success: r.refusal == nil, Payer: p.Payer, Transaction: r.transaction, Network: n.id, Amount: answer.Amount, Extra: answer.Extra}
	if r.refusal != nil {
		response.ErrorReason, response.ErrorMessage = r.refusal.Code, r.refusal.Reason
	}
	if response.Success && p.IsMetered() {
		response.Amount = p.Amount.String()
	}
	f.count(caller, p, "settle", r.outcome(), response.ErrorReason)
	return response, r.extensions
}

func (n *network) settle(ctx context.Context, call *settleCall) (result, error) {
	p, sendBy := call.payment, time.Now().Add(n.config.QueueTimeout)
	// The record comes first, so that a repeat is answered even after expiry or in an RPC outage.
	record, err := n.find(ctx, p, databaseTimeout)
	if err == nil && record == nil {
		if p.Amount.Sign() == 0 {
			return n.waive(ctx, call)
		}
		n.collector.waitOutFailoverSecond(ctx)
		record, err = n.send(ctx, call, sendBy)
	}
	if unknown, ok := errors.AsType[*unknownCommitError](err); ok {
		return pending(unknown.hash), nil
	}
	if hash, sent := n.tracker.recentHash(claimOf(p.Authorization)); sent && err != nil && refusalIn(err) == nil {
		// The database is down, and the payment may land meanwhile.
		if record, _ = n.find(ctx, p, time.Until(call.deadline)); record == nil {
			return pending(hash), nil
		}
	} else if err != nil {
		return result{}, err
	}
	order, conflict := call.precedenceFor(record)
	if conflict == nil && record.Amount != p.Amount.String() {
		conflict = errOtherAmount
	}
	if conflict != nil {
		// A forged request must not learn that the nonce is in use.
		return result{}, cmp.Or(p.CheckSignature(), conflict)
	}

	r := n.awaitResult(ctx, call, record, order)
	if call.sent != nil && r.refusal == errPending && n.reclaim(ctx, call, record) {
		r = n.awaitResult(ctx, call, record, order)
	}
	return r, nil
}

// send simulates a payment and waits until it is sent. It returns the record of whichever copy won the claim.
func (n *network) send(ctx context.Context, call *settleCall, deadline time.Time) (*store.Payment, error) {
	p := call.payment
	sending, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	failure := n.checkBlocks(p, call.caller)
	simulated := n.simulator.reuse(p)
	if failure == nil && simulated == nil {
		failure = retry.For(rpcqueue.WithPriority(sending, rpcqueue.Starting, call.share()), settleRetryWindow, func(ctx context.Context) (err error) {
			simulated, err = n.simulator.simulate(ctx, p)
			return err
		})
	}
	if failure == nil && p.IsMetered() {
		failure = n.charge(sending, call)
	}
	if failure == nil {
		record := call.record()
		if call.sent, failure = n.queue.wait(sending, call, record, simulated); failure == nil {
			return record, nil
		}
	}
	// A copy may have been sent meanwhile, and may be the very cause of this refusal.
	record, err := n.find(ctx, p, databaseTimeout)
	if record != nil {
		return record, nil
	}
	if _, unknown := errors.AsType[*unknownCommitError](failure); unknown {
		return nil, failure
	}
	return nil, cmp.Or(err, failure)
}

func (n *network) awaitResult(ctx context.Context, call *settleCall, record *store.Payment, order precedence) result {
	switch final := n.await(ctx, call.payment, record, time.Until(call.deadline)); {
	case final.ID != record.ID:
		return pending(record.Hash()) // A failover lost the claim, and another call has taken its nonce.
	case final.State == store.Settled && final.Amount != record.Amount:
		// A failover lost an earlier call's claim, and that call's transaction landed.
		return result{refusal: errOtherAmount, transaction: final.TransactionHash}
	case final.State == store.Settled:
		return n.collector.collect(ctx, call, final, order)
	case final.State == store.Failed:
		return result{refusal: failureOf(final), transaction: final.Hash()}
	default:
		return pending(final.Hash())
	}
}

func failureOf(record *store.Payment) *scheme.Refusal {
	return &scheme.Refusal{Code: record.FailureCode, Reason: record.FailureReason}
}

// await returns a payment's record once it is no longer pending, or as it stands at the timeout.
func (n *network) await(ctx context.Context, p *scheme.Payment, record *store.Payment, timeout time.Duration) *store.Payment {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	key := claimOf(p.Authorization)
	n.tracker.rememberHash(key, record.Hash())
	for record.State == store.Pending && ctx.Err() == nil {
		w := n.tracker.watch(key)
		select {
		case <-ctx.Done():
		case <-w.done:
			if w.final != nil {
				return w.final
			}
			found, _ := n.find(ctx, p, timeout)
			if found == nil {
				return record
			}
			if record = found; record.State == store.Pending {
				n.tracker.forget(key, w)
			}
		}
	}
	return record
}

// find returns the record of a payment's authorization, or nil. It waits this long for a database that is down.
func (n *network) find(ctx context.Context, p *scheme.Payment, timeout time.Duration) (record *store.Payment, err error) {
	err = retry.Within(ctx, timeout, func(ctx context.Context) (err error) {
		record, err = n.store.Find(ctx, n.id, p.Payer, p.Nonce)
		return err
	})
	return record, err
}

package facilitator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/facilitator/rules"
	"github.com/souk402/souk/internal/platform/rpcqueue"
	"github.com/souk402/souk/sdk/x402"
)

// simulationPatience is how long a settlement retries an RPC that is failing.
const simulationPatience = 10 * time.Second

// An answer is a settlement's result for one caller.
type answer struct {
	refusal     *rules.Refusal // nil for a success
	transaction string
	extensions  string
	repeat      bool
}

// Settle lands a payment, and returns the EXTENSION-RESPONSES header too. Of all
// the calls for one authorization, on any replica, only one is told of success,
// unless the caller repeats a secret idempotency key of its own.
func (f *Facilitator) Settle(ctx context.Context, request *x402.Request, caller access.Caller, idempotencyKey string) (x402.SettleResponse, string) {
	n, refusal := f.networkFor(&request.Requirements)
	if refusal != nil {
		// Sellers copy this answer into a header, so it must stay small.
		asked := fmt.Sprintf("%.80s", request.Requirements.Network)
		return x402.SettleResponse{ErrorReason: refusal.Code, ErrorMessage: refusal.Reason, Network: asked}, ""
	}
	caller.Subject = cmp.Or(caller.Subject, access.Public)
	p, err := n.check(request)
	var a answer
	if err == nil {
		a, err = n.settle(ctx, p, caller, idempotencyKey)
	}
	if err != nil {
		a = answer{refusal: n.explain(ctx, err, CodeUnexpectedSettle)}
	}

	response := x402.SettleResponse{Success: a.refusal == nil, Payer: p.Payer, Transaction: a.transaction, Network: n.id}
	if a.refusal != nil {
		response.ErrorReason, response.ErrorMessage = a.refusal.Code, a.refusal.Reason
	}
	n.count(caller, p, "settle", a.outcome(), response.ErrorReason)
	return response, a.extensions
}

func (a answer) outcome() string {
	switch {
	case a.repeat:
		return "repeat"
	case a.refusal == nil:
		return "success"
	case a.refusal.Code == CodePending:
		return "pending"
	}
	return "failure"
}

func (n *network) settle(ctx context.Context, p *rules.Payment, caller access.Caller, idempotencyKey string) (answer, error) {
	started := time.Now()
	c := newCollector(caller, idempotencyKey, started.Add(n.config.AnswerWait))
	// The record comes first, so that a repeat is answered even after expiry or in an outage.
	r, err := n.find(ctx, p)
	if err == nil && r == nil {
		n.awaitNotice(ctx)
		r, err = n.start(ctx, p, c, started.Add(n.config.QueueWait))
	}
	if doubt, ok := errors.AsType[*doubtfulCommit](err); ok {
		return pending(doubt.hash), nil
	}
	if hash, sent := n.sent.Get(claimOf(p.Authorization)); sent && err != nil && refusalIn(err) == nil {
		// The database is away, and the payment may land meanwhile.
		if r, _ = n.findWithin(ctx, p, time.Until(c.deadline)); r == nil {
			return pending(hash), nil
		}
	} else if err != nil {
		return answer{}, err
	}
	turn, conflict := r.rankOf(p, c)
	if conflict != nil {
		return answer{}, cmp.Or(n.policy.CheckSignature(p), conflict)
	}

	a := n.awaitAnswer(ctx, p, r, c, turn)
	if r.justSent && a.outcome() == "pending" && n.reclaim(ctx, p, r, c) {
		a = n.awaitAnswer(ctx, p, r, c, turn)
	}
	return a, nil
}

func (n *network) awaitAnswer(ctx context.Context, p *rules.Payment, r *record, c collector, turn rank) answer {
	switch final := n.await(ctx, p, r, time.Until(c.deadline)); {
	case final.sale.ID != r.sale.ID:
		return pending(r.hash()) // A failover lost the claim, and another call has taken its nonce.
	case final.state == Settled:
		return n.handOut(ctx, final, c, turn)
	case final.state == Failed:
		return answer{refusal: &final.failure, transaction: final.hash()}
	default:
		return pending(final.hash())
	}
}

func pending(hash string) answer {
	return answer{transaction: hash, refusal: rules.Refuse(CodePending,
		"The payment has been sent and may still land. Send the same request again to learn the result; do not sign another.")}
}

// start assesses a payment and waits until it is sent. It returns the record of
// whichever copy won the claim.
func (n *network) start(ctx context.Context, p *rules.Payment, caller collector, deadline time.Time) (*record, error) {
	unsigned, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	var failure error
	a := n.reuse(p)
	if a == nil {
		simulating := rpcqueue.WithPriority(unsigned, rpcqueue.Starting, shareOf(caller.Caller, p))
		failure = retry(simulating, simulationPatience, func(ctx context.Context) (err error) {
			a, err = n.assess(ctx, p)
			return err
		})
	}
	if failure == nil {
		var r *record
		if r, failure = n.queue.wait(unsigned, p, a, caller); r != nil {
			return r, nil
		}
	}
	// A copy may have been sent meanwhile, and may be the very cause of this refusal.
	r, err := n.find(ctx, p)
	if r != nil {
		return r, nil
	}
	if _, doubtful := errors.AsType[*doubtfulCommit](failure); doubtful {
		return nil, failure
	}
	return nil, cmp.Or(err, failure)
}

// await returns r once it is final, or as it stands when the wait is over.
func (n *network) await(ctx context.Context, p *rules.Payment, r *record, patience time.Duration) *record {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	n.sent.Add(claimOf(p.Authorization), r.hash())
	for r.state == Pending && ctx.Err() == nil {
		w := n.tracker.watch(claimOf(p.Authorization))
		select {
		case <-ctx.Done():
		case <-w.done:
			if w.final != nil {
				return w.final
			}
			found, _ := n.findWithin(ctx, p, patience)
			if found == nil {
				return r
			}
			if r = found; r.state == Pending {
				n.tracker.forget(claimOf(p.Authorization), w)
			}
		}
	}
	return r
}

// askCatalog keeps even a panic in the catalog from touching a payment.
func (f *Facilitator) askCatalog(ctx context.Context, ask func(Catalog, context.Context, x402.Sale) string, sale x402.Sale) string {
	if f.catalog == nil {
		return ""
	}
	defer func() {
		if value := recover(); value != nil {
			slog.ErrorContext(ctx, "the catalog panicked", "error", fmt.Sprint(value))
		}
	}()
	return ask(f.catalog, ctx, sale)
}

package facilitator

import (
	"bytes"
	"cmp"
	"context"
	"math/big"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/internal/platform/retry"
	"github.com/souk402/souk/internal/platform/rpcqueue"
	"github.com/souk402/souk/sdk/x402"
)

const (
	// recoveryWindow is how long a landed, uncollected payment still verifies, so
	// that a stock seller goes on to collect it.
	recoveryWindow = 10 * time.Minute
	// proofWait is how long verification waits for a payment that seems to have landed.
	proofWait = 3 * time.Second
	// verifyRetryWindow is for an RPC that is failing. Stock sellers never verify twice.
	verifyRetryWindow = 2 * time.Second
	// verifyTimeout includes the wait for a turn at the RPC.
	verifyTimeout = 15 * time.Second
)

// Verify says whether a payment would settle, and returns the EXTENSION-RESPONSES
// header. A fresh, valid payment costs one RPC call. Only a metered one costs queries, which check it further and claim it for the caller.
func (f *Facilitator) Verify(ctx context.Context, request *x402.Request, caller access.Caller, idempotencyKey string) (x402.VerifyResponse, string) {
	n := f.network(request.Requirements.Network)
	if n == nil {
		return x402.VerifyResponse{InvalidReason: errUnknownNetwork.Code, InvalidMessage: errUnknownNetwork.Reason}, ""
	}
	caller.Subject = cmp.Or(caller.Subject, access.Public)
	p, err := f.check(ctx, n, request)
	var extra jsontext.Value
	switch {
	case err != nil:
	case p.IsDeferred():
		extra, err = n.desks[p.Scheme.Name()].Verify(ctx, p, caller, idempotencyKey)
	case p.IsMetered():
		extra, err = n.verifyAndHold(ctx, p, caller, idempotencyKey)
	default:
		_, err = n.verify(ctx, p, caller, idempotencyKey)
	}
	if err != nil {
		refusal := n.log.refusalFor(ctx, err, x402.CodeUnexpectedVerify)
		f.count(caller, p, "verify", "invalid", refusal.Code)
		return x402.VerifyResponse{InvalidReason: refusal.Code, InvalidMessage: refusal.Reason, Payer: p.Payer, Extra: extra}, ""
	}
	f.count(caller, p, "verify", "valid", "")
	return x402.VerifyResponse{IsValid: true, Payer: p.Payer, Extra: extra}, f.catalog.header(ctx, Catalog.Preview, p.Sale())
}

// verify is advice: only Settle gives a success. So it is safe to call valid a payment that another
// replica has just sent. It returns the record of a payment that is valid because this caller can collect it.
func (n *network) verify(ctx context.Context, p *scheme.Payment, caller access.Caller, idempotencyKey string) (*store.Payment, error) {
	_, verdict := n.checkPayable(ctx, p, caller)
	return n.checkRecord(ctx, p, caller, idempotencyKey, verdict)
}

// checkPayable judges a payment as if it had never been sent. If that takes the database,
// it also returns what the payer's payments in flight leave of its balance.
func (n *network) checkPayable(ctx context.Context, p *scheme.Payment, caller access.Caller) (spendable *big.Int, _ error) {
	simulating, cancel := context.WithTimeout(rpcqueue.WithPriority(ctx, rpcqueue.Verifying, shareOf(caller, p)), verifyTimeout)
	defer cancel()
	var simulated *simulation
	verdict := retry.For(simulating, verifyRetryWindow, func(ctx context.Context) (err error) {
		if err := n.checkBlocks(p, caller); err != nil {
			return err
		}
		if simulated, err = n.simulator.simulate(ctx, p); err == nil {
			n.simulator.keep(p, simulated)
		}
		return err
	})
	if verdict == nil && (p.IsMetered() || p.IsDeferred()) {
		// A stream is served before it is settled, so a refusal that waited for Settle would make it free.
		return n.queue.checkAdmission(ctx, newSettleCall(p, caller, "", time.Time{}), simulated)
	}
	return nil, verdict
}

// checkRecord corrects the verdict of checkPayable for a payment that has been sent.
func (n *network) checkRecord(ctx context.Context, p *scheme.Payment, caller access.Caller, idempotencyKey string, verdict error) (*store.Payment, error) {
	// A node that lags still passes a payment that has just landed.
	if _, sent := n.tracker.recentHash(claimOf(p.Authorization)); verdict == nil && !sent {
		return nil, nil
	}
	if refusal := refusalIn(verdict); refusal != nil && refusal.Code == x402.CodeInvalidSignature {
		return nil, verdict
	}

	// The authorization may be spent or expired because this very payment has landed.
	record, err := n.find(ctx, p, databaseTimeout)
	if err != nil || record == nil {
		return nil, cmp.Or(err, verdict)
	}
	if record.State == store.Pending && verdict != nil && bytes.Equal(record.Digest, digestOf(p)) {
		record = n.await(ctx, p, record, proofWait)
	}
	switch {
	case record.State == store.Pending:
		return nil, scheme.Refuse(x402.CodeInProgress, "This authorization is being settled. Send the same payment again in a few seconds; do not sign another.")
	case record.State == store.Failed:
		return nil, failureOf(record)
	case couldCollect(record, p, caller, idempotencyKey) && time.Since(*record.FinishedAt) < recoveryWindow && !n.collector.isWithheld(ctx, record, caller.Secret(idempotencyKey)):
		return record, nil
	}
	return nil, errSettledIn(record)
}

// couldCollect reports whether a seller that verifies p, and then settles it, would get the success.
func couldCollect(record *store.Payment, p *scheme.Payment, caller access.Caller, idempotencyKey string) bool {
	if caller.Subject == access.Public && idempotencyKey == "" {
		caller.Subject = record.Subject // A seller may show its API key to /settle alone.
	}
	order, conflict := newSettleCall(p, caller, idempotencyKey, time.Time{}).precedenceFor(record)
	if p.IsMetered() && order != sender {
		return false // Its seller would do new work, and could no longer charge for it.
	}
	return conflict == nil && order != never && !record.Collected
}

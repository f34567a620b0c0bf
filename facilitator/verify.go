package facilitator

import (
	"cmp"
	"context"
	"time"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/facilitator/rules"
	"github.com/souk402/souk/internal/platform/rpcqueue"
	"github.com/souk402/souk/sdk/x402"
)

const (
	// recoveryWindow is how long a landed, uncollected payment still verifies, so
	// that a stock seller goes on to collect it.
	recoveryWindow = 10 * time.Minute
	// proofWait is how long verification waits for a payment that seems to have landed.
	proofWait = 3 * time.Second
	// verifyPatience is for an RPC that is failing. Stock sellers never verify twice.
	verifyPatience = 2 * time.Second
	// verifyTimeout includes the wait for a turn at the RPC.
	verifyTimeout = 15 * time.Second
	// databasePatience outlasts a Postgres restart.
	databasePatience = 5 * time.Second
)

// Verify says whether a payment would settle, and returns the EXTENSION-RESPONSES
// header. A fresh, valid payment costs one RPC call and no query.
func (f *Facilitator) Verify(ctx context.Context, request *x402.Request, caller access.Caller) (x402.VerifyResponse, string) {
	n, refusal := f.networkFor(&request.Requirements)
	if refusal != nil {
		return x402.VerifyResponse{InvalidReason: refusal.Code, InvalidMessage: refusal.Reason}, ""
	}
	caller.Subject = cmp.Or(caller.Subject, access.Public)
	p, err := n.check(request)
	if err == nil {
		err = n.verify(ctx, p, caller)
	}
	if err != nil {
		refusal = n.explain(ctx, err, CodeUnexpectedVerify)
		n.count(caller, p, "verify", "invalid", refusal.Code)
		return x402.VerifyResponse{InvalidReason: refusal.Code, InvalidMessage: refusal.Reason, Payer: p.Payer}, ""
	}
	n.count(caller, p, "verify", "valid", "")
	return x402.VerifyResponse{IsValid: true, Payer: p.Payer}, f.askCatalog(ctx, Catalog.Preview, p.Sale())
}

// verify is advice: only Settle hands out a success. So it is safe to call valid
// a payment that another replica has just sent.
func (n *network) verify(ctx context.Context, p *rules.Payment, caller access.Caller) error {
	simulating, cancel := context.WithTimeout(rpcqueue.WithPriority(ctx, rpcqueue.Verifying, shareOf(caller, p)), verifyTimeout)
	defer cancel()
	verdict := retry(simulating, verifyPatience, func(ctx context.Context) error {
		a, err := n.assess(ctx, p)
		if err == nil {
			n.verified.Add(string(p.Digest()), a)
		}
		return err
	})
	// A node that lags still passes a payment that has just landed.
	if verdict == nil && !n.sent.Contains(claimOf(p.Authorization)) {
		return nil
	}
	if refusal := refusalIn(verdict); refusal != nil && refusal.Code == rules.CodeInvalidSignature {
		return verdict
	}

	// The authorization may be spent or expired because this very payment has landed.
	r, err := n.find(ctx, p)
	if err != nil || r == nil {
		return cmp.Or(err, verdict)
	}
	if r.state == Pending && r.isCopy(p) && verdict != nil {
		r = n.await(ctx, p, r, proofWait)
	}
	switch {
	case r.state == Pending:
		return rules.Refuse(CodeInProgress, "This authorization is being settled. Send the same payment again in a few seconds; do not sign another.")
	case r.state == Failed:
		return &r.failure
	case r.isLeftFor(p, caller) && time.Since(r.sale.SettledAt) < recoveryWindow && !n.isWithheld(ctx, r):
		return nil
	}
	return rules.Refuse(rules.CodeNonceUsed, "This authorization was settled in transaction %s.", r.sale.Transaction)
}

// isLeftFor reports whether a stock seller that verifies p would go on to collect r.
func (r *record) isLeftFor(p *rules.Payment, caller access.Caller) bool {
	if caller.Subject == access.Public {
		caller.Subject = r.subject // A seller may show its API key to /settle alone.
	}
	turn, conflict := r.rankOf(p, newCollector(caller, "", time.Time{}))
	return conflict == nil && turn != barred && !r.collected
}

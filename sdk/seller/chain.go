package seller

import (
	"context"
	"slices"

	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// checkRefusal judges the refusal of a payment that may have been sent. A facilitator that keeps no
// record refuses a payment because it has landed, and calls one failed that is only slow. Only the chain can tell.
func (s *Seller) checkRefusal(ctx context.Context, p *progress, refusal *Refusal) (_ *Refusal, again bool) {
	authorization, ok := exactAuthorization(p.request)
	if s.finder == nil || !ok {
		s.config.Logger.WarnContext(ctx, "a payment was refused after it may have been sent", "code", refusal.Code, "payer", p.payer, "transactions", p.transactions)
		p.sent = false
		return refusal, false
	}
	outcome, err := s.finder.Find(ctx, authorization, p.transactions...)
	if err != nil {
		s.config.Logger.WarnContext(ctx, "the chain could not be read", "error", err)
	}
	switch {
	case outcome.Status == landing.Pending:
		p.sent = true
		return errUnknown, true
	case outcome.Status == landing.Landed && (p.lostAnswer || p.transactions == nil || slices.Contains(p.transactions, outcome.Hash)):
		// Had we seen our own transaction lose to another, that one would have bought something else.
		p.sent, p.receipt = true, &x402.SettleResponse{Success: true, Payer: p.payer, Transaction: outcome.Hash, Network: s.config.Network.ID}
		return nil, false
	}
	p.sent = false
	return refusal, false
}

// exactAuthorization reads a payment that has been verified.
func exactAuthorization(request x402.Request) (landing.Authorization, bool) {
	invocation, err := stellar.ParseInvocation(request.Payload.Transaction())
	if err != nil || request.Requirements.Scheme != x402.SchemeExact {
		return landing.Authorization{}, false
	}
	transfer, ok := stellar.TransferOf(invocation.Call)
	for _, entry := range invocation.Auth {
		if ok && entry.Signer == transfer.From {
			// No ledger takes less than a second, so this one closed before the payment was signed.
			since := max(int64(entry.Expiration)-int64(request.Requirements.MaxTimeoutSeconds), 1)
			return landing.Authorization{Transfer: transfer, Nonce: entry.Nonce, Expiration: entry.Expiration, Since: uint32(since)}, true
		}
	}
	return landing.Authorization{}, false
}

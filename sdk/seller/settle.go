package seller

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk402/souk/sdk/httpclient"
	"github.com/souk402/souk/sdk/x402"
)

const (
	firstPause   = 100 * time.Millisecond
	longestPause = 2 * time.Second
	// callTimeout is what stock sellers allow, so facilitators answer within it.
	callTimeout = 90 * time.Second
)

func (s *Seller) verify(ctx context.Context, p *progress) (x402.VerifyResponse, *Refusal) {
	verdict, err := s.config.Facilitator.VerifyWithKey(ctx, p.request, p.key)
	if err != nil && statusOf(err) == 0 && ctx.Err() == nil {
		// The facilitator may have closed an idle connection.
		verdict, err = s.config.Facilitator.VerifyWithKey(ctx, p.request, p.key)
	}
	switch {
	case err != nil && (!readVerdict(err, &verdict) || verdict.InvalidReason == ""):
		if ctx.Err() == nil {
			s.config.Logger.ErrorContext(ctx, "a payment could not be verified", "error", err)
		}
		return verdict, errNoVerdict
	case err != nil || !verdict.IsValid:
		refusal := refuse(cmp.Or(verdict.InvalidReason, x402.CodeInvalidPayload), verdict.InvalidMessage)
		refusal.corrected = corrected(p.request.Payload.Accepted, verdict.Extra)
		return verdict, refusal
	}
	return verdict, nil
}

// settle repeats /settle until there is a receipt, a final refusal, or no more time. The
// end of ctx stops the repeats but never a call, whose answer may be the only success.
func (s *Seller) settle(ctx context.Context, p *progress) *Refusal {
	ctx, cancel := context.WithTimeout(ctx, s.config.RetryFor)
	defer cancel()
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		refusal, again := s.settleOnce(context.WithoutCancel(ctx), p)
		if !again {
			return refusal
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			s.config.Logger.WarnContext(ctx, "a settlement is unfinished", "code", refusal.Code, "payer", p.payer, "transactions", p.transactions)
			return refusal
		}
	}
}

func (s *Seller) settleOnce(ctx context.Context, p *progress) (_ *Refusal, again bool) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	answer, header, err := s.config.Facilitator.Settle(ctx, p.request, p.key)
	if err != nil && (!readVerdict(err, &answer) || answer.Success || answer.ErrorReason == "") {
		s.config.Logger.WarnContext(ctx, "the facilitator gave no verdict on a settlement", "error", err)
		return p.noteFailure(err)
	}
	if answer.Transaction != "" && !slices.Contains(p.transactions, answer.Transaction) {
		p.transactions = append(p.transactions, answer.Transaction)
	}
	outcomes := x402.ReadExtensionResponses(header)
	if answer.Success {
		return s.takeSuccess(ctx, p, answer, outcomes), false
	}
	p.lostAnswer = p.lostAnswer || outcomes.Souk.Settlement.InDoubt
	refusal := refuse(cmp.Or(answer.ErrorReason, x402.CodeUnexpectedSettle), answer.ErrorMessage)
	refusal.settlement, refusal.corrected = &answer, corrected(p.request.Payload.Accepted, answer.Extra)

	switch class := x402.ClassOf(refusal.Code); {
	case class == x402.ClassPending, class == x402.ClassServerError:
		// Souk has sent nothing when it reports a fault of its own, but the official facilitator may have.
		p.sent = true
		return refusal, true
	case class == x402.ClassRetryLater && p.streamed:
		return refusal, true // Any other buyer can be refused, and try again itself.
	case class == x402.ClassDuplicate:
	case p.sent || answer.Transaction != "":
		return s.checkRefusal(ctx, p, refusal)
	}
	p.sent = false
	return refusal, false
}

// noteFailure records what a call with no verdict may have done.
func (p *progress) noteFailure(err error) (_ *Refusal, again bool) {
	status := statusOf(err)
	rejected := status >= 300 && status < 500
	if !rejected && !httpclient.NotSent(err) {
		p.sent, p.lostAnswer = true, true
	}
	again = !rejected || status == http.StatusTooManyRequests || status == http.StatusRequestTimeout
	if p.sent {
		return errUnknown, again
	}
	return errNoVerdict, again
}

func (s *Seller) takeSuccess(ctx context.Context, p *progress, answer x402.SettleResponse, outcomes x402.ExtensionResponses) *Refusal {
	if outcomes.Souk.Settlement.Repeat && !p.lostAnswer && s.config.Secret != "" {
		p.sent = false
		return errServed // Another replica has the same key, and was told first.
	}
	if listing := outcomes.Bazaar; listing.Status == "rejected" {
		s.config.Logger.WarnContext(ctx, "the Bazaar did not list the resource", "code", listing.Code, "reason", listing.RejectedReason)
	}
	p.sent, p.receipt = true, &answer
	return nil
}

// statusOf returns the HTTP status that caused an error, or 0.
func statusOf(err error) int {
	if answer, ok := errors.AsType[*x402.StatusError](err); ok {
		return answer.Status
	}
	return 0
}

// readVerdict reads the refusal that some facilitators send with status 400 or 402.
func readVerdict(err error, verdict any) bool {
	answer, ok := errors.AsType[*x402.StatusError](err)
	return ok && (answer.Status == http.StatusBadRequest || answer.Status == http.StatusPaymentRequired) && json.Unmarshal(answer.Body, verdict) == nil
}

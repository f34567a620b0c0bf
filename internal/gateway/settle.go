package gateway

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/x402"
)

const (
	// settleTimeout is that of stock sellers, which facilitators answer within.
	settleTimeout = 90 * time.Second
	settlePause   = time.Second
	// Once a payment has landed, the facilitator is asked for its verdict up to
	// verdictAttempts times, and has verdictTimeout for each.
	verdictAttempts = 3
	verdictTimeout  = 3 * time.Second
)

// A settleResult is what one call to settle did with a payment.
type settleResult int

const (
	unanswered settleResult = iota // or answered that the payment is pending
	settled
	failed    // perhaps after it was sent
	rejected  // unsent, and asking again will not help
	postponed // unsent for now
	taken     // it is another caller's to collect
)

func classify(answer x402.SettleResponse, err error, charge jobapi.Charge) settleResult {
	if status, ok := errors.AsType[*x402.StatusError](err); ok && status.Status == http.StatusTooManyRequests {
		return postponed
	} else if err != nil {
		return unanswered
	}
	if answer.Success {
		if buyer.Hints(answer.Transaction) == nil {
			return failed // as good as a failure, since only the chain can name the transaction
		}
		return settled
	}
	result := failed
	switch class := x402.ClassOf(answer.ErrorReason); {
	case answer.ErrorReason == "", class == x402.ClassPending, class == x402.ClassServerError:
		return unanswered
	case class == x402.ClassDuplicate:
		return taken
	case answer.ErrorReason == x402.CodePayerCooldown && charge != jobapi.OnSuccess:
		// It may last an hour. Finished work is worth the wait, and a place in the queue is not.
		result = rejected
	case class == x402.ClassRetryLater:
		result = postponed
	case class == x402.ClassInvalid, class == x402.ClassAccount:
		result = rejected
	}
	if answer.Transaction != "" {
		return failed
	}
	return result
}

// settle takes a payment that no call of ours can have sent yet. So a refusal
// ends the job, and if the payment lands all the same, it bought something else.
func (g *Gateway) settle(ctx context.Context, r *run) error {
	for !r.uncollectable() {
		result, reason, err := g.ask(ctx, r, settleTimeout)
		switch {
		case err != nil:
			return err
		case result == settled:
			r.paid(r.Transaction, time.Now())
		case result == unanswered || result == failed:
			r.Stage = jobapi.PaymentUncertain
		case result != postponed || time.Now().After(r.WorkBy):
			r.fail(jobapi.CodePaymentFailed, reason)
		default:
			if err := sleep(ctx, settlePause); err != nil {
				return err
			}
			continue
		}
		break
	}
	return nil
}

// resolve takes a payment that we may have sent. A refusal means nothing now,
// since a payment that has landed is refused too, so the chain decides [J13].
// Asking again is no new charge: an authorization is spent once.
func (g *Gateway) resolve(ctx context.Context, r *run) error {
	var outcome landing.Outcome
	for attempt, timeout := 1, settleTimeout; ; attempt, timeout = attempt+1, verdictTimeout {
		result, reason, err := g.ask(ctx, r, timeout)
		switch {
		case err != nil:
			return err
		case result == settled:
			r.paid(r.Transaction, time.Now())
			return nil
		case result == taken && r.APIKeyHash != nil:
			r.fail(jobapi.CodePaymentFailed, reason)
			return nil
		}
		if outcome.Fate == landing.Pending {
			outcome = g.find(ctx, r.decoded, r.Transaction)
		}
		switch {
		case outcome.Fate == landing.Pending:
			return nil
		case outcome.Fate != landing.Landed:
			r.fail(jobapi.CodePaymentFailed, "The authorization can no longer be used.")
			return nil
		case result != unanswered && result != postponed, attempt == verdictAttempts:
			r.paid(outcome.Hash, time.Now())
			return nil
		}
		// The chain does not say what a payment bought, and a seller with the same
		// payee may have been sent it too. A facilitator that knows says which.
		if err := sleep(ctx, settlePause); err != nil {
			return err
		}
	}
}

// find returns what the chain proves of a payment, which is nothing if it cannot be read.
func (g *Gateway) find(ctx context.Context, payment *buyer.Payment, hint string) (outcome landing.Outcome) {
	authorization, err := payment.Authorization()
	if err == nil {
		outcome, err = g.finder.Find(ctx, authorization, buyer.Hints(hint)...)
	}
	jobs.Failed(ctx, "gateway_proof", err)
	return outcome
}

// apiKeyHash changes with our API key. The facilitator then takes us for another
// caller, and calls even the payments that we sent another's.
func (g *Gateway) apiKeyHash(j *job) []byte {
	sum := sha256.Sum256([]byte(j.SettleKey + g.FacilitatorKey))
	return sum[:]
}

// noteKeyChange comes before a job is run under another API key than it was claimed
// under. From then on the payment may be kept for either, whichever replica asks.
func (g *Gateway) noteKeyChange(ctx context.Context, j *job) error {
	if j.APIKeyHash == nil || bytes.Equal(j.APIKeyHash, g.apiKeyHash(j)) {
		return nil
	}
	j.APIKeyHash = nil
	return g.store.forgetAPIKey(ctx, j.ID)
}

// ask calls the facilitator once, and notes on the job any hash that it names.
func (g *Gateway) ask(ctx context.Context, r *run, timeout time.Duration) (_ settleResult, reason string, _ error) {
	payment, err := r.payment()
	if err == nil {
		err = g.settlements.Acquire(ctx, 1)
	}
	if err != nil {
		return unanswered, "", err
	}
	defer g.settlements.Release(1)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	// An answer that is lost in silence would otherwise hold a paid job for the whole timeout.
	hint, firstLook := r.Transaction, settleLedgers*g.ledgers.Interval()
	if r.Stage == jobapi.PaymentUncertain {
		firstLook = settlePause
	}
	watch := time.AfterFunc(firstLook, func() {
		for pause := g.ledgers.Interval(); g.find(ctx, payment, hint).Fate == landing.Pending; pause += pause / 2 {
			if sleep(ctx, pause) != nil {
				return
			}
		}
		time.AfterFunc(verdictTimeout, cancel)
	})
	defer watch.Stop()
	answer, listing, err := g.facilitator.Settle(ctx, r.queue.request(payment), r.SettleKey)
	jobs.Failed(ctx, "gateway_settle", err)
	logListing(ctx, r.Service, listing)
	if buyer.Hints(answer.Transaction) != nil {
		r.Transaction = answer.Transaction
	}
	// Quoting escapes what Postgres cannot store as text.
	return classify(answer, err, r.Charge), fmt.Sprintf("The facilitator answered %.120q.", answer.ErrorReason), nil
}

// request describes the service as we do, whatever the buyer echoed.
func (s *service) request(payment *buyer.Payment) x402.Request {
	payload := payment.Payload
	payload.Resource, payload.Extensions = s.challenge.resource, s.challenge.Extensions
	return x402.Request{Version: x402.Version, Payload: payload, Requirements: payload.Accepted}
}

// logListing tells the operator why a Bazaar would not list a service.
func logListing(ctx context.Context, service, header string) {
	var outcome struct {
		Bazaar struct {
			Status string `json:"status"`
			Code   string `json:"code"`
			Reason string `json:"rejectedReason"`
		} `json:"bazaar"`
	}
	if header != "" && x402.DecodeHeader(header, &outcome) == nil && outcome.Bazaar.Status == "rejected" {
		slog.WarnContext(ctx, "the Bazaar did not list the service", "service", service, "code", outcome.Bazaar.Code, "reason", outcome.Bazaar.Reason)
	}
}

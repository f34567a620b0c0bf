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
	"github.com/souk402/souk/internal/platform/retry"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

const (
	// settleTimeout is what stock sellers allow, so facilitators answer within it.
	settleTimeout  = 90 * time.Second
	settleInterval = time.Second
	// Once the chain shows a payment, the facilitator is asked up to confirmAttempts times
	// whether it was this gateway's, and has confirmTimeout to answer each time.
	confirmAttempts = 3
	confirmTimeout  = 3 * time.Second
)

// A settleResult is what one call to settle did with a payment.
type settleResult int

const (
	unanswered settleResult = iota // there was no answer, or the answer was that the payment is pending
	settled
	failed    // it failed, perhaps after it was sent
	rejected  // it was not sent, and asking again will not help
	postponed // it was not sent, but a later call may send it
	taken     // another caller has settled it
)

func classify(answer x402.SettleResponse, err error, charge jobapi.Charge) settleResult {
	if status, ok := errors.AsType[*x402.StatusError](err); ok && status.Status == http.StatusTooManyRequests {
		return postponed
	} else if err != nil {
		return unanswered
	}
	if answer.Success {
		if !stellar.IsHash(answer.Transaction) {
			return failed // with no valid hash there is no receipt, so the chain must decide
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
		// A cooldown may last an hour. Finished work is worth waiting for, but an upfront job would only block the queue.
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

// settle handles a payment that the gateway cannot have sent yet. A refusal therefore
// fails the job: if the payment lands all the same, it was spent on something else.
func (g *Gateway) settle(ctx context.Context, r *run) error {
	return retry.Until(ctx, settleInterval, settleInterval, func() bool {
		if r.tokenLost() {
			return true // the next step fails the job
		}
		switch result, reason := g.callSettle(ctx, r, settleTimeout); {
		case result == settled:
			r.paid(r.Transaction, time.Now())
		case result == unanswered || result == failed:
			r.Stage = jobapi.PaymentUncertain
		case result != postponed || time.Now().After(r.WorkBy):
			r.fail(jobapi.CodePaymentFailed, reason)
		}
		return r.Stage != settling
	})
}

// resolve waits to learn the result of a payment that the gateway may have sent. A refusal proves
// nothing now, since a facilitator also refuses a payment that has landed, so the chain decides [J13].
// Calling /settle again is no new charge, because an authorization can be spent only once.
func (g *Gateway) resolve(ctx context.Context, r *run) error {
	for {
		hint := r.Transaction
		if err := g.resolveOnce(ctx, r); err != nil || r.Stage != jobapi.PaymentUncertain {
			return err
		}
		if r.Transaction != hint {
			if err := g.save(ctx, r.job); err != nil {
				return err
			}
		}
		// The pause grows with the length of the outage.
		if err := retry.Sleep(ctx, min(max(g.HeartbeatTimeout/5, time.Since(r.UpdatedAt)/8), time.Minute)); err != nil {
			return err
		}
	}
}

// resolveOnce leaves the job uncertain if the payment can still land.
func (g *Gateway) resolveOnce(ctx context.Context, r *run) error {
	var outcome landing.Outcome
	attempts, timeout := 0, settleTimeout
	return retry.Until(ctx, settleInterval, settleInterval, func() bool {
		result, reason := g.callSettle(ctx, r, timeout)
		attempts, timeout = attempts+1, confirmTimeout
		switch {
		case result == settled:
			r.paid(r.Transaction, time.Now())
			return true
		case result == taken && r.APIKeyHash != nil:
			r.fail(jobapi.CodePaymentFailed, reason)
			return true
		case outcome.Status == landing.Pending:
			outcome = g.find(ctx, r.decoded, r.Transaction)
		}
		switch {
		case outcome.Status == landing.Pending:
		case outcome.Status != landing.Landed:
			r.fail(jobapi.CodePaymentFailed, "The authorization can no longer be used.")
		case (result == unanswered || result == postponed) && attempts < confirmAttempts:
			// The chain does not say what a payment bought, and the buyer may also have sent it to
			// another seller with the same payee. Only the facilitator can tell, so it is asked again.
			return false
		default:
			r.paid(outcome.Hash, time.Now())
		}
		return true
	})
}

// find returns what the chain proves of a payment. If the chain cannot be read, the payment is pending.
func (g *Gateway) find(ctx context.Context, payment *buyer.Payment, hint string) (outcome landing.Outcome) {
	authorization, err := payment.Authorization()
	if err == nil {
		outcome, err = g.finder.Find(ctx, authorization, hint)
	}
	jobs.Failed(ctx, "gateway_proof", err)
	return outcome
}

// apiKeyHash records, without storing it, the API key that a job uses at the facilitator. Under a new key the
// facilitator takes the gateway for another caller, and says that its own payments were settled by someone else.
func (g *Gateway) apiKeyHash(j *job) []byte {
	sum := sha256.Sum256([]byte(j.SettleKey + g.FacilitatorKey))
	return sum[:]
}

// noteKeyChange must be called before a job is resumed. If the API key has changed, the payment may
// have been sent under either key, so from then on no replica believes that another caller settled it.
func (g *Gateway) noteKeyChange(ctx context.Context, j *job) error {
	if j.APIKeyHash == nil || bytes.Equal(j.APIKeyHash, g.apiKeyHash(j)) {
		return nil
	}
	j.APIKeyHash = nil
	return g.store.forgetAPIKey(ctx, j.ID)
}

// callSettle calls /settle once, and notes on the job any transaction hash in the answer.
func (g *Gateway) callSettle(ctx context.Context, r *run, timeout time.Duration) (_ settleResult, reason string) {
	if g.settlements.Acquire(ctx, 1) != nil {
		return unanswered, ""
	}
	defer g.settlements.Release(1)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	// The chain is watched too, or a call that hangs would hold up a paid job for the whole timeout.
	hint, delay := r.Transaction, settleLedgers*g.ledgers.Interval()
	if r.Stage == jobapi.PaymentUncertain {
		delay = settleInterval
	}
	watch := time.AfterFunc(delay, func() {
		if retry.Until(ctx, g.ledgers.Interval(), timeout, func() bool { return g.find(ctx, r.decoded, hint).Status != landing.Pending }) == nil {
			time.AfterFunc(confirmTimeout, cancel)
		}
	})
	defer watch.Stop()
	answer, listing, err := g.facilitator.Settle(ctx, r.queue.request(r.decoded), r.SettleKey)
	jobs.Failed(ctx, "gateway_settle", err)
	logListing(ctx, r.Service, listing)
	if stellar.IsHash(answer.Transaction) {
		r.Transaction = answer.Transaction
	}
	// Quoting escapes what Postgres cannot store as text.
	return classify(answer, err, r.Charge), fmt.Sprintf("The facilitator answered %.120q.", answer.ErrorReason)
}

// request carries the service's own description, whatever the buyer echoed.
func (s *service) request(payment *buyer.Payment) x402.Request {
	payload := payment.Payload
	payload.Resource, payload.Extensions = s.challenge.resource, s.challenge.Extensions
	return x402.Request{Version: x402.Version, Payload: payload, Requirements: payload.Accepted}
}

// logListing tells the operator why a Bazaar would not list a service.
func logListing(ctx context.Context, service, header string) {
	if listing := x402.ReadExtensionResponses(header).Bazaar; listing.Status == "rejected" {
		slog.WarnContext(ctx, "the Bazaar did not list the service", "service", service, "code", listing.Code, "reason", listing.RejectedReason)
	}
}

package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/x402"
)

// verifyTimeout is most of a request's time, since a busy facilitator serves verifications last.
const verifyTimeout = 20 * time.Second

// CodePaymentMismatch refuses a transfer whose asset, recipient or amount is not the one asked for.
const CodePaymentMismatch = "payment_mismatch"

// A paymentRefused is answered with a 402 that carries it as its error.
type paymentRefused string

func (p paymentRefused) Error() string { return string(p) }

// accept verifies the order's payment and claims its job, which is then ready to start.
func (g *Gateway) accept(ctx context.Context, o *order, ticket jobapi.Ticket) (_ *run, err error) {
	if _, busy := g.verifying.LoadOrStore(ticket.ID, nil); busy {
		return nil, inProgress()
	}
	defer g.verifying.Delete(ticket.ID)
	j, authorization, err := g.newJob(o, ticket)
	if err != nil {
		return nil, err
	}
	r := &run{job: j, queue: o.queue, funds: g.payers.open(authorization.From)}
	defer func() {
		if err != nil {
			r.leaveQueue()
			r.closePayment()
		}
	}()
	if err = g.verify(ctx, o, j.decoded); err == nil {
		err = r.funds.reserve(ctx, o.price)
	}
	if err != nil {
		// A used payment fails these checks with some other reason, but [P9] asks for payment_already_used.
		if used, _ := g.store.paymentUsed(ctx, j); used {
			return nil, errPaymentUsed
		}
		return nil, err
	}
	// If the API has gone down since its last job, a buyer who pays now would get nothing.
	// An API that is doing a job is up, and may have no thread free to answer a check.
	if o.Charge == jobapi.Upfront && o.upstream.calls.Load() == 0 {
		if err := o.upstream.checkHealth(ctx, g.client); err != nil {
			return nil, err
		}
	}

	if err := o.takePlace(); err != nil { // [Q3]
		return nil, err
	}
	r.hasPlace = true
	if r.cancelTrial, err = o.upstream.breaker.admit(); err != nil {
		return nil, err
	}
	// The ledger is read again, since a follower that was idle has caught up during the verification.
	lifetime := time.Duration(int64(authorization.Expiration)-int64(g.ledgers.Latest())-settleLedgers) * g.ledgers.Interval()
	// A buyer may sign for longer than was asked, but may not hold a place for longer.
	r.WorkBy = time.Now().Add(min(lifetime, time.Duration(o.requirements.MaxTimeoutSeconds)*time.Second))
	r.touch(g.Shop.retention)
	r.CreatedAt = r.UpdatedAt
	r.startIfFree()
	// The claim does not use the request's context: if a hang-up cancelled it, it might still
	// commit, and the job would be resumed and charged for without the buyer knowing.
	claiming, cancel := context.WithTimeout(g.working, storeTimeout)
	defer cancel()
	if err := g.retryStore(claiming, func(ctx context.Context) error { return g.store.claim(ctx, j) }); err != nil {
		return nil, err
	}
	return r, nil
}

// newJob takes only the transaction from the buyer's payment, and pairs it with the service's own terms.
func (g *Gateway) newJob(o *order, ticket jobapi.Ticket) (*job, landing.Authorization, error) {
	terms := o.requirements
	payment := &buyer.Payment{Since: g.ledgers.Latest(), Payload: x402.Payload{Version: x402.Version, Accepted: terms, Payload: o.payment.Payload}}
	a, err := payment.Authorization()
	if err != nil || o.payment.Version != x402.Version {
		return nil, a, paymentRefused(x402.CodeInvalidPayload)
	}
	if a.Asset.String() != terms.Asset || a.To.String() != terms.PayTo || a.Amount.String() != terms.Amount {
		return nil, a, paymentRefused(CodePaymentMismatch)
	}
	j := &job{
		ID: ticket.ID, Service: o.Name, Charge: o.Charge, BindingHash: o.binding, TokenHash: ticket.TokenHash(), Stage: settling,
		Network: terms.Network, Payer: a.From.String(), Nonce: a.Nonce, SinceLedger: payment.Since, SettleKey: rand.Text(),
		Input: o.input, TokenOwed: o.ticket.ID == "", decoded: payment,
	}
	j.APIKeyHash = g.apiKeyHash(j)
	if o.Charge == jobapi.OnSuccess {
		j.Stage = jobapi.Queued
	}
	j.Payment, err = json.Marshal(payment.Payload)
	return j, a, err
}

// refusalStatuses are the HTTP errors with which some facilitators refuse a payment.
// Any other, such as 401 or 429, is about the gateway and not the payment.
var refusalStatuses = []int{http.StatusBadRequest, http.StatusPaymentRequired, http.StatusPreconditionFailed, http.StatusUnprocessableEntity}

func (g *Gateway) verify(ctx context.Context, o *order, payment *buyer.Payment) error {
	ctx, cancel := context.WithTimeout(ctx, verifyTimeout)
	defer cancel()
	if o.verifications.Acquire(ctx, 1) != nil {
		return problem(jobapi.CodeUnavailable, "Too many payments are being verified. Nothing was charged.").retryAfter(time.Second)
	}
	defer o.verifications.Release(1)
	// The queue may have filled while this request waited.
	if err := o.checkRoom(); err != nil {
		return err
	}
	answer, err := g.facilitator.Verify(ctx, o.request(payment))
	if status, ok := errors.AsType[*x402.StatusError](err); ok && slices.Contains(refusalStatuses, status.Status) &&
		json.Unmarshal(status.Body, &answer) == nil && !answer.IsValid && answer.InvalidReason != "" {
		err = nil
	}
	switch {
	case err != nil || answer.IsValid:
		return err
	case x402.ClassOf(answer.InvalidReason) == x402.ClassServerError:
		return errors.New("the facilitator could not verify a payment")
	}
	return paymentRefused(cmp.Or(answer.InvalidReason, x402.CodeInvalidPayload))
}

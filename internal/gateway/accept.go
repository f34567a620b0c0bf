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
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// verifyTimeout is as long as fits in a held request, since a busy facilitator queues verifications last.
const verifyTimeout = 20 * time.Second

// Errors of a 402 that the gateway finds by itself. Any other is the facilitator's.
const (
	CodeInvalidPayload  = "invalid_payload"
	CodePaymentMismatch = "payment_mismatch"
)

// A paymentRefused is answered with a 402 that carries it as its error.
type paymentRefused string

func (p paymentRefused) Error() string { return string(p) }

// accept verifies the order's payment and claims its job, which is then ready to start.
func (g *Gateway) accept(ctx context.Context, o *order, ticket jobapi.Ticket) (_ *run, err error) {
	if _, busy := g.verifying.LoadOrStore(ticket.ID, nil); busy {
		return nil, inProgress()
	}
	defer g.verifying.Delete(ticket.ID)
	j, err := g.newJob(o, ticket)
	if err != nil {
		return nil, err
	}
	r := &run{job: j, queue: o.queue, leave: func() {}, funds: g.payers.open(stellar.MustAddress(j.Payer))}
	defer func() {
		if err != nil {
			r.vacate()
			r.funds.release(false)
		}
	}()
	if err = g.verify(ctx, o, j.decoded); err == nil {
		err = r.funds.reserve(ctx, o.price)
	}
	if err != nil {
		// A used payment fails both in other words, and [P9] wants ours.
		if used, _ := g.store.paymentUsed(ctx, j); used {
			return nil, errPaymentUsed
		}
		return nil, err
	}
	// An API that has gone down since its last job would fail a buyer who has paid.
	// One that is doing a job needs no check, and may have no thread to answer it.
	if o.Charge == jobapi.Upfront && o.upstream.calls.Load() == 0 {
		if err := o.upstream.checkHealth(ctx, g.client); err != nil {
			return nil, err
		}
	}

	leave, err := o.takePlace() // [Q3]
	if err != nil {
		return nil, err
	}
	r.leave = leave
	if err := o.upstream.breaker.admit(); err != nil {
		return nil, err
	}
	r.touch(g.Shop.retention)
	r.CreatedAt = r.UpdatedAt
	r.startIfFree()
	// A claim that is given up may have committed, and be charged for behind the buyer's back.
	claiming, cancel := context.WithTimeout(g.working, storeTimeout)
	defer cancel()
	if err := g.retryStore(claiming, func(ctx context.Context) error { return g.store.claim(ctx, j) }); err != nil {
		return nil, err
	}
	return r, nil
}

// newJob keeps only the transaction of the buyer's payment. The terms are ours.
func (g *Gateway) newJob(o *order, ticket jobapi.Ticket) (*job, error) {
	terms := o.requirements
	payment := &buyer.Payment{Since: g.ledgers.Latest(), Payload: x402.Payload{Version: x402.Version, Accepted: terms, Payload: o.payment.Payload}}
	a, err := payment.Authorization()
	if err != nil || o.payment.Version != x402.Version {
		return nil, paymentRefused(CodeInvalidPayload)
	}
	if a.Asset.String() != terms.Asset || a.To.String() != terms.PayTo || a.Amount.String() != terms.Amount {
		return nil, paymentRefused(CodePaymentMismatch)
	}
	life := time.Duration(int64(a.Expiration)-int64(payment.Since)-settleLedgers) * g.ledgers.Interval()
	// A buyer may sign for longer than we asked, but may not hold a place for longer.
	life = min(life, time.Duration(terms.MaxTimeoutSeconds)*time.Second)
	j := &job{
		ID: ticket.ID, Service: o.Name, Charge: o.Charge, BindingHash: o.binding, TokenHash: ticket.TokenHash(), Stage: settling,
		Network: terms.Network, Payer: a.From.String(), Nonce: a.Nonce, SinceLedger: payment.Since, SettleKey: rand.Text(),
		WorkBy: time.Now().Add(life), Input: o.input, TokenOwed: o.ticket.ID == "", decoded: payment,
	}
	j.APIKeyHash = g.apiKeyHash(j)
	if o.Charge == jobapi.OnSuccess {
		j.Stage = jobapi.Queued
	}
	j.Payment, err = json.Marshal(payment.Payload)
	return j, err
}

// verdictStatuses are errors that can carry a facilitator's verdict on a bad
// payment, as against one on the gateway's key or rate.
var verdictStatuses = []int{http.StatusBadRequest, http.StatusPaymentRequired, http.StatusPreconditionFailed, http.StatusUnprocessableEntity}

func (g *Gateway) verify(ctx context.Context, o *order, payment *buyer.Payment) error {
	ctx, cancel := context.WithTimeout(ctx, verifyTimeout)
	defer cancel()
	if o.verifications.Acquire(ctx, 1) != nil {
		return problem(jobapi.CodeUnavailable, "Too many payments are being verified. Nothing was charged.").retryAfter(time.Second)
	}
	defer o.verifications.Release(1)
	// Those before this one may have filled the queue.
	if err := o.checkRoom(); err != nil {
		return err
	}
	answer, err := g.facilitator.Verify(ctx, o.request(payment))
	if status, ok := errors.AsType[*x402.StatusError](err); ok && slices.Contains(verdictStatuses, status.Status) &&
		json.Unmarshal(status.Body, &answer) == nil && !answer.IsValid && answer.InvalidReason != "" {
		err = nil
	}
	switch {
	case err != nil || answer.IsValid:
		return err
	case x402.ClassOf(answer.InvalidReason) == x402.ClassServerError:
		return errors.New("the facilitator could not verify a payment")
	}
	return paymentRefused(cmp.Or(answer.InvalidReason, CodeInvalidPayload))
}

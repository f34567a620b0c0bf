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

	"github.com/souk402/souk/internal/buyer"
	"github.com/souk402/souk/internal/provider"
	"github.com/souk402/souk/internal/x402"
)

const verifyTimeout = 10 * time.Second

// Errors of a 402 that the gateway finds by itself. Any other is the facilitator's.
const (
	CodeInvalidPayload  = "invalid_payload"
	CodePaymentMismatch = "payment_mismatch"
)

// A paymentRefused is answered with a 402 that carries it as its error.
type paymentRefused string

func (p paymentRefused) Error() string { return string(p) }

// accept verifies the order's payment and claims its job, which is then ready to start.
func (g *Gateway) accept(ctx context.Context, o *order, ticket provider.Ticket) (*run, error) {
	if _, busy := g.verifying.LoadOrStore(ticket.ID, nil); busy {
		return nil, inProgress()
	}
	defer g.verifying.Delete(ticket.ID)
	j, err := g.newJob(o, ticket)
	if err != nil {
		return nil, err
	}
	if err := g.verify(ctx, o, j.decoded); err != nil {
		// The facilitator has its own words for a spent payment, and [P9] wants ours.
		if used, _ := g.store.paymentUsed(ctx, j); used {
			return nil, errPaymentUsed
		}
		return nil, err
	}

	r := &run{job: j, queue: o.queue}
	if r.leave, err = o.takePlace(); err != nil { // [Q3]
		return nil, err
	}
	r.touch(g.Shop.retention)
	r.CreatedAt = r.UpdatedAt
	r.startIfFree()
	// A claim that is given up may have committed, and be charged for behind the buyer's back.
	claiming, cancel := context.WithTimeout(g.working, storeTimeout)
	defer cancel()
	if err := g.persist(claiming, func(ctx context.Context) error { return g.store.claim(ctx, j) }); err != nil {
		r.vacate()
		return nil, err
	}
	return r, nil
}

// newJob keeps only the transaction of the buyer's payment. The terms are ours.
func (g *Gateway) newJob(o *order, ticket provider.Ticket) (*job, error) {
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
	j := &job{
		ID: ticket.ID, Service: o.Name, Charge: o.Charge, BindingHash: o.binding, TokenHash: ticket.TokenHash(), Stage: settling,
		Network: terms.Network, Payer: a.From.String(), Nonce: a.Nonce, SinceLedger: payment.Since, SettleKey: rand.Text(),
		WorkBy: time.Now().Add(life), Input: o.input, TokenOwed: o.ticket.ID == "", decoded: payment,
	}
	j.APIKeyHash = g.apiKeyHash(j)
	if o.Charge == provider.OnSuccess {
		j.Stage = provider.Queued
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
		return problem(provider.CodeUnavailable, "Too many payments are being verified. Nothing was charged.").retryAfter(time.Second)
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
	case answer.InvalidReason == "unexpected_verify_error":
		return errors.New("the facilitator could not verify a payment")
	}
	return paymentRefused(cmp.Or(answer.InvalidReason, CodeInvalidPayload))
}

package gateway

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"time"

	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/platform/schemacheck"
	"github.com/souk402/souk/sdk/x402"
)

const (
	// A held request also looks at its job, which may be queued, or River's.
	firstLook     = 200 * time.Millisecond
	watchInterval = 500 * time.Millisecond
)

// An order is a create-job request whose form has been checked.
type order struct {
	*queue
	ticket  jobapi.Ticket // zero if the buyer sent none
	input   []byte
	binding []byte
	payment *x402.Payload // nil if the buyer sent none
}

// createJob follows the standard's order, in which all that can be refused for
// free comes before the payment is asked for [P8].
func (g *Gateway) createJob(w http.ResponseWriter, r *http.Request) error {
	answerBy := time.Now().Add(g.Hold)
	ctx, cancel := context.WithTimeout(r.Context(), longestAnswer)
	defer cancel()
	o, err := g.readOrder(w, r)
	if err != nil {
		return err
	}
	if _, busy := g.verifying.Load(o.ticket.ID); busy {
		return inProgress()
	}
	if exists, err := g.repeat(ctx, w, r, o); exists || err != nil {
		return err
	}
	if err := g.admit(ctx, o, httpapi.ClientAddress(r, g.Shop.proxyHops)); err != nil {
		return err
	}
	if o.payment == nil {
		o.challenge.write(w)
		return nil
	}

	ticket := o.ticket
	if ticket.ID == "" {
		ticket = jobapi.NewTicket() // [J2]
	}
	run, err := g.accept(ctx, o, ticket)
	if errors.Is(err, errIDTaken) || errors.Is(err, errPaymentUsed) {
		// A copy of this very request may have got there first.
		if exists, err := g.repeat(ctx, w, r, o); exists || err != nil {
			return err
		}
		err = paymentRefused(jobapi.CodePaymentAlreadyUsed)
	}
	if reason, ok := errors.AsType[paymentRefused](err); ok {
		refused, err := o.challenge.because(string(reason))
		if err == nil {
			refused.write(w)
		}
		return err
	} else if err != nil {
		return err
	}
	view := g.hold(ctx, run, answerBy)
	if o.ticket.ID == "" {
		view.Token = ticket.Token
		if r.Context().Err() != nil {
			run.deserted.Store(true)
		} else if !view.Status.Final() {
			jobs.Failed(ctx, "gateway_store", g.store.noteTokenSent(ctx, view.ID))
		}
	}
	return g.answerCreate(w, r, view)
}

func inProgress() error { return problem(jobapi.CodeRequestInProgress, "").retryAfter(time.Second) } // [J7]

func (g *Gateway) readOrder(w http.ResponseWriter, r *http.Request) (*order, error) {
	o := &order{
		queue:  g.queues[r.PathValue("name")],
		ticket: jobapi.Ticket{ID: r.Header.Get(jobapi.HeaderJobID), Token: r.Header.Get(jobapi.HeaderJobToken)},
	}
	if mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); mediaType != "application/json" {
		return nil, problem(jobapi.CodeInvalidRequest, "Send the input as Content-Type: application/json.")
	}
	if o.ticket != (jobapi.Ticket{}) && !o.ticket.Valid() { // [J1]
		return nil, problem(jobapi.CodeInvalidRequest,
			"Send both or neither of Idempotency-Key, a lower-case UUID, and Job-Token, 32 bytes in unpadded base64url.")
	}
	if header := r.Header.Get(x402.HeaderPaymentSignature); header != "" && x402.DecodeHeader(header, &o.payment) != nil {
		return nil, problem(jobapi.CodeInvalidRequest, "PAYMENT-SIGNATURE is not an x402 payment as JSON in base64.")
	}
	limit := jobapi.DefaultMaxInputBytes
	if o.queue != nil {
		limit = o.InputLimit()
	}
	var err error
	o.input, err = io.ReadAll(http.MaxBytesReader(w, r.Body, int64(limit)))
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return nil, problem(jobapi.CodePayloadTooLarge, fmt.Sprintf("The limit is %d bytes.", limit))
	} else if err != nil {
		return nil, problem(jobapi.CodeInvalidRequest, "The body did not arrive whole.")
	}
	if o.binding, err = jobapi.BindingHash(r.PathValue("name"), o.input); err != nil {
		return nil, problem(jobapi.CodeInvalidRequest, "The body is not JSON in UTF-8 without duplicate keys.")
	}
	if o.queue == nil {
		return nil, g.notFound(w, r)
	}
	return o, nil
}

// repeat answers create-job if the order's job exists, ignoring any payment [J5].
func (g *Gateway) repeat(ctx context.Context, w http.ResponseWriter, r *http.Request, o *order) (exists bool, err error) {
	if o.ticket.ID == "" {
		return false, nil
	}
	if known, err := g.ids.has(ctx, o.ticket.ID); err != nil || !known {
		return false, err
	}
	j, err := g.store.get(ctx, o.ticket.ID, true)
	switch {
	case err != nil || j == nil:
		return false, err
	case !j.openedBy(o.ticket) || !bytes.Equal(j.BindingHash, o.binding):
		return true, problem(jobapi.CodeIdempotencyKeyReused, "") // [J6]
	case j.expired(time.Now()):
		return true, problem(jobapi.CodeJobNotFound, "The job's result is no longer kept.")
	case j.Stage == settling:
		return true, inProgress()
	}
	view, err := g.describe(ctx, j, true)
	if err != nil {
		return true, err
	}
	return true, g.answerCreate(w, r, view)
}

// admit checks the input and then the capacity.
func (g *Gateway) admit(ctx context.Context, o *order, caller string) error {
	// Checking input costs CPU, so a caller over the limit is spared even that.
	if err := g.callers.admit(caller); err != nil {
		return err
	}
	err := o.inputs.Validate(ctx, o.input)
	if err == nil {
		_, err = o.upstream.target(o.input)
	}
	if failure, ok := errors.AsType[*schemacheck.Failure](err); ok {
		refused := problem(jobapi.CodeInvalidInput, "")
		refused.Errors = failure.Problems
		return refused
	} else if err != nil {
		return err
	}
	if err := o.checkRoom(); err != nil {
		return err
	}
	if err := o.upstream.breaker.check(); err != nil {
		return err
	}
	if err := g.ledgers.Err(); err != nil {
		return fmt.Errorf("follow the ledger: %w", err)
	}
	return nil
}

// hold starts a job, and waits until it finishes or cannot be expected to in time
// [J9]. It never fails, since this answer may be the only copy of the job's token.
func (g *Gateway) hold(ctx context.Context, r *run, answerBy time.Time) *jobView {
	view, _ := r.view(false) // it fails only to decode the payment, and this one is decoded
	finished := g.start(r)
	for pause := firstLook; ; pause = watchInterval {
		select {
		case <-ctx.Done():
			return view
		case <-finished:
			view, _ = r.view(true)
			return view
		case <-time.After(min(pause, time.Until(answerBy))):
		}
		if j, err := g.store.get(ctx, view.ID, true); err == nil && j != nil {
			if current, err := g.describe(ctx, j, true); err == nil {
				view = current
			}
		}
		if view.Status.Final() || view.wait > time.Until(answerBy) {
			return view
		}
	}
}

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
	"github.com/souk402/souk/internal/platform/ratelimit"
	"github.com/souk402/souk/internal/platform/schemacheck"
	"github.com/souk402/souk/sdk/x402"
)

const (
	// A held request also reads its job from the database, to learn its place in the
	// queue, or that another runner has finished it.
	firstPoll    = 200 * time.Millisecond
	pollInterval = 500 * time.Millisecond

	// An upload may take any time, as long as each uploadChunk bytes arrive within uploadTimeout.
	uploadChunk   = 32 << 10
	uploadTimeout = 10 * time.Second
)

// An order is a create-job request whose form has been checked.
type order struct {
	*queue
	ticket  jobapi.Ticket // zero if the buyer sent none
	input   []byte
	binding []byte
	payment *x402.Payload // nil if the buyer sent none
}

// createJob follows the standard's order: whatever would refuse the job is checked
// before the payment is asked for [P8].
func (g *Gateway) createJob(w http.ResponseWriter, r *http.Request) error {
	o, err := g.readOrder(w, r)
	if err != nil {
		return err
	}
	answerBy := time.Now().Add(g.Hold)
	ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
	defer cancel()
	if _, busy := g.verifying.Load(o.ticket.ID); busy {
		return inProgress()
	}
	if exists, err := g.answerRepeat(ctx, w, r, o); exists || err != nil {
		return err
	}
	if err := g.admit(ctx, o, httpapi.ClientAddress(r, g.Shop.proxyHops)); err != nil {
		return err
	}
	if o.payment == nil {
		return o.challenge.write(w, o.challenge.Error)
	}

	ticket := o.ticket
	if ticket.ID == "" {
		ticket = jobapi.NewTicket() // [J2]
	}
	run, err := g.accept(ctx, o, ticket)
	if errors.Is(err, errIDTaken) || errors.Is(err, errPaymentUsed) {
		// A copy of this very request may have got there first.
		if exists, err := g.answerRepeat(ctx, w, r, o); exists || err != nil {
			return err
		}
		err = paymentRefused(jobapi.CodePaymentAlreadyUsed)
	}
	if reason, ok := errors.AsType[paymentRefused](err); ok {
		return o.challenge.write(w, string(reason))
	} else if err != nil {
		return err
	}
	view := g.hold(ctx, run, answerBy)
	if o.ticket.ID == "" {
		view.Token = ticket.Token
		if r.Context().Err() != nil {
			run.buyerLeft.Store(true)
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
	o.input, err = readBody(w, r, limit)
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

// readBody replaces the server's fixed deadlines, which would cut off a large input on a slow link.
func readBody(w http.ResponseWriter, r *http.Request, limit int) ([]byte, error) {
	var body bytes.Buffer
	source, conn := http.MaxBytesReader(w, r.Body, int64(limit)), http.NewResponseController(w)
	for {
		// Setting a deadline fails only on a closed connection, where the read fails too.
		_ = conn.SetReadDeadline(time.Now().Add(uploadTimeout))
		_ = conn.SetWriteDeadline(time.Now().Add(downloadTimeout))
		if _, err := io.CopyN(&body, source, uploadChunk); errors.Is(err, io.EOF) {
			// The server goes on reading to notice a hang-up, and would take a timeout for one.
			_ = conn.SetReadDeadline(time.Time{})
			return body.Bytes(), nil
		} else if err != nil {
			return nil, err
		}
	}
}

// answerRepeat answers create-job if the order's job exists, ignoring any payment [J5].
func (g *Gateway) answerRepeat(ctx context.Context, w http.ResponseWriter, r *http.Request, o *order) (exists bool, err error) {
	if o.ticket.ID == "" {
		return false, nil
	}
	j, err := g.store.get(ctx, o.ticket.ID, true)
	switch {
	case err != nil || j == nil:
		return false, err
	case !j.matchesToken(o.ticket) || !bytes.Equal(j.BindingHash, o.binding):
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
	// The rate limit comes first, since checking an input costs CPU.
	if wait := g.callers.Take(caller, ratelimit.PerMinute(g.Shop.ratePerMinute), 1, time.Now()); wait > 0 {
		return problem(jobapi.CodeRateLimited, "Nothing was charged.").retryAfter(wait)
	}
	err := o.schemas.Validate(ctx, "input", o.InputSchema, o.input)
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
	g.ledgers.Wake() // a payment is likely to follow, and its lifetime is counted in ledgers
	if err := g.ledgers.Err(); err != nil {
		return fmt.Errorf("follow the ledger: %w", err)
	}
	return nil
}

// hold starts a job, and waits until it finishes or is not expected to finish in time [J9].
// It never fails, since its answer may carry the only copy of the job's token.
func (g *Gateway) hold(ctx context.Context, r *run, answerBy time.Time) *jobView {
	view := r.view(false)
	finished := g.start(r)
	for pause := firstPoll; ; pause = pollInterval {
		select {
		case <-ctx.Done():
			return view
		case <-finished:
			return r.view(true)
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

package gateway

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/sdk/x402"
)

var problemKinds = map[string]struct {
	status int
	title  string
}{
	jobapi.CodeInvalidRequest:       {http.StatusBadRequest, "The request is malformed"},
	jobapi.CodeInvalidInput:         {http.StatusBadRequest, "The input does not fit the service's inputSchema"},
	jobapi.CodeServiceNotFound:      {http.StatusNotFound, "There is no such service"},
	jobapi.CodeJobNotFound:          {http.StatusNotFound, "There is no job with this id and token"},
	jobapi.CodeRequestInProgress:    {http.StatusConflict, "This job's payment is being processed"},
	jobapi.CodePayloadTooLarge:      {http.StatusRequestEntityTooLarge, "The input is too large"},
	jobapi.CodeIdempotencyKeyReused: {http.StatusUnprocessableEntity, "This job id belongs to another request"},
	jobapi.CodeRateLimited:          {http.StatusTooManyRequests, "Too many requests from this caller"},
	jobapi.CodeUnavailable:          {http.StatusServiceUnavailable, "The service is unavailable"},
	jobapi.CodeServiceFailed:        {title: "The work failed"},
	jobapi.CodeOutputInvalid:        {title: "The output did not fit the service's outputSchema"},
	jobapi.CodeTimeout:              {title: "The work did not finish in time"},
	jobapi.CodePaymentFailed:        {title: "The payment was not settled"},
}

// A refusal is a problem document, and the Retry-After that is sent with it.
type refusal struct {
	*jobapi.Problem
	wait time.Duration
}

// problem returns the refusal with a code. Its detail must never quote a header, a payment or a token [E2].
func problem(code, detail string) *refusal {
	kind := problemKinds[code]
	return &refusal{Problem: &jobapi.Problem{
		Type: "urn:stellar-agent-services:error:" + code, Title: kind.title, Status: kind.status, Code: code, Detail: detail,
	}}
}

func (r *refusal) retryAfter(wait time.Duration) *refusal {
	r.wait = max(wait, time.Second)
	return r
}

// A handler answers a request, or returns why it will not.
type handler func(http.ResponseWriter, *http.Request) error

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	err := h(w, r)
	if err == nil {
		return
	}
	refused, ok := errors.AsType[*refusal](err)
	if !ok {
		if r.Context().Err() == nil {
			slog.WarnContext(r.Context(), "the gateway cannot answer", "route", r.Pattern, "error", err)
		}
		refused = problem(jobapi.CodeUnavailable, "Something that the gateway depends on is down. Send the same request again.").retryAfter(2 * time.Second)
	}
	if refused.wait > 0 {
		setRetryAfter(w, refused.wait)
	}
	body, _ := json.Marshal(refused.Problem, jsontext.AllowInvalidUTF8(true)) // strings and numbers only
	write(w, refused.Status, jobapi.ProblemMediaType, body)
}

// setRetryAfter keeps to whole seconds from 1 to 60 [Q6].
func setRetryAfter(w http.ResponseWriter, wait time.Duration) {
	w.Header().Set("Retry-After", strconv.Itoa(min(max(int(wait.Round(time.Second).Seconds()), 1), 60)))
}

func write(w http.ResponseWriter, status int, mediaType string, body []byte) {
	w.Header().Set("Content-Type", mediaType)
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_, _ = w.Write(body) // a buyer who has gone can ask again
}

// readJob serves check-status and get-result, which never look at a payment [J11].
func (g *Gateway) readJob(withOutput bool) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		ticket := jobapi.Ticket{ID: r.PathValue("id"), Token: r.Header.Get(jobapi.HeaderJobToken)}
		if !ticket.Valid() {
			return problem(jobapi.CodeJobNotFound, "")
		}
		j, err := g.store.get(r.Context(), ticket.ID, withOutput)
		if err != nil {
			return err
		}
		if j == nil || !j.matchesToken(ticket) || j.expired(time.Now()) {
			return problem(jobapi.CodeJobNotFound, "") // [J10]
		}
		view, err := g.describe(r.Context(), j, withOutput)
		if err != nil {
			return err
		}
		return g.writeJob(w, r, view)
	}
}

// describe returns the job's view, with its place in the queue and how long until it is likely to change.
func (g *Gateway) describe(ctx context.Context, j *job, withOutput bool) (*jobView, error) {
	view := j.view(withOutput)
	switch q := g.queues[j.Service]; {
	case q != nil && j.Stage == jobapi.Queued:
		running, queued, err := g.store.ahead(ctx, j)
		if err != nil {
			return nil, err
		}
		view.wait = q.wait(running + queued)
		view.Queue = &jobapi.Place{Position: queued + 1, EstimatedStartAt: time.Now().Add(view.wait).UTC().Truncate(time.Second)}
	case q != nil && j.Stage == jobapi.Running:
		view.wait = max(q.jobDuration()-time.Since(j.UpdatedAt), 0)
	}
	return view, nil
}

func (g *Gateway) writeJob(w http.ResponseWriter, r *http.Request, view *jobView) error {
	if len(view.Output) < view.outputSize || view.Output != nil && r.Method != http.MethodPost {
		return g.serveOutput(w, r, view)
	}
	body, err := json.Marshal(view.Job)
	if err != nil {
		return err
	}
	status := http.StatusOK
	if !view.Status.Final() { // [J8]
		status = http.StatusAccepted
		setRetryAfter(w, view.wait)
	}
	write(w, status, "application/json", body)
	return nil
}

// answerCreate is writeJob with the headers that only create-job sends.
func (g *Gateway) answerCreate(w http.ResponseWriter, r *http.Request, view *jobView) error {
	if !view.Status.Final() {
		w.Header().Set("Location", jobapi.StatusURL(g.Shop.Manifest.BaseURL, view.ID))
	}
	if receipt := view.Payment; receipt != nil { // [P10]
		header, err := x402.EncodeHeader(x402.SettleResponse{Success: true, Payer: receipt.Payer, Transaction: receipt.Transaction, Network: receipt.Network})
		if err != nil {
			return err
		}
		w.Header().Set(x402.HeaderPaymentResponse, header)
	}
	return g.writeJob(w, r, view)
}

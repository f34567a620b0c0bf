package conformance

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/gateway/jobclient"
	"github.com/souk402/souk/internal/platform/retry"
	"github.com/souk402/souk/internal/platform/schemacheck"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/landing"
)

const (
	// longestHold is the 30 s of [J9], and a little for the network.
	longestHold      = 32 * time.Second
	defaultRetention = 86400
	maxLinks         = 3
)

// A paidJob is the one job that is paid for.
type paidJob struct {
	buyer.Purchase
	service *jobapi.Service
	ticket  jobapi.Ticket
	create  buyer.Request
}

func (r *run) checkPaidCall(ctx context.Context) error {
	if !r.Pay {
		return nil
	}
	s, input := r.chooseService(ctx)
	if input == nil {
		return fmt.Errorf("%s has no example, so there is no input to pay for", s.Name)
	}
	paid := &paidJob{service: s, ticket: jobapi.NewTicket()}
	paid.create = jobclient.CreateJob(r.manifest.CreateURL(s), paid.ticket, input)
	r.check = Challenge
	challenge, agrees := r.challenge(ctx, s, paid.ticket, input)
	r.check = PaidCall
	if !agrees || r.report.has(Challenge, Fail) {
		r.skip("J16", "nothing was paid, because the challenge check failed") // [P7]
		return nil
	}
	var err error
	if paid.Offer, err = r.Buyer.Choose(paid.create, challenge.Accepts); err != nil {
		return err
	}
	r.Progress(fmt.Sprintf("Paying %s for one job of %s, charged %s.", paid.Offer.Price, s.Name, s.ChargeMode())) // [S3]
	if paid.Payment, _, err = r.Buyer.Accept(ctx, paid.create, challenge); err != nil {
		return err
	}

	job := r.finishJob(ctx, paid)
	paid.Outcome, err = jobclient.Confirm(ctx, r.Buyer, paid.Payment, job, r.Timeout)
	if r.report.Payment = paid.Summary(); err != nil {
		return fmt.Errorf("the chain cannot be read (%w); %s", err, paid.Summary())
	}
	if job != nil && r.checkOutcome(ctx, paid, job) {
		r.check = Recovery
		r.checkRecovery(ctx, paid, job)
	}
	return nil
}

// finishJob pays and waits. It returns nil if the job does not finish.
func (r *run) finishJob(ctx context.Context, paid *paidJob) *jobapi.Job {
	a := r.ask(ctx, paid.create, paid.Payment)
	r.must("J9", a.took <= longestHold, "create-job was held open for %.0f s; the limit is 30", a.took.Seconds())
	statusURL := jobapi.StatusURL(r.manifest.BaseURL, paid.ticket.ID)
	if a.Status == http.StatusAccepted {
		r.must("J8", a.Header.Get("Location") == statusURL, "a 202's Location is %q, not %s", a.Header.Get("Location"), statusURL)
	} else if a.job != nil && a.job.Payment != nil {
		r.should("P10", a.Settlement().Success, "the paid response has no PAYMENT-RESPONSE header")
	}
	deadline := time.Now().Add(r.Timeout + time.Duration(min(paid.service.ExpectedDurationSeconds, 3600))*time.Second)
	for {
		if !r.must("J8", a.job != nil, "the paid job gets %s", a) {
			return nil
		}
		wait, hasRetryAfter := a.retryAfter()
		r.must("J4", a.job.ID == paid.ticket.ID && a.job.Service == paid.service.Name,
			"the job is %q of %q, not the Idempotency-Key and the service asked for", a.job.ID, a.job.Service)
		r.must("J3", !bytes.Contains(a.Body, []byte(paid.ticket.Token)), "the job shows the buyer's token, so the provider keeps or repeats it")
		r.must("J14", a.job.Status == jobapi.Succeeded || len(a.job.Output) == 0 || a.job.Output.Kind() == 'n', "a job that is %s shows output", a.job.Status)
		if a.job.Status.Final() {
			r.must("J8", a.Status == http.StatusOK, "a finished job comes with %d, not 200", a.Status)
			return a.job
		}
		r.must("J8", a.Status == http.StatusAccepted && hasRetryAfter, "an unfinished job comes with %d, not 202 with Retry-After", a.Status)
		r.should("Q6", wait >= time.Second && wait <= time.Minute, "a 202's Retry-After is %v, not 1 to 60 seconds", wait)
		if a.job.Status == jobapi.Queued {
			r.should("Q5", a.job.Queue != nil && a.job.Queue.Position >= 1, "a queued job does not show its place")
		}
		inTime := time.Now().Before(deadline) && retry.Sleep(ctx, min(max(wait, time.Second), time.Minute)) == nil
		if !r.must("J8", inTime, "job %s is still %s", paid.ticket.ID, a.job.Status) {
			return nil
		}
		a = r.ask(ctx, jobclient.GetResult(r.manifest.BaseURL, paid.ticket), nil)
	}
}

// checkOutcome reports whether the job succeeded and was paid for.
func (r *run) checkOutcome(ctx context.Context, paid *paidJob, job *jobapi.Job) bool {
	if !r.must("S1", job.Status == jobapi.Succeeded, "the service's own example failed (%v); %s", job.Error, paid.Summary()) {
		return false
	}
	err := r.Manifests.Schemas.Validate(ctx, r.Manifests.Lane, paid.service.OutputSchema, append([]byte{}, job.Output...))
	if errors.Is(err, schemacheck.ErrBusy) {
		r.skip("S1", "%v", err)
	} else {
		r.must("S1", err == nil, "the output does not fit outputSchema: %v", err)
	}
	r.checkLinks(ctx, job.Output)
	retention := time.Duration(min(cmp.Or(r.manifest.Jobs.RetentionSeconds, defaultRetention), 1<<31)) * time.Second
	r.must("J15", !job.ExpiresAt.Before(job.CreatedAt.Add(retention-time.Second)), "the job expires at %s, sooner than jobs.retentionSeconds", job.ExpiresAt)

	if !r.must("J16", paid.Paid(), "the job succeeded, but %s", paid.Summary()) ||
		!r.must("J16", job.Charged == true && job.Payment != nil, "the job was paid for, but has no receipt or is not marked charged") {
		return false
	}
	terms := paid.Offer.Requirements
	want := jobapi.Receipt{
		Network: terms.Network, Asset: terms.Asset, Amount: terms.Amount, PayTo: terms.PayTo,
		Payer: r.Buyer.Signer.Address(), Transaction: job.Payment.Transaction, SettledAt: job.Payment.SettledAt,
	}
	r.must("J16", *job.Payment == want, "the receipt's network, asset, amount, payTo or payer is not what was paid")
	r.must("J16", r.isHashOf(ctx, job.Payment.Transaction, paid.Outcome), "the receipt names transaction %q, but the payment is in %s", job.Payment.Transaction, paid.Outcome.Hash)
	return true
}

// checkLinks fetches the first URLs in an output. One that is already gone breaks [S8].
// There is no way to tell how long one that works now will last.
func (r *run) checkLinks(ctx context.Context, output []byte) {
	tokens := jsontext.NewDecoder(bytes.NewReader(output))
	for links := 0; links < maxLinks; {
		token, err := tokens.ReadToken()
		if err != nil {
			return
		}
		link, err := url.Parse(token.String())
		if err != nil || link.Host == "" || !r.Manifests.Secure(link) {
			continue
		}
		links++
		resp, err := r.get(ctx, link.String())
		if err != nil {
			r.skip("S8", "a URL in the output cannot be fetched: %.300v", err)
			continue
		}
		_ = resp.Body.Close()
		dead := resp.StatusCode == http.StatusNotFound || resp.StatusCode == http.StatusGone
		if dead || resp.StatusCode < 400 {
			r.must("S8", !dead, "%s, in the output, answers %d", link, resp.StatusCode)
		} else {
			r.skip("S8", "%.300s, in the output, answers %d", link, resp.StatusCode)
		}
	}
}

func (r *run) checkRecovery(ctx context.Context, paid *paidJob, job *jobapi.Job) {
	base := r.manifest.BaseURL
	same := func(a answer, withOutput bool) bool {
		return a.Status == http.StatusOK && a.job != nil && a.job.ID == job.ID && a.job.Status == job.Status &&
			a.job.Payment != nil && a.job.Payment.Transaction == job.Payment.Transaction && (!withOutput || sameJSON(a.job.Output, job.Output))
	}
	a := r.ask(ctx, jobclient.CheckStatus(base, paid.ticket), nil)
	r.must("J12", same(a, false), "check-status gets %s, not the finished job", a)
	a = r.ask(ctx, jobclient.GetResult(base, paid.ticket), nil)
	r.must("J12", same(a, true), "get-result gets %s, not the job with the same output", a)

	// Spaces must not change the binding hash.
	respaced := jobclient.CreateJob(paid.create.URL, paid.ticket, paid.create.Body)
	if len(paid.create.Body) < paid.service.InputLimit() {
		respaced.Body = append([]byte(" "), paid.create.Body...)
	}
	for _, payment := range []*buyer.Payment{nil, paid.Payment} {
		a = r.ask(ctx, respaced, payment)
		r.must("J5", same(a, true), "repeating create-job gets %s, not the same job", a)
	}

	stranger := jobapi.Ticket{ID: paid.ticket.ID, Token: jobapi.NewTicket().Token}
	r.expect(ctx, "J6", "the job id with another token", jobclient.CreateJob(paid.create.URL, stranger, paid.create.Body), 422, jobapi.CodeIdempotencyKeyReused)
	if other := []byte(`{"_":0}`); len(other) <= paid.service.InputLimit() && !sameJSON(other, paid.create.Body) {
		r.expect(ctx, "J6", "the job id with another input", jobclient.CreateJob(paid.create.URL, paid.ticket, other), 422, jobapi.CodeIdempotencyKeyReused)
	}
	for _, ticket := range []jobapi.Ticket{stranger, {ID: paid.ticket.ID}} {
		r.expect(ctx, "J10", "check-status without the job's token", jobclient.CheckStatus(base, ticket), 404, jobapi.CodeJobNotFound)
		r.expect(ctx, "J10", "get-result without the job's token", jobclient.GetResult(base, ticket), 404, jobapi.CodeJobNotFound)
	}

	a = r.ask(ctx, jobclient.CreateJob(paid.create.URL, jobapi.NewTicket(), paid.create.Body), paid.Payment)
	challenge, _ := a.Challenge()
	r.must("P9", a.Status == http.StatusPaymentRequired && challenge.Error == jobapi.CodePaymentAlreadyUsed,
		"the used payment with a new job id gets %s, not 402 %q", a, jobapi.CodePaymentAlreadyUsed)
}

func sameJSON(a, b jsontext.Value) bool {
	a, b = a.Clone(), b.Clone()
	return a.Canonicalize() == nil && b.Canonicalize() == nil && bytes.Equal(a, b)
}

// isHashOf reports whether a hash is the payment's: that of a fee bump, or of the transaction inside it.
func (r *run) isHashOf(ctx context.Context, hash string, outcome landing.Outcome) bool {
	if hash == outcome.Hash {
		return true
	}
	network, rpc, err := r.network()
	if err != nil {
		return false
	}
	tx, _, _ := landing.NewFinder(rpc, network).Lookup(ctx, outcome.Ledger, outcome.Hash)
	return tx != nil && tx.InnerHash == hash
}

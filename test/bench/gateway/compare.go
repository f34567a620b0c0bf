package main

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/gateway/jobclient"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

// A load is sent in this many parts, to each server in turn, after one more part that warms them up.
const turns = 4

// A load is many requests to create a job, each with an input of its own.
type load struct {
	name             string
	service          string // the gateway's; the middleware checks no input and has one route
	count, clients   int
	ticketed, paying bool
	target           string // the measure that should be at most half of the middleware's, if any
}

type result struct {
	cpu  time.Duration
	took harness.Times
}

func (s *shop) compare(peer *harness.Server) {
	var targets []func()
	harness.Table("Load", "Measure", "souk gateway", "@x402/express", "Ratio")
	for _, l := range []load{
		{name: "402", service: plain, count: *unpaid, clients: 16, target: "CPU"},
		{name: "402 with a job id", service: plain, count: *unpaid, clients: 16, ticketed: true},
		{name: "402 with $ref, pattern and uniqueItems", service: strict, count: *unpaid, clients: 16},
		{name: "Paid job, 16 at once", service: plain, count: *paid, clients: 16, paying: true, target: "median"},
		{name: "Paid job, one at a time", service: plain, count: *paid / 4, clients: 1, paying: true},
		{name: "Paid job with a job id, one at a time", service: plain, count: *paid / 4, clients: 1, ticketed: true, paying: true},
		{name: "Job paid upfront, one at a time", service: upfront, count: *paid / 4, clients: 1, paying: true},
	} {
		var ours, theirs result
		for turn := range 1 + turns {
			if turn == 1 {
				ours, theirs = result{}, result{}
			}
			s.apply(l, jobsURL(s.URL, l.service), s.cpu, &ours)
			s.apply(l, jobsURL(peer.URL, plain), func() time.Duration { return harness.UsageOf(peer.PID()).CPU() }, &theirs)
		}
		row := func(measure string, ours, theirs time.Duration) {
			ratio := harness.Ratio(ours, theirs)
			if harness.Row(l.name, measure, ours, theirs, ratio); measure == l.target {
				targets = append(targets, func() { harness.AtMost(l.name+", "+measure+", against @x402/express", ratio, 0.5) })
			}
		}
		each := time.Duration(len(ours.took))
		row("CPU", ours.cpu/each, theirs.cpu/each)
		if l.paying {
			row("median", ours.took.Median(), theirs.took.Median())
			row("99th percentile", ours.took.Percentile(99), theirs.took.Percentile(99))
		}
	}
	for _, report := range targets {
		report()
	}
	fmt.Printf("\nThe gateway's CPU includes its Postgres. Memory afterwards: %d MB and %d MB of Postgres, beside %d MB.\n",
		harness.UsageOf(s.PID()).Own.Memory>>20, harness.UsageOf(os.Getpid()).Postgres.Memory>>20, harness.UsageOf(peer.PID()).Own.Memory>>20)
}

func (s *shop) cpu() time.Duration {
	return harness.UsageOf(s.PID()).CPU() + harness.UsageOf(os.Getpid()).Postgres.CPU
}

func jobsURL(origin, service string) string { return origin + "/services/" + service + "/jobs" }

// apply sends one turn of a load, and adds what it took to the result.
func (s *shop) apply(l load, url string, cpu func() time.Duration, r *result) {
	challenge := challengeAt(url)
	requests := make(chan buyer.Request, l.count/turns)
	for range cap(requests) {
		var ticket jobapi.Ticket
		if l.ticketed {
			ticket = jobapi.NewTicket()
		}
		request := newJob(url, ticket)
		if l.paying {
			s.pay(request, challenge)
		}
		requests <- request
	}
	close(requests)
	var clients sync.WaitGroup
	took, before := make([]harness.Times, l.clients), cpu()
	for i := range took {
		clients.Go(func() {
			for request := range requests {
				took[i].Time(func() { send(request, map[bool]string{true: succeeded, false: ""}[l.paying]) })
			}
		})
	}
	clients.Wait()
	r.cpu += cpu() - before
	for _, times := range took {
		r.took = append(r.took, times...)
	}
}

func newJob(url string, ticket jobapi.Ticket) buyer.Request {
	return jobclient.CreateJob(url, ticket, fmt.Appendf(nil, `{"text":"Hello, %d."}`, rand.Int()))
}

func challengeAt(url string) x402.PaymentRequired {
	return harness.Must(send(newJob(url, jobapi.Ticket{}), "").Challenge())
}

// pay adds a payment with no signature, which the stub facilitator does not check.
func (s *shop) pay(request buyer.Request, challenge x402.PaymentRequired) {
	terms := challenge.Accepts[0]
	transfer := stellar.Transfer{Asset: stellar.MustAddress(terms.Asset), From: payer, To: payee, Amount: harness.Must(stellar.ParseAmount(terms.Amount))}
	entry := transfer.Authorization(stellar.CredentialsV1, rand.Int64(), s.network.Latest().Sequence+12)
	envelope := harness.Must(xdr.MarshalBase64(stellar.CallEnvelope(transfer.Call(), entry)))
	request.Header.Set(x402.HeaderPaymentSignature, harness.Must(x402.EncodeHeader(x402.Payload{
		Version: x402.Version, Accepted: terms, Payload: x402.TransactionPayload(envelope), Extensions: challenge.Extensions,
	})))
}

// succeeded is in the answer to a paid job.
const succeeded = `{"words":2}`

// send panics unless the answer is a 200 that holds the text or, with no text, a 402.
func send(request buyer.Request, text string) *buyer.Response {
	response := harness.Must((&buyer.Buyer{HTTP: harness.Client}).Send(context.Background(), request, nil))
	want := http.StatusOK
	if text == "" {
		want = http.StatusPaymentRequired
	}
	if response.Status != want || !bytes.Contains(response.Body, []byte(text)) {
		panic(fmt.Sprintf("%s %s: got %d %.300s", request.Method, request.URL, response.Status, response.Body))
	}
	return response
}

// Package express measures a server beside @x402/express in front of the same API. The facilitator
// says yes at once and the API does no work, so that the ledger's wait does not hide the difference.
package express

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

const (
	// Path is the one route that the middleware sells.
	Path = "/services/word-count/jobs"
	// Answer is what the API gives.
	Answer = `{"words":2}`
)

// The accounts of every payment.
var (
	Payer = stellar.AccountAddress([32]byte{1})
	Payee = stellar.AccountAddress([32]byte{2})
)

var answers = map[string]string{
	"/count":     Answer,
	Path:         Answer,
	"/supported": `{"kinds":[{"x402Version":2,"scheme":"exact","network":"stellar:testnet","extra":{"areFeesSponsored":true}}]}`,
	"/verify":    `{"isValid":true,"payer":"` + Payer.String() + `"}`,
	"/settle":    `{"success":true,"network":"stellar:testnet","transaction":"` + strings.Repeat("a", 64) + `"}`,
}

// Backend is both the API and the facilitator.
func Backend(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	w.Header().Set("Content-Type", "application/json")
	_, _ = io.WriteString(w, answers[r.URL.Path])
}

// Start runs the middleware in front of a Backend.
func Start(backendURL string) *harness.Server {
	env := harness.Env{"PORT": harness.FreePort(), "FACILITATOR_URL": backendURL, "PAY_TO": Payee.String(), "UPSTREAM_URL": backendURL + "/count"}
	return harness.Must(harness.StartServer(harness.Node(env, "js/gateway-peer.mjs"), env["PORT"], "/health"))
}

// Pay adds a payment whose signature has the size of a real one. The Backend does not check it.
func Pay(request buyer.Request, challenge x402.PaymentRequired, expiry uint32) {
	terms := challenge.Accepts[0]
	transfer := stellar.Transfer{Asset: stellar.MustAddress(terms.Asset), From: Payer, To: Payee, Amount: harness.Must(stellar.ParseAmount(terms.Amount))}
	entry := transfer.Authorization(stellar.CredentialsV1, rand.Int64(), expiry)
	entry.Credentials.Address.Signature = xdr.ScVal{Type: xdr.ScValTypeScvBytes, Bytes: new(make(xdr.ScBytes, 168))}
	envelope := harness.Must(xdr.MarshalBase64(stellar.CallEnvelope(transfer.Call(), entry)))
	request.Header.Set(x402.HeaderPaymentSignature, harness.Must(x402.EncodeHeader(x402.Payload{
		Version: x402.Version, Accepted: terms, Payload: x402.TransactionPayload(envelope), Extensions: challenge.Extensions,
	})))
}

// Send panics unless the answer is a 200 that holds the text or, with no text, a 402.
func Send(request buyer.Request, text string) *buyer.Response {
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

// A load is sent in this many parts, to each server in turn, after one more part that warms them up.
const turns = 4

// A Load is many requests, each with an input of its own.
type Load struct {
	Name           string
	Count, Clients int
	Request        func(url string) buyer.Request
	// Expiry gives the last ledger of a payment. If it is nil, the requests are unpaid.
	Expiry func() uint32
}

// A Route is where a load goes.
type Route struct {
	URL string
	CPU func() time.Duration // that its server has used so far
}

// RouteOf is a path of a server that has no database.
func RouteOf(server *harness.Server, path string) Route {
	return Route{server.URL + path, func() time.Duration { return harness.UsageOf(server.PID()).CPU() }}
}

type result struct {
	cpu  time.Duration
	took harness.Times
}

// Compare prints a row for each measure of the load, and returns the ratio of ours to the middleware's by measure.
func (l Load) Compare(route Route, middleware *harness.Server) map[string]float64 {
	var ours, theirs result
	for turn := range 1 + turns {
		if turn == 1 {
			ours, theirs = result{}, result{}
		}
		l.apply(route, &ours)
		l.apply(RouteOf(middleware, Path), &theirs)
	}
	ratios := map[string]float64{}
	row := func(measure string, ours, theirs time.Duration) {
		ratios[measure] = harness.Ratio(ours, theirs)
		harness.Row(l.Name, measure, ours, theirs, ratios[measure])
	}
	each := time.Duration(len(ours.took))
	row("CPU", ours.cpu/each, theirs.cpu/each)
	if l.Expiry != nil {
		row("median", ours.took.Median(), theirs.took.Median())
		row("99th percentile", ours.took.Percentile(99), theirs.took.Percentile(99))
	}
	return ratios
}

// apply sends one turn of the load, and adds what it took to the result.
func (l Load) apply(route Route, r *result) {
	challenge := harness.Must(Send(l.Request(route.URL), "").Challenge())
	requests, want := make(chan buyer.Request, l.Count/turns), ""
	for range cap(requests) {
		request := l.Request(route.URL)
		if l.Expiry != nil {
			Pay(request, challenge, l.Expiry())
			want = Answer
		}
		requests <- request
	}
	close(requests)
	var clients sync.WaitGroup
	took, before := make([]harness.Times, l.Clients), route.CPU()
	for i := range took {
		clients.Go(func() {
			for request := range requests {
				took[i].Time(func() { Send(request, want) })
			}
		})
	}
	clients.Wait()
	r.cpu += route.CPU() - before
	for _, times := range took {
		r.took = append(r.took, times...)
	}
}

package gateway_test

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk402/souk/internal/gateway"
	"github.com/souk402/souk/internal/gateway/gatewaytest"
	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/gateway/jobclient"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/x402"
)

func TestBeforePayment(t *testing.T) {
	c := newParallelFixture(t, options{})
	c.run("M1 M4 M9 P3 P4 P5 P6 the manifest and the challenge agree", func(c fixture) {
		manifest, header, err := jobapi.Reader{Schemas: gatewaytest.Schemas, Development: true}.Fetch(t.Context(), http.DefaultClient, c.ManifestURL)
		c.check(err)
		challenge, err := c.send(c.create(jobapi.NewTicket()), nil).Challenge()
		c.check(err)
		c.check(manifest.CompareOptions(&manifest.Services[0], challenge.Accepts))
		if challenge.Resource.URL != c.CreateURL || !bytes.Contains(challenge.Extensions, []byte(`"maxLength":20000`)) || header.Get("Cache-Control") != "max-age=60" {
			c.t.Errorf("got %+v with %v", challenge, header)
		}
	})
	c.run("P8 J1 E2 what is wrong is refused before payment", func(c fixture) {
		ticket, valid := jobapi.NewTicket(), gatewaytest.Input
		payment := c.sign()
		for _, tt := range []struct {
			name, url string
			ticket    jobapi.Ticket
			body      string
			status    int
			code      string
		}{
			{"invalid input", c.CreateURL, ticket, `{"text":1}`, 400, jobapi.CodeInvalidInput},
			{"not an object", c.CreateURL, ticket, `[]`, 400, jobapi.CodeInvalidInput},
			{"no body", c.CreateURL, ticket, ``, 400, jobapi.CodeInvalidRequest},
			{"malformed", c.CreateURL, ticket, `{"text"`, 400, jobapi.CodeInvalidRequest},
			{"duplicate key", c.CreateURL, ticket, `{"text":"a","text":"b"}`, 400, jobapi.CodeInvalidRequest},
			{"id alone", c.CreateURL, jobapi.Ticket{ID: ticket.ID}, valid, 400, jobapi.CodeInvalidRequest},
			{"token alone", c.CreateURL, jobapi.Ticket{Token: ticket.Token}, valid, 400, jobapi.CodeInvalidRequest},
			{"upper-case id", c.CreateURL, jobapi.Ticket{ID: "A" + ticket.ID[1:], Token: ticket.Token}, valid, 400, jobapi.CodeInvalidRequest},
			{"too large", c.CreateURL, ticket, strings.Repeat(" ", 1<<20) + valid, 413, jobapi.CodePayloadTooLarge},
			{"unknown service", c.Front.URL + "/services/other/jobs", ticket, valid, 404, jobapi.CodeServiceNotFound},
		} {
			c.t.Log(tt.name)
			response := c.send(jobclient.CreateJob(tt.url, tt.ticket, []byte(tt.body)), payment)
			c.wantProblem(response, tt.status, tt.code)
			if bytes.Contains(response.Body, []byte(ticket.Token)) || tt.name == "invalid input" && !bytes.Contains(response.Body, []byte(`"pointer":"/text"`)) {
				c.t.Errorf("got %s", response.Body)
			}
		}
		form := c.create(ticket)
		form.Header.Set("Content-Type", "text/plain")
		c.wantProblem(c.send(form, payment), 400, jobapi.CodeInvalidRequest)
		garbled := c.create(ticket)
		garbled.Header.Set(x402.HeaderPaymentSignature, "not base64")
		c.wantProblem(c.send(garbled, nil), 400, jobapi.CodeInvalidRequest)
		if calls := c.Facilitator.Calls("/verify"); calls > 0 {
			c.t.Errorf("the facilitator was asked %d times", calls)
		}
	})
	c.run("a bad payment gets a 402 with its reason", func(c fixture) {
		for reason, payment := range map[string]*buyer.Payment{
			x402.CodeInvalidPayload:     {Payload: x402.Payload{Version: x402.Version}},
			gateway.CodePaymentMismatch: c.signFor(c.Payer, gatewaytest.Price-1, 2000),
			"insufficient_funds":        c.signFor(c.NewAccount(0), gatewaytest.Price, 2000),
		} {
			c.wantRefusal(c.send(c.create(jobapi.NewTicket()), payment), reason)
		}
	})
	c.run("so does one that a facilitator refuses with an HTTP error", func(c fixture) {
		for _, status := range []int{400, 402, 412} {
			c.Facilitator.Intercept(gatewaytest.Answer(status, `{"isValid":false,"invalidReason":"insufficient_funds"}`))
			c.wantRefusal(c.send(c.create(jobapi.NewTicket()), c.sign()), "insufficient_funds")
		}
	})
	c.run("Q1 a facilitator that is down is a 503", func(c fixture) {
		for _, fault := range []gatewaytest.Interceptor{
			gatewaytest.LoseAnswer, gatewaytest.Answer(500, ``), gatewaytest.Answer(401, `{"error":"no key"}`),
			gatewaytest.Answer(200, `{"isValid":false,"invalidReason":"unexpected_verify_error"}`),
		} {
			c.Facilitator.Intercept(fault)
			c.wantProblem(c.send(c.create(jobapi.NewTicket()), c.sign()), 503, jobapi.CodeUnavailable)
		}
	})
	c.run("J17 browsers are allowed", func(c fixture) {
		preflight := c.send(buyer.Request{Method: http.MethodOptions, URL: c.CreateURL}, nil)
		exposed := c.send(c.create(jobapi.Ticket{}), nil).Header
		if !strings.Contains(preflight.Header.Get("Access-Control-Allow-Headers"), "Job-Token") ||
			exposed.Get("Access-Control-Allow-Origin") != "*" || !strings.Contains(exposed.Get("Access-Control-Expose-Headers"), "PAYMENT-REQUIRED") {
			c.t.Errorf("got %v and %v", preflight.Header, exposed)
		}
	})
	if c.count("gateway_jobs") > 0 || c.Upstream.Calls("/count") > 0 {
		t.Error("a refused request became a job")
	}
}

func TestALargeInputIsNotHeldToTheServersDeadlines(t *testing.T) {
	c := newParallelFixture(t, options{})
	c.sign() // the gateway is serving once it has asked for a payment
	server := httptest.NewUnstartedServer(c.Gateway)
	server.Config.ReadHeaderTimeout, server.Config.ReadTimeout, server.Config.WriteTimeout = time.Minute, time.Nanosecond, time.Nanosecond
	server.Start()
	defer server.Close()
	input := []byte(strings.Repeat(" ", 1<<20-len(gatewaytest.Input)) + gatewaytest.Input)
	if job := c.job(c.send(jobclient.CreateJob(server.URL+"/services/word-count/jobs", jobapi.NewTicket(), input), c.sign())); job.Status == jobapi.Failed {
		t.Errorf("got %v", job.Error)
	}
}

func TestAGatewayFollowsEveryLedgerOnlyWhileItHasBuyers(t *testing.T) {
	c := newParallelFixture(t, options{})
	waitfor.True(t, "the gateway to be idle", c.Gateway.IsIdle)
	if job := c.buy(); job.Status != jobapi.Succeeded || c.Facilitator.Calls("/settle") == 0 {
		t.Fatalf("got %v", job.Error)
	}
	if c.sign(); c.Gateway.IsIdle() {
		t.Error("a buyer did not wake the gateway")
	}
}

func TestAPaidJob(t *testing.T) {
	t.Parallel()
	for _, charge := range charges {
		t.Run(string(charge), func(t *testing.T) { testAPaidJob(newParallelFixture(t, options{Charge: charge}), charge) })
	}
}

func testAPaidJob(c fixture, charge jobapi.Charge) {
	ticket, payment := jobapi.NewTicket(), c.sign()
	c.run("P10 J16 it is settled in the order of its charge, with our own key", func(c fixture) {
		var key atomic.Value
		c.Facilitator.Once("/settle", func(w http.ResponseWriter, r *http.Request, server http.Handler) {
			key.Store(r.Header.Get("Idempotency-Key"))
			if worked := c.Upstream.Calls("/count") > 0; worked != (charge == jobapi.OnSuccess) {
				c.t.Errorf("at settlement, worked is %v", worked)
			}
			server.ServeHTTP(w, r)
		})
		response := c.send(c.create(ticket), payment)
		job := c.job(response)
		if string(job.Output) != gatewaytest.Output || job.ID != ticket.ID || job.Token != "" || job.Charge != charge || c.Payments() != 1 {
			c.t.Fatalf("got %s", response.Body)
		}
		tx, _ := c.Transaction(job.Payment.Transaction)
		if !tx.Successful || job.Payment.Payer != c.Buyer.Signer.Address() || response.Settlement().Transaction != tx.Hash {
			c.t.Errorf("the receipt is %+v, and the header %+v", job.Payment, response.Settlement())
		}
		if sent := key.Load().(string); len(sent) < 26 || sent == ticket.ID || c.count("gateway_jobs WHERE settle_key = $1", sent) != 1 {
			c.t.Errorf("the facilitator's Idempotency-Key was %q", sent)
		}
	})
	c.run("J3 only the token's hash is stored, and the input is dropped", func(c fixture) {
		if c.count("gateway_jobs j WHERE token_hash = sha256($1) AND input IS NULL AND strpos(j::text, $2) = 0", []byte(ticket.Token), ticket.Token) != 1 {
			c.t.Error("the row is not as it should be")
		}
	})
	c.run("J5 J11 J12 asking again returns the job and settles nothing", func(c fixture) {
		respaced := jobclient.CreateJob(c.CreateURL, ticket, []byte("{ \"text\" : \"\\u006fne two three\" }"))
		for _, request := range []buyer.Request{respaced, jobclient.GetResult(c.Front.URL, ticket), jobclient.CheckStatus(c.Front.URL, ticket)} {
			for _, offered := range []*buyer.Payment{nil, payment, c.sign()} {
				job := c.job(c.send(request, offered))
				if job.Status != jobapi.Succeeded || (job.Output == nil) != strings.HasSuffix(request.URL, ticket.ID) {
					c.t.Errorf("%s: got %+v", request.URL, job)
				}
			}
		}
		if c.Facilitator.Calls("/verify") != 1 || c.Facilitator.Calls("/settle") != 1 || c.Upstream.Calls("/count") != 1 {
			c.t.Error("the facilitator or the API was called again")
		}
	})
	stranger := jobapi.Ticket{ID: ticket.ID, Token: jobapi.NewTicket().Token}
	bound := func(c fixture) {
		c.wantProblem(c.send(c.create(stranger), c.sign()), 422, jobapi.CodeIdempotencyKeyReused)
		c.wantProblem(c.send(jobclient.CreateJob(c.CreateURL, ticket, []byte(`{"text":"other"}`)), nil), 422, jobapi.CodeIdempotencyKeyReused)
		c.wantRefusal(c.send(c.create(jobapi.NewTicket()), payment), jobapi.CodePaymentAlreadyUsed)
		c.wantRefusal(c.send(c.create(jobapi.Ticket{}), payment), jobapi.CodePaymentAlreadyUsed)
	}
	c.run("J4 J6 P9 its id and its payment buy nothing else", bound)
	unknown := c.send(jobclient.GetResult(c.Front.URL, jobapi.NewTicket()), nil)
	hidden := func(c fixture, ticket jobapi.Ticket) {
		for _, request := range []buyer.Request{jobclient.CheckStatus(c.Front.URL, ticket), jobclient.GetResult(c.Front.URL, ticket)} {
			response := c.send(request, nil)
			if c.wantProblem(response, 404, jobapi.CodeJobNotFound); !bytes.Equal(response.Body, unknown.Body) {
				c.t.Errorf("%s differs from %s", response.Body, unknown.Body)
			}
		}
	}
	c.run("J10 without its token it looks like no job", func(c fixture) {
		for _, ticket := range []jobapi.Ticket{stranger, {ID: ticket.ID}, {ID: "x", Token: ticket.Token}} {
			hidden(c, ticket)
		}
	})
	c.run("J15 J10 J4 P9 retention drops the result and nothing that binds", func(c fixture) {
		c.check(gateway.DropExpired(c.t.Context(), c.DB, time.Now().Add(23*time.Hour)))
		c.await(ticket, jobapi.Succeeded)
		c.check(gateway.DropExpired(c.t.Context(), c.DB, time.Now().Add(25*time.Hour)))
		hidden(c, ticket)
		c.wantProblem(c.send(c.create(ticket), nil), 404, jobapi.CodeJobNotFound)
		bound(c)
		if c.count("gateway_jobs WHERE output IS NOT NULL OR payment IS NOT NULL") > 0 {
			c.t.Error("the result is still stored")
		}
	})
	c.run("J2 a buyer without job headers is given them once", func(c fixture) {
		purchase, err := c.Buyer.Pay(c.t.Context(), c.create(jobapi.Ticket{}))
		c.check(err)
		job := c.job(purchase.Response)
		if again := c.await(jobapi.Ticket{ID: job.ID, Token: job.Token}, jobapi.Succeeded); again.Token != "" || !purchase.Paid() {
			c.t.Errorf("got %+v, paid %v", again, purchase.Paid())
		}
	})
	c.run("the facilitator sees our description, whatever the buyer echoes", func(c fixture) {
		c.Facilitator.Once("/settle", func(w http.ResponseWriter, r *http.Request, server http.Handler) {
			body, _ := io.ReadAll(r.Body)
			var request x402.Request
			if json.Unmarshal(body, &request) != nil || !bytes.Contains(request.Payload.Resource, []byte(c.CreateURL)) || !bytes.Contains(request.Payload.Extensions, []byte("bazaar")) {
				c.t.Errorf("got %s", body)
			}
			r.Body = io.NopCloser(bytes.NewReader(body))
			server.ServeHTTP(w, r)
		})
		forged := c.sign()
		forged.Payload.Resource, forged.Payload.Extensions = []byte(`{"url":"https://example.com/forged"}`), nil
		c.await(c.start(forged), jobapi.Succeeded)
	})
	for _, path := range []string{"/verify", "/settle"} {
		c.run("J7 a repeat during "+path+" is told to wait", func(c fixture) {
			calls, release := c.Facilitator.Calls(path), c.Facilitator.Block(c.t, path)
			ticket := c.start(c.sign())
			waitfor.True(c.t, path, func() bool { return c.Facilitator.Calls(path) > calls })
			c.wantProblem(c.send(c.create(ticket), nil), 409, jobapi.CodeRequestInProgress)
			release()
			c.await(ticket, jobapi.Succeeded)
		})
	}
	c.run("P9 copies of a payment sent at once buy one job", func(c fixture) {
		payment, worked := c.sign(), c.Upstream.Calls("/count")
		var jobs atomic.Int32
		c.wantPayments(1, func() {
			var copies sync.WaitGroup
			for range 12 {
				copies.Go(func() {
					if response, err := c.Buyer.Send(c.t.Context(), c.create(jobapi.NewTicket()), payment); err == nil && response.OK() {
						jobs.Add(1)
					}
				})
			}
			copies.Wait()
		})
		if jobs.Load() != 1 || c.Upstream.Calls("/count") != worked+1 {
			c.t.Errorf("got %d jobs and %d calls of the API", jobs.Load(), c.Upstream.Calls("/count")-worked)
		}
	})
	for name, tt := range map[string]struct {
		upstream gatewaytest.Interceptor
		code     string
	}{
		"output that misses its schema": {gatewaytest.Answer(200, `{"words":"secret"}`), jobapi.CodeOutputInvalid},
		"output that is not JSON":       {gatewaytest.Answer(200, `secret`), jobapi.CodeOutputInvalid},
		"no output":                     {gatewaytest.Answer(204, ``), jobapi.CodeOutputInvalid},
		"an error":                      {gatewaytest.Answer(500, `secret`), jobapi.CodeServiceFailed},
		"a dropped connection":          {gatewaytest.LoseRequest, jobapi.CodeServiceFailed},
	} {
		c.run("S1 "+name+" is charged only upfront", func(c fixture) {
			c.buy() // or a run of failures would stop sales
			c.interceptJobs(tt.upstream)
			c.wantPayments(map[jobapi.Charge]float64{jobapi.Upfront: 1}[charge], func() {
				job := c.buy()
				if c.wantFailure(job, tt.code, charge == jobapi.Upfront); strings.Contains(job.Error.Error(), "secret") {
					c.t.Errorf("the error quotes the output: %v", job.Error)
				}
			})
		})
	}
	c.run("Q4 a busy API is asked again", func(c fixture) {
		c.Upstream.Once("/count", gatewaytest.Answer(503, ``))
		if job := c.buy(); job.Status != jobapi.Succeeded {
			c.t.Errorf("got %v", job.Error)
		}
	})
}

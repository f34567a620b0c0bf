package gateway_test

import (
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/souk402/souk/internal/gateway/gatewaytest"
	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/sdk/buyer"
)

// interceptJobs has an interceptor answer the API's jobs, and not its health checks.
func (c fixture) interceptJobs(interceptor gatewaytest.Interceptor) {
	c.Upstream.Intercept(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Method == http.MethodPost {
			interceptor(w, r, server)
		} else {
			server.ServeHTTP(w, r)
		}
	})
}

func (c fixture) awaitStatus(status int) {
	c.t.Helper()
	waitfor.True(c.t, http.StatusText(status), func() bool { return c.send(c.create(jobapi.Ticket{}), nil).Status == status })
}

func (c fixture) signMany(n int) (payments []*buyer.Payment) {
	for range n {
		payments = append(payments, c.signFor(c.Payer, gatewaytest.Price, 2000))
	}
	return payments
}

func TestQ2NobodyPaysUpfrontWhileTheAPIIsDown(t *testing.T) {
	c := newParallelFixture(t, options{Charge: jobapi.Upfront})
	for name, outage := range map[string]gatewaytest.Interceptor{
		"502": gatewaytest.Answer(502, ``), "503": gatewaytest.Answer(503, ``), "no answer": gatewaytest.LoseRequest,
	} {
		c.run(name, func(c fixture) {
			c.awaitStatus(402)
			c.Upstream.Intercept(outage)
			if statuses := burst(c, c.signMany(10)); statuses[503] != 10 || c.Facilitator.Calls("/settle") > 0 {
				c.t.Errorf("got %v, and %d settlements", statuses, c.Facilitator.Calls("/settle"))
			}
		})
	}
	c.run("an API with no OPTIONS route is up", func(c fixture) {
		c.Upstream.Intercept(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
			if r.Method == http.MethodOptions {
				server = http.NotFoundHandler()
			}
			server.ServeHTTP(w, r)
		})
		c.awaitStatus(402)
		c.await(c.start(c.sign()), jobapi.Succeeded)
	})
}

func TestQ2AHealthURLDecidesInPlaceOfOptions(t *testing.T) {
	c := newParallelFixture(t, options{Charge: jobapi.Upfront, Edits: []string{"# health_url", "health_url"}})
	var health atomic.Int32
	c.Upstream.Intercept(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		switch r.Method + " " + r.URL.Path {
		case "GET /health":
			w.WriteHeader(int(health.Load()))
		case "POST /count":
			server.ServeHTTP(w, r)
		default:
			w.WriteHeader(http.StatusBadGateway)
		}
	})
	health.Store(500)
	c.wantProblem(c.send(c.create(jobapi.NewTicket()), c.sign()), 503, jobapi.CodeUnavailable)
	health.Store(200)
	c.awaitStatus(402)
	c.wantPayments(1, func() { c.await(c.start(c.sign()), jobapi.Succeeded) })
}

func TestQ4APaidJobWaitsAnOutageOutAndStopsSales(t *testing.T) {
	c := newParallelFixture(t, options{Charge: jobapi.Upfront})
	for _, status := range []int{502, 503} {
		c.run(http.StatusText(status), func(c fixture) {
			c.Facilitator.Once("/settle", func(w http.ResponseWriter, r *http.Request, server http.Handler) {
				c.Upstream.Intercept(gatewaytest.Answer(status, ``))
				server.ServeHTTP(w, r)
			})
			ticket := c.start(c.sign())
			c.awaitStatus(503)
			c.Upstream.Intercept(nil)
			c.await(ticket, jobapi.Succeeded)
		})
	}
}

func TestQ2OnlyPaidJobsThatTheAPIFailsStopSales(t *testing.T) {
	t.Parallel()
	env := gatewaytest.NewEnv(t)
	for _, tt := range []struct {
		charge       jobapi.Charge
		answer, want int
	}{{jobapi.Upfront, 500, 503}, {jobapi.Upfront, 401, 503}, {jobapi.Upfront, 404, 402}, {jobapi.OnSuccess, 502, 402}} {
		c := newFixture(t, env, options{Charge: tt.charge})
		c.interceptJobs(gatewaytest.Answer(tt.answer, ``))
		for range 3 {
			c.wantFailure(c.buy(), jobapi.CodeServiceFailed, tt.charge == jobapi.Upfront)
		}
		if got := c.send(c.create(jobapi.Ticket{}), nil).Status; got != tt.want {
			t.Errorf("%+v: got %d", tt, got)
		}
	}
}

func TestQ2ATrialThatIsNeverPaidForDoesNotKeepSalesStopped(t *testing.T) {
	c := newParallelFixture(t, options{Charge: jobapi.Upfront})
	c.interceptJobs(gatewaytest.Answer(500, ``))
	for range 3 {
		c.buy()
	}
	c.Upstream.Intercept(nil)
	c.awaitStatus(402)
	c.interceptSettle(invalid, forward)
	c.wantFailure(c.buy(), jobapi.CodePaymentFailed, false)
	if job := c.buy(); job.Status != jobapi.Succeeded {
		t.Errorf("got %v", job.Error)
	}
}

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

// working has a meddler answer the API's jobs, and not its health checks.
func (c customer) working(meddler gatewaytest.Meddler) {
	c.Upstream.Meddle(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Method == http.MethodPost {
			meddler(w, r, server)
		} else {
			server.ServeHTTP(w, r)
		}
	})
}

func (c customer) awaitStatus(status int) {
	c.t.Helper()
	waitfor.True(c.t, http.StatusText(status), func() bool { return c.send(c.create(jobapi.Ticket{}), nil).Status == status })
}

func (c customer) signMany(n int) (payments []*buyer.Payment) {
	for range n {
		payments = append(payments, c.signFor(c.Buyer.Key, gatewaytest.Price, 2000))
	}
	return payments
}

func TestQ2NobodyPaysUpfrontWhileTheAPIIsDown(t *testing.T) {
	c := alone(t, options{Charge: jobapi.Upfront})
	for name, outage := range map[string]gatewaytest.Meddler{
		"502": gatewaytest.Answer(502, ``), "503": gatewaytest.Answer(503, ``), "no answer": gatewaytest.LoseRequest,
	} {
		c.run(name, func(c customer) {
			c.awaitStatus(402)
			c.Upstream.Meddle(outage)
			if statuses := burst(c, c.signMany(10)); statuses[503] != 10 || c.Facilitator.Calls("/settle") > 0 {
				c.t.Errorf("got %v, and %d settlements", statuses, c.Facilitator.Calls("/settle"))
			}
		})
	}
	c.run("an API with no OPTIONS route is up", func(c customer) {
		c.Upstream.Meddle(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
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
	c := alone(t, options{Charge: jobapi.Upfront, Edits: []string{"# health_url", "health_url"}})
	var health atomic.Int32
	c.Upstream.Meddle(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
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
	c.earns(1, func() { c.await(c.start(c.sign()), jobapi.Succeeded) })
}

func TestQ4APaidJobWaitsAnOutageOutAndStopsSales(t *testing.T) {
	c := alone(t, options{Charge: jobapi.Upfront})
	for _, status := range []int{502, 503} {
		c.run(http.StatusText(status), func(c customer) {
			c.Facilitator.Once("/settle", func(w http.ResponseWriter, r *http.Request, server http.Handler) {
				c.Upstream.Meddle(gatewaytest.Answer(status, ``))
				server.ServeHTTP(w, r)
			})
			ticket := c.start(c.sign())
			c.awaitStatus(503)
			c.Upstream.Meddle(nil)
			c.await(ticket, jobapi.Succeeded)
		})
	}
}

func TestQ2OnlyPaidJobsThatTheAPIFailsStopSales(t *testing.T) {
	t.Parallel()
	market := gatewaytest.NewMarket(t)
	for _, tt := range []struct {
		charge       jobapi.Charge
		answer, want int
	}{{jobapi.Upfront, 500, 503}, {jobapi.Upfront, 401, 503}, {jobapi.Upfront, 404, 402}, {jobapi.OnSuccess, 502, 402}} {
		c := visit(t, market, options{Charge: tt.charge})
		c.working(gatewaytest.Answer(tt.answer, ``))
		for range 3 {
			c.wantFailure(c.buy(), jobapi.CodeServiceFailed, tt.charge == jobapi.Upfront)
		}
		if got := c.send(c.create(jobapi.Ticket{}), nil).Status; got != tt.want {
			t.Errorf("%+v: got %d", tt, got)
		}
	}
}

func TestQ2ATrialThatIsNeverPaidForDoesNotKeepSalesStopped(t *testing.T) {
	c := alone(t, options{Charge: jobapi.Upfront})
	c.working(gatewaytest.Answer(500, ``))
	for range 3 {
		c.buy()
	}
	c.Upstream.Meddle(nil)
	c.awaitStatus(402)
	c.settling(invalid, passOn)
	c.wantFailure(c.buy(), jobapi.CodePaymentFailed, false)
	if job := c.buy(); job.Status != jobapi.Succeeded {
		t.Errorf("got %v", job.Error)
	}
}

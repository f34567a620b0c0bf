package gateway_test

import (
	"context"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/souk402/souk/internal/gateway/gatewaytest"
	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/sdk/buyer"
)

func TestS2WorkThatOutlastsItsPaymentIsNotCharged(t *testing.T) {
	c := newParallelFixture(t, options{})
	c.Upstream.Block(t, "/count")
	// The facilitator would take this for expired on a slow machine.
	c.Facilitator.Once("/verify", gatewaytest.Answer(200, `{"isValid":true}`))
	payment := c.signFor(c.Payer, gatewaytest.Price, 5)
	c.wantFailure(c.await(c.start(payment), jobapi.Failed), jobapi.CodeTimeout, false)
	if c.Facilitator.Calls("/settle") > 0 {
		t.Error("it was settled")
	}
}

func TestQ4AJobThatCannotStartInTimeFailsWhileItWaits(t *testing.T) {
	c := newParallelFixture(t, options{Edits: []string{"# concurrency = 8", "concurrency = 1"}})
	c.Upstream.Block(t, "/count")
	first := c.start(c.sign())
	c.await(first, jobapi.Running)
	c.Facilitator.Once("/verify", gatewaytest.Answer(200, `{"isValid":true}`))
	c.wantFailure(c.await(c.start(c.signFor(c.Payer, gatewaytest.Price, 5)), jobapi.Failed), jobapi.CodeTimeout, false)
	c.await(first, jobapi.Running)
}

func TestJ9AJobThatOverrunsIsNotHeldBeyondTheHold(t *testing.T) {
	c := newParallelFixture(t, options{Hold: 2 * time.Second})
	c.Upstream.Block(t, "/count")
	payment := c.sign()
	ctx, cancel := context.WithTimeout(t.Context(), 25*time.Second) // any request ends at 28 s
	defer cancel()
	if response, err := c.Buyer.Send(ctx, c.create(jobapi.NewTicket()), payment); err != nil || response.Status != http.StatusAccepted {
		t.Errorf("got %+v, %v", response, err)
	}
}

func TestQueue(t *testing.T) {
	// Room for one running job and two queued.
	c := newParallelFixture(t, options{Charge: jobapi.Upfront, Hold: time.Millisecond, Edits: []string{
		"# concurrency = 8", "concurrency = 1", "# max_queue_wait_seconds = 20", "max_queue_wait_seconds = 100",
		"# expected_duration_seconds = 1", "expected_duration_seconds = 50",
	}})
	release := c.Upstream.Block(t, "/count")
	const capacity = 3
	payments := make([]*buyer.Payment, 101*capacity)
	for i := range payments {
		payments[i] = c.signFor(c.Payer, gatewaytest.Price, 20_000)
	}
	var tickets []jobapi.Ticket
	c.run("J8 J9 Q5 Q6 a job that is not done gets a 202 and its place", func(c fixture) {
		for i := range capacity {
			ticket := jobapi.NewTicket()
			response := c.send(c.create(ticket), payments[i])
			if response.Status != 202 || response.Header.Get("Location") != c.Front.URL+"/jobs/"+ticket.ID || response.Header.Get("Retry-After") == "" {
				c.t.Fatalf("got %d %v", response.Status, response.Header)
			}
			if tickets = append(tickets, ticket); i == 0 {
				c.await(ticket, jobapi.Running)
				continue
			}
			job := c.await(ticket, jobapi.Queued)
			if wait := job.Queue.EstimatedStartAt.Sub(job.UpdatedAt); job.Queue.Position != i || wait < time.Duration(i)*49*time.Second || job.Charged != true {
				c.t.Errorf("job %d: got %+v, charged %v", i, job.Queue, job.Charged)
			}
		}
	})
	c.run("Q1 Q2 Q3 Q7 P8 at capacity nothing is asked for or charged", func(c fixture) {
		for _, payment := range []*buyer.Payment{nil, payments[capacity]} {
			c.wantProblem(c.send(c.create(jobapi.NewTicket()), payment), 503, jobapi.CodeUnavailable)
		}
		c.await(tickets[0], jobapi.Running)
		if c.Facilitator.Calls("/verify") != capacity {
			c.t.Error("a payment was verified")
		}
	})
	c.run("Q4 the queue drains in order", func(c fixture) {
		release()
		var previous time.Time
		for _, ticket := range tickets {
			job := c.await(ticket, jobapi.Succeeded)
			if job.UpdatedAt.Before(previous) {
				c.t.Error("a job overtook another")
			}
			previous = job.UpdatedAt
		}
	})
	c.run("Q3 a burst of payments takes no more places than there are", func(c fixture) {
		release := c.Upstream.Block(c.t, "/count")
		// The facilitator's pace would decide how many verifications time out.
		c.Facilitator.Intercept(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
			if r.URL.Path == "/verify" {
				gatewaytest.Answer(200, `{"isValid":true}`)(w, r, server)
			} else {
				server.ServeHTTP(w, r)
			}
		})
		statuses := burst(c, payments[capacity:])
		if statuses[202] != capacity || statuses[503] != len(payments)-2*capacity || c.count("gateway_jobs") != 2*capacity {
			c.t.Errorf("got %v, and %d jobs", statuses, c.count("gateway_jobs"))
		}
		if verified := c.Facilitator.Calls("/verify") - capacity; verified > len(payments)/2 {
			c.t.Errorf("%d payments were verified for %d places", verified, capacity)
		}
		release()
		waitfor.True(c.t, "the jobs", func() bool { return c.count("gateway_jobs WHERE stage <> 'succeeded'") == 0 })
	})
}

func TestQ1ABurstOfAHundredTimesCapacityIsOnlyAskedToPayOrWait(t *testing.T) {
	c := newParallelFixture(t, options{Hold: time.Millisecond, Edits: []string{
		"# concurrency = 8", "concurrency = 2", "# max_queue_wait_seconds = 20", "max_queue_wait_seconds = 0",
		"# rate_limit_per_minute = 6000", "rate_limit_per_minute = 220",
	}})
	if statuses := burst(c, make([]*buyer.Payment, 200)); statuses[402] != 200 {
		t.Errorf("idle: got %v", statuses)
	}
	c.Upstream.Block(t, "/count")
	for range 2 {
		c.await(c.start(c.sign()), jobapi.Running)
	}
	if statuses := burst(c, make([]*buyer.Payment, 200)); statuses[429] == 0 || statuses[503] == 0 || statuses[429]+statuses[503] != 200 {
		t.Errorf("full: got %v", statuses)
	}
}

// burst sends a request for each payment at once, and counts the statuses. 0 is no answer.
func burst(c fixture, payments []*buyer.Payment) map[int]int {
	var mu sync.Mutex
	var all sync.WaitGroup
	statuses := map[int]int{}
	for _, payment := range payments {
		all.Go(func() {
			response, err := c.Buyer.Send(c.t.Context(), c.create(jobapi.NewTicket()), payment)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				response = &buyer.Response{}
			}
			statuses[response.Status]++
		})
	}
	all.Wait()
	return statuses
}

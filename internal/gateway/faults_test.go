package gateway_test

import (
	"cmp"
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/souk402/souk/internal/gateway"
	"github.com/souk402/souk/internal/gateway/gatewaytest"
	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/x402"
)

// retryUntilFinished sends the same paid request until it is answered with a finished job.
func (c fixture) retryUntilFinished(payment *buyer.Payment) (job *jobapi.Job) {
	c.t.Helper()
	ticket := jobapi.NewTicket()
	waitfor.True(c.t, "a finished job", func() bool {
		response, err := c.Buyer.Send(c.t.Context(), c.create(ticket), payment)
		if err != nil || response.Status >= 500 || response.Status == http.StatusConflict {
			return false
		}
		job = c.job(response)
		return job.Status.Final()
	})
	return job
}

// At each call into or out of the gateway, before and after it takes effect,
// the connection is dropped, with and without a SIGKILL of the gateway.
func TestAFaultAtAnyStepChargesOnceAndLosesNothing(t *testing.T) {
	t.Parallel()
	for _, charge := range charges {
		t.Run(string(charge), func(t *testing.T) {
			c := newParallelFixture(t, options{Charge: charge, Killable: true})
			for _, step := range []struct {
				spy  *gatewaytest.Spy
				path string
			}{{c.Front, "/jobs"}, {c.Facilitator, "/verify"}, {c.Facilitator, "/settle"}, {c.Upstream, "/count"}} {
				for _, when := range []string{"before", "after"} {
					for _, fault := range []string{"dropped", "killed"} {
						if step.spy == c.Upstream && fault == "dropped" {
							continue // that is the work failing
						}
						c.run("J5 J13 J14 Q4 "+fault+" "+when+" "+step.path[1:], func(c fixture) {
							payment := c.sign()
							var injected atomic.Bool
							step.spy.Once(step.path, func(_ http.ResponseWriter, r *http.Request, server http.Handler) {
								if when == "after" {
									gatewaytest.Record(r, server)
								}
								if injected.Store(true); fault == "killed" {
									c.Crash()
								}
								panic(http.ErrAbortHandler)
							})
							c.wantPayments(1, func() {
								if job := c.retryUntilFinished(payment); string(job.Output) != gatewaytest.Output || !injected.Load() {
									c.t.Errorf("got %+v (%v); the fault injected: %v", job, job.Error, injected.Load())
								}
							})
						})
					}
				}
			}
			c.run("the database drops every connection during the work", func(c fixture) {
				c.Upstream.Once("/count", func(w http.ResponseWriter, r *http.Request, server http.Handler) {
					_, _ = c.DB.Exec(r.Context(), `SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'souk gateway'`)
					server.ServeHTTP(w, r)
				})
				c.wantPayments(1, func() {
					if job := c.retryUntilFinished(c.sign()); job.Status != jobapi.Succeeded {
						c.t.Errorf("got %v", job.Error)
					}
				})
			})
		})
	}
}

func TestQ4PaidJobsKeepTheirPlacesThroughACrash(t *testing.T) {
	c := newParallelFixture(t, options{Charge: jobapi.Upfront, Killable: true, Edits: []string{"# concurrency = 8", "concurrency = 1"}})
	release := c.Upstream.Block(t, "/count")
	var tickets []jobapi.Ticket
	for _, status := range []jobapi.Status{jobapi.Running, jobapi.Queued, jobapi.Queued} {
		tickets = append(tickets, c.start(c.sign()))
		c.await(tickets[len(tickets)-1], status)
	}
	c.Crash()
	release()
	for _, ticket := range tickets {
		c.await(ticket, jobapi.Succeeded)
	}
	if c.Payments() != 3 {
		t.Errorf("the payee received %v payments, want 3", c.Payments())
	}
}

func TestAChangeToTheFileCannotStrandAJob(t *testing.T) {
	c := newParallelFixture(t, options{Charge: jobapi.Upfront})
	c.Upstream.Block(t, "/count")
	c.await(c.start(c.sign()), jobapi.Running)
	for name, edits := range map[string][]string{
		"a renamed service": {"http://127.0.0.1:8402", c.Front.URL, "[services.word-count]", "[services.renamed]"},
		"a new public_url":  nil,
	} {
		shop, err := load(t, edits...)
		c.check(err)
		// With this timeout, the job's gateway counts as gone.
		_, err = gateway.New(t.Context(), gateway.Config{Shop: shop, Pool: c.DB, RPC: c.RPC, HeartbeatTimeout: time.Nanosecond})
		if err == nil || !strings.Contains(err.Error(), `"word-count"`) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestAQuickRestartAtAnotherURLCannotStrandAJob(t *testing.T) {
	c := newParallelFixture(t, options{Charge: jobapi.Upfront, Killable: true})
	c.Upstream.Block(t, "/count")
	c.await(c.start(c.sign()), jobapi.Running)
	moved, err := load(t)
	c.check(err)
	c.CrashDuring(func() {
		_, err = gateway.New(t.Context(), gateway.Config{Shop: moved, Pool: c.DB, RPC: c.RPC, HeartbeatTimeout: time.Second})
	})
	if err == nil || !strings.Contains(err.Error(), c.Front.URL) {
		t.Errorf("got %v", err)
	}
}

// No replica can send heartbeats while the database is down.
func TestAReplicaTakesNoJobOverStraightAfterAnOutage(t *testing.T) {
	c := newParallelFixture(t, options{Charge: jobapi.Upfront})
	c.Upstream.Block(t, "/count")
	c.await(c.start(c.sign()), jobapi.Running)
	const timeout = 200 * time.Millisecond
	replica, err := c.replica(c.PayTo, timeout)
	c.check(err)
	enqueues := func() bool {
		// The job is silent only by the replica's timeout, so its own gateway enqueues nothing.
		_, err := c.DB.Exec(t.Context(), `UPDATE gateway_jobs SET alive_at = now() - $1::interval`, 2*timeout)
		c.check(cmp.Or(err, replica.CheckJobs(t.Context())))
		return c.count("river_job WHERE kind = 'gateway_resume'") > 0
	}
	time.Sleep(timeout) // this is the outage
	if enqueues() {
		t.Fatal("the job was to be resumed before its gateway could send another heartbeat")
	}
	waitfor.True(t, "a job that stays silent to be enqueued", enqueues)
}

func TestAResumedJobSurvivesAnotherCrash(t *testing.T) {
	c := newParallelFixture(t, options{Charge: jobapi.Upfront, Killable: true})
	release := c.Upstream.Block(t, "/count")
	ticket := c.start(c.sign())
	for crashes := range 2 {
		waitfor.True(t, "a call of the API", func() bool { return c.Upstream.Calls("/count") > crashes })
		c.Crash()
	}
	release()
	if c.await(ticket, jobapi.Succeeded); c.Payments() != 1 {
		t.Errorf("the payee received %v payments", c.Payments())
	}
}

func TestJ2ACrashDuringTheWorkChargesOnlyABuyerWhoHasTheToken(t *testing.T) {
	t.Parallel()
	t.Run("its request was still held", func(t *testing.T) {
		c := newParallelFixture(t, options{Killable: true})
		c.Upstream.Once("/count", func(http.ResponseWriter, *http.Request, http.Handler) { c.Crash() })
		if response := c.send(c.create(jobapi.Ticket{}), c.sign()); response.OK() {
			t.Fatalf("got %s", response.Body)
		}
		waitfor.True(t, "the job to end", func() bool { return c.count("gateway_jobs WHERE runner IS NULL") == 1 })
		if c.Payments() != 0 {
			t.Error("the buyer paid for a job that nobody can collect")
		}
	})
	t.Run("it was answered", func(t *testing.T) {
		c := newParallelFixture(t, options{Killable: true, Hold: time.Millisecond})
		release := c.Upstream.Block(t, "/count")
		job := c.job(c.send(c.create(jobapi.Ticket{}), c.sign()))
		c.Crash()
		release()
		c.await(jobapi.Ticket{ID: job.ID, Token: job.Token}, jobapi.Succeeded)
	})
}

func TestJ2ABuyerWhoLeavesBeforeSettlementPaysOnlyIfTheyHaveTheToken(t *testing.T) {
	t.Parallel()
	// leave hangs up once the job is at a stage, and returns how it ends. It calls the gateway's
	// handler directly, whose return shows that the gateway has noticed.
	leave := func(c fixture, ticket jobapi.Ticket, stage string, resume func()) (ended string) {
		ctx, hangUp := context.WithCancel(c.t.Context())
		defer hangUp()
		request := httptest.NewRequestWithContext(ctx, http.MethodPost, c.CreateURL, strings.NewReader(gatewaytest.Input))
		payment, err := x402.EncodeHeader(c.sign().Payload)
		c.check(err)
		request.Header = c.create(ticket).Header
		request.Header.Set(x402.HeaderPaymentSignature, payment)
		var handler sync.WaitGroup
		handler.Go(func() { gatewaytest.Record(request, c.Gateway) })
		waitfor.True(c.t, "the job", func() bool { return c.count("gateway_jobs WHERE stage = $1::text::gateway_stage", stage) == 1 })
		hangUp()
		handler.Wait()
		resume()
		waitfor.True(c.t, "the job to end", func() bool {
			return c.DB.QueryRow(c.t.Context(), `SELECT stage::text FROM gateway_jobs WHERE runner IS NULL`).Scan(&ended) == nil
		})
		return ended
	}
	t.Run("without it, during the work", func(t *testing.T) {
		c := newParallelFixture(t, options{})
		if ended := leave(c, jobapi.Ticket{}, "running", c.Upstream.Block(t, "/count")); ended != "failed" || c.Payments() != 0 {
			t.Errorf("the job %s, for %v payments", ended, c.Payments())
		}
	})
	t.Run("without it, while the payment is put off", func(t *testing.T) {
		c := newParallelFixture(t, options{Charge: jobapi.Upfront})
		c.interceptSettle(refuse("settle_exact_stellar_channel_unavailable"))
		if ended := leave(c, jobapi.Ticket{}, "settling", func() {}); ended != "failed" || c.Payments() != 0 {
			t.Errorf("the job %s, for %v payments", ended, c.Payments())
		}
	})
	t.Run("with it", func(t *testing.T) {
		c := newParallelFixture(t, options{})
		if ended := leave(c, jobapi.NewTicket(), "running", c.Upstream.Block(t, "/count")); ended != "succeeded" || c.Payments() != 1 {
			t.Errorf("the job %s, for %v payments", ended, c.Payments())
		}
	})
}

// Gateways on one machine share a database by default.
func TestGatewaysOnOneDatabaseKeepToTheirOwnJobs(t *testing.T) {
	c := newParallelFixture(t, options{Charge: jobapi.Upfront, Killable: true})
	neighbour := newFixture(t, c.Env, options{Charge: jobapi.Upfront, Killable: true, Beside: c.Seller})
	release := c.Upstream.Block(t, "/count")
	payment := c.sign()
	ticket := c.start(payment)
	c.await(ticket, jobapi.Running)
	neighbour.wantRefusal(neighbour.send(neighbour.create(jobapi.NewTicket()), payment), jobapi.CodePaymentAlreadyUsed)
	c.CrashDuring(func() {
		// By the time the neighbour has resumed a job of its own, ours has been silent for longer.
		release := neighbour.Upstream.Block(t, "/count")
		theirs := neighbour.start(neighbour.sign())
		neighbour.await(theirs, jobapi.Running)
		neighbour.Crash()
		release()
		neighbour.await(theirs, jobapi.Succeeded)
		if c.count("gateway_jobs WHERE id = $1 AND runner = 0", ticket.ID) != 1 {
			t.Error("the neighbour took the job")
		}
	})
	release()
	if c.await(ticket, jobapi.Succeeded); c.Payments() != 2 {
		t.Errorf("the payee received %v payments, want 2", c.Payments())
	}
}

// A failover to an asynchronous standby can lose the last commit.
func TestJ12AJobWhoseLastWriteIsLostEndsTheSame(t *testing.T) {
	c := newParallelFixture(t, options{Killable: true})
	ticket := c.start(c.sign())
	first := c.await(ticket, jobapi.Succeeded)
	_, err := c.DB.Exec(t.Context(), `UPDATE gateway_jobs SET stage = 'settling', runner = 0, transaction = '', settled_at = NULL`)
	c.check(err)
	again := c.await(ticket, jobapi.Succeeded)
	if string(again.Output) != gatewaytest.Output || again.Payment.Transaction != first.Payment.Transaction || c.Payments() != 1 || c.Upstream.Calls("/count") != 1 {
		t.Errorf("got %+v after %+v", again, first)
	}
}

func TestEveryWriteOfAJobWaitsForTheDisk(t *testing.T) {
	t.Parallel()
	for charge, want := range map[jobapi.Charge]string{
		jobapi.OnSuccess: "running on, settling on, succeeded on",
		jobapi.Upfront:   "settling on, running on, succeeded on",
	} {
		t.Run(string(charge), func(t *testing.T) {
			c := newParallelFixture(t, options{Charge: charge})
			_, err := c.DB.Exec(t.Context(), `
				CREATE TABLE writes (n serial, what text);
				CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
					'BEGIN INSERT INTO writes (what) VALUES (NEW.stage || '' '' || current_setting(''synchronous_commit'')); RETURN NULL; END';
				CREATE CONSTRAINT TRIGGER note AFTER INSERT OR UPDATE OF stage ON gateway_jobs INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note()`)
			c.check(err)
			c.buy()
			if got := strings.Join(texts(t, c.DB, `SELECT what FROM writes ORDER BY n`), ", "); got != want {
				t.Errorf("the writes and their flushes were %q, want %q", got, want)
			}
		})
	}
}

package gateway_test

import (
	"errors"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/internal/gateway"
	"github.com/souk402/souk/internal/gateway/gatewaytest"
	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/gateway/jobclient"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/x402"
)

func TestMain(m *testing.M) { gatewaytest.Main(m) }

var charges = []jobapi.Charge{jobapi.OnSuccess, jobapi.Upfront}

type options = gatewaytest.Options

// A fixture is a seller, with helpers that act as its buyer.
type fixture struct {
	*gatewaytest.Seller
	t *testing.T
}

func newFixture(t *testing.T, env *gatewaytest.Env, o options) fixture {
	t.Helper()
	return fixture{env.Open(t, o), t}
}

// newParallelFixture makes the test parallel, and gives it an environment of its own.
func newParallelFixture(t *testing.T, o options) fixture {
	t.Helper()
	t.Parallel()
	return newFixture(t, gatewaytest.NewEnv(t), o)
}

// replica returns another gateway on the seller's database, which is not serving.
func (c fixture) replica(payTo string, heartbeatTimeout time.Duration) (*gateway.Gateway, error) {
	shop, err := load(c.t, "http://127.0.0.1:8402", c.Front.URL, `pay_to = ""`, `pay_to = "`+payTo+`"`)
	c.check(err)
	return gateway.New(c.t.Context(), gateway.Config{Shop: shop, Pool: c.DB, RPC: c.RPC, HeartbeatTimeout: heartbeatTimeout})
}

func (c fixture) run(name string, test func(c fixture)) {
	c.t.Run(name, func(t *testing.T) {
		test(fixture{c.Seller, t})
		for _, spy := range []*gatewaytest.Spy{c.Front, c.Facilitator, c.Upstream} {
			spy.Intercept(nil)
		}
	})
}

func (c fixture) check(err error) {
	c.t.Helper()
	check(c.t, err)
}

func (c fixture) send(request buyer.Request, payment *buyer.Payment) *buyer.Response {
	c.t.Helper()
	response, err := c.Buyer.Send(c.t.Context(), request, payment)
	c.check(err)
	return response
}

func (c fixture) create(ticket jobapi.Ticket) buyer.Request {
	return jobclient.CreateJob(c.CreateURL, ticket, []byte(gatewaytest.Input))
}

func (c fixture) sign() *buyer.Payment {
	c.t.Helper()
	challenge, err := c.send(c.create(jobapi.Ticket{}), nil).Challenge()
	c.check(err)
	payment, _, err := c.Buyer.Accept(c.t.Context(), buyer.Request{URL: c.CreateURL}, challenge)
	c.check(err)
	return payment
}

// signFor is sign with a chosen payer, amount and life in ledgers.
func (c fixture) signFor(payer *keypair.Full, amount int64, life uint32) *buyer.Payment {
	transaction := c.Pay(sandboxtest.Payment{Payer: payer, To: c.PayTo, Amount: amount, Expiry: c.Latest().Sequence + life})
	return &buyer.Payment{Payload: x402.Payload{Version: x402.Version, Payload: x402.TransactionPayload(transaction)}}
}

// start sends a paid request and does not wait for its answer.
func (c fixture) start(payment *buyer.Payment) jobapi.Ticket {
	ticket := jobapi.NewTicket()
	go func() { _, _ = c.Buyer.Send(c.t.Context(), c.create(ticket), payment) }()
	return ticket
}

func (c fixture) job(response *buyer.Response) *jobapi.Job {
	c.t.Helper()
	job, err := jobclient.ReadJob(response)
	if err != nil {
		c.t.Fatalf("%v: %s", err, response.Body)
	}
	if (response.Status == http.StatusOK) != job.Status.Final() {
		c.t.Errorf("[J8] a job that is %s came with %d", job.Status, response.Status)
	}
	if len(job.Output) > 0 && (job.Status != jobapi.Succeeded || job.Charged != true || c.Payments() == 0) {
		c.t.Errorf("[J14] output was released unpaid: %s", response.Body)
	}
	return job
}

// await polls a job until it has one of the statuses.
func (c fixture) await(ticket jobapi.Ticket, statuses ...jobapi.Status) (job *jobapi.Job) {
	c.t.Helper()
	waitfor.True(c.t, "a job that is "+string(statuses[0]), func() bool {
		response := c.send(jobclient.GetResult(c.Front.URL, ticket), nil)
		if !response.OK() {
			return false
		}
		job = c.job(response)
		if job.Status.Final() && !slices.Contains(statuses, job.Status) {
			c.t.Fatalf("the job ended as %s", response.Body)
		}
		return slices.Contains(statuses, job.Status)
	})
	return job
}

// buy pays for a job and returns it finished.
func (c fixture) buy() *jobapi.Job {
	c.t.Helper()
	ticket := jobapi.NewTicket()
	c.job(c.send(c.create(ticket), c.sign()))
	return c.await(ticket, jobapi.Succeeded, jobapi.Failed)
}

func (c fixture) wantProblem(response *buyer.Response, status int, code string) {
	c.t.Helper()
	_, err := jobclient.ReadJob(response)
	problem, _ := errors.AsType[*jobapi.Problem](err)
	if problem == nil || response.Status != status || problem.Code != code || problem.Status != status ||
		response.Header.Get("Content-Type") != jobapi.ProblemMediaType {
		c.t.Fatalf("[E1] got %d %s, want the problem %d %s", response.Status, response.Body, status, code)
	}
	if retryable := status == 409 || status == 429 || status == 503; retryable != (response.Header.Get("Retry-After") != "") {
		c.t.Errorf("[Q1] a %d has Retry-After %q", status, response.Header.Get("Retry-After"))
	}
}

func (c fixture) wantRefusal(response *buyer.Response, reason string) {
	c.t.Helper()
	if response.Status != http.StatusPaymentRequired || response.Refusal() != reason {
		c.t.Errorf("got %d %.300s, want 402 %s", response.Status, response.Body, reason)
	}
}

func (c fixture) wantFailure(job *jobapi.Job, code string, charged bool) {
	c.t.Helper()
	if job.Status != jobapi.Failed || job.Error.Code != code || job.Charged != charged || (job.Payment != nil) != charged {
		c.t.Errorf("got a job that is %s (%v), charged %v; want %s, charged %v", job.Status, job.Error, job.Charged, code, charged)
	}
}

// wantPayments checks how many payments the payee receives during a function.
func (c fixture) wantPayments(want float64, during func()) {
	c.t.Helper()
	before := c.Payments()
	during()
	if got := c.Payments() - before; got != want {
		c.t.Errorf("the payee received %v payments, want %v", got, want)
	}
}

func (c fixture) count(query string, args ...any) (n int) {
	c.t.Helper()
	c.check(c.DB.QueryRow(c.t.Context(), `SELECT count(*) FROM `+query, args...).Scan(&n))
	return n
}

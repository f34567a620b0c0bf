package gateway_test

import (
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/gateway/gatewaytest"
	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/internal/sandbox/scval"
	"github.com/souk402/souk/internal/sandbox/soroban"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/x402"
)

func forward(w http.ResponseWriter, r *http.Request, server http.Handler) { server.ServeHTTP(w, r) }

func refuse(reason string) gatewaytest.Interceptor {
	return gatewaytest.Answer(200, `{"success":false,"errorReason":"`+reason+`","transaction":"","network":"stellar:testnet"}`)
}

// invalid is what the stock facilitator says of a payment that has landed.
var invalid = refuse("invalid_exact_stellar_payload_simulation_failed")

// interceptSettle has the facilitator answer each call to settle as the next interceptor does.
func (c fixture) interceptSettle(interceptors ...gatewaytest.Interceptor) {
	var calls atomic.Int32
	c.Facilitator.Intercept(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.URL.Path != "/settle" {
			server.ServeHTTP(w, r)
			return
		}
		interceptors[min(int(calls.Add(1)), len(interceptors))-1](w, r, server)
	})
}

func (c fixture) startUncertain(payment *buyer.Payment) jobapi.Ticket {
	ticket := c.start(payment)
	waitfor.True(c.t, "uncertainty", func() bool {
		return c.count("gateway_jobs WHERE id = $1 AND stage = 'payment_uncertain'", ticket.ID) == 1
	})
	if job := c.await(ticket, jobapi.PaymentUncertain); job.Charged != jobapi.ChargedUnknown || job.Payment != nil {
		c.t.Errorf("got %+v", job)
	}
	return ticket
}

func (c fixture) envelope(payment *buyer.Payment) (envelope xdr.TransactionEnvelope) {
	c.check(xdr.SafeUnmarshalBase64(payment.Payload.Transaction(), &envelope))
	return envelope
}

func TestJ13AnUncertainPaymentIsDecidedByTheChain(t *testing.T) {
	t.Parallel()
	for _, charge := range charges {
		t.Run(string(charge), func(t *testing.T) {
			c := newParallelFixture(t, options{Charge: charge, Killable: true})
			succeeds := func(c fixture) {
				c.wantPayments(1, func() {
					job := c.await(c.start(c.sign()), jobapi.Succeeded)
					if tx, _ := c.Transaction(job.Payment.Transaction); !tx.Successful {
						c.t.Errorf("the receipt names %s", job.Payment.Transaction)
					}
				})
			}
			c.run("it landed, and the facilitator never says so", func(c fixture) {
				c.interceptSettle(gatewaytest.LoseAnswer, invalid)
				succeeds(c)
			})
			c.run("it landed, and every answer is lost", func(c fixture) {
				c.interceptSettle(gatewaytest.LoseAnswer)
				succeeds(c)
			})
			c.run("it landed, and the job's runner never hears of it", func(c fixture) {
				c.interceptSettle(func(_ http.ResponseWriter, r *http.Request, server http.Handler) {
					gatewaytest.Record(r, server)
					_, _ = c.DB.Exec(r.Context(), `UPDATE gateway_jobs SET runner = -1 WHERE runner = 0`)
					<-c.t.Context().Done()
				}, invalid)
				succeeds(c)
			})
			c.run("J14 it is called failed, and a stranger lands it later", func(c fixture) {
				c.interceptSettle(refuse("settle_exact_stellar_transaction_failed"), invalid)
				payment := c.sign()
				ticket := c.startUncertain(payment)
				hash, err := c.Land(c.envelope(payment))
				c.check(err)
				if job := c.await(ticket, jobapi.Succeeded); job.Payment.Transaction != hash {
					c.t.Errorf("the receipt names %s, want %s", job.Payment.Transaction, hash)
				}
			})
			c.run("it is rejected unsent", func(c fixture) {
				c.interceptSettle(invalid)
				c.wantFailure(c.await(c.start(c.sign()), jobapi.Failed), jobapi.CodePaymentFailed, false)
			})
			c.run("it is put off unsent", func(c fixture) {
				c.interceptSettle(refuse("settle_exact_stellar_channel_unavailable"), forward)
				succeeds(c)
			})
			c.run("it expires, and another payment of the same amount proves nothing", func(c fixture) {
				c.interceptSettle(gatewaytest.LoseRequest)
				payment, worked := c.signFor(c.Payer, gatewaytest.Price, 500), c.Upstream.Calls("/count")
				ticket := c.startUncertain(payment)
				_, err := c.Land(c.envelope(c.sign()))
				c.check(err)
				authorization, err := payment.Authorization()
				c.check(err)
				c.CloseLedgers(int(authorization.Expiration) - int(c.Latest().Sequence))
				c.wantFailure(c.await(ticket, jobapi.Failed), jobapi.CodePaymentFailed, false)
				if charge == jobapi.Upfront && c.Upstream.Calls("/count") > worked || c.count("gateway_jobs WHERE id = $1 AND output IS NULL", ticket.ID) != 1 {
					c.t.Error("the unpaid job was run, or its output kept")
				}
			})
		})
	}
}

func TestJ13AFacilitatorThatNeverAnswersDoesNotHoldAPaidJob(t *testing.T) {
	c := newParallelFixture(t, options{})
	c.interceptSettle(func(_ http.ResponseWriter, r *http.Request, server http.Handler) {
		gatewaytest.Record(r, server)
		<-r.Context().Done()
	})
	c.wantPayments(1, func() { c.await(c.start(c.sign()), jobapi.Succeeded) })
}

func TestFinishedWorkOutlastsARefusalThatPasses(t *testing.T) {
	c := newParallelFixture(t, options{})
	c.interceptSettle(refuse("settle_exact_stellar_payer_rate_limited"), refuse("settle_exact_stellar_payer_cooldown"),
		refuse("invalid_exact_stellar_payload_fee_exceeds_maximum"), refuse("invalid_exact_stellar_payload_archived_state"), forward)
	if c.await(c.start(c.sign()), jobapi.Succeeded); c.Payments() != 1 || c.Upstream.Calls("/count") != 1 {
		t.Errorf("%v payments for %d calls of the API", c.Payments(), c.Upstream.Calls("/count"))
	}
}

// Two sellers may share a payee and a price, and a buyer may send both one payment.
func TestP9APaymentSpentWithAnotherSellerBuysNothingHere(t *testing.T) {
	c := newParallelFixture(t, options{})
	for name, tt := range map[string]struct {
		sequence xdr.SequenceNumber // added to the other seller's copy
		first    gatewaytest.Interceptor
	}{
		"in the same envelope":         {0, forward},
		"in another envelope":          {1, forward},
		"while our call is being held": {0, refuse("settle_exact_stellar_channel_unavailable")},
		"while our call is lost":       {0, gatewaytest.LoseRequest},
		"while our call is pending":    {1, refuse("settlement_pending")},
	} {
		c.run(name, func(c fixture) {
			payment, release := c.sign(), c.Upstream.Block(c.t, "/count")
			ticket := c.start(payment)
			c.await(ticket, jobapi.Running)
			envelope, copied := c.envelope(payment), payment.Payload
			envelope.V1.Tx.SeqNum += tt.sequence
			copied.Payload = x402.TransactionPayload(ledger.Base64(&envelope))
			other := x402.Client{URL: c.Facilitator.URL}
			if answer, _, err := other.Settle(c.t.Context(), x402.Request{Version: x402.Version, Payload: copied, Requirements: copied.Accepted}, ""); !answer.Success {
				c.t.Fatalf("got %+v, %v", answer, err)
			}
			c.interceptSettle(tt.first, tt.first, forward)
			release()
			c.wantFailure(c.await(ticket, jobapi.Failed), jobapi.CodePaymentFailed, false)
		})
	}
}

func TestQ2AnUncertainUpfrontJobKeepsItsPlace(t *testing.T) {
	c := newParallelFixture(t, options{Charge: jobapi.Upfront, Hold: time.Millisecond, Edits: []string{
		"# concurrency = 8", "concurrency = 1", "# max_queue_wait_seconds = 20", "max_queue_wait_seconds = 0",
	}})
	c.interceptSettle(gatewaytest.LoseRequest)
	first, second := c.sign(), c.sign()
	c.startUncertain(first)
	waitfor.True(t, "the settlement to be repeated", func() bool { return c.Facilitator.Calls("/settle") > 2 })
	c.wantProblem(c.send(c.create(jobapi.NewTicket()), second), 503, jobapi.CodeUnavailable)
}

// A facilitator keeps a success for the API key that sent the payment.
func TestJ13APaymentSentUnderAnEarlierAPIKeyStillBuysItsJob(t *testing.T) {
	c := newParallelFixture(t, options{Killable: true})
	c.interceptSettle(func(_ http.ResponseWriter, r *http.Request, server http.Handler) {
		gatewaytest.Record(r, server)
		c.ChangeFacilitatorKey("rotated")
	}, refuse("settle_exact_stellar_idempotency_conflict"))
	c.wantPayments(1, func() { c.await(c.start(c.sign()), jobapi.Succeeded) })
}

// While a new key is rolled out or back, a job can pass between replicas that have each.
func TestJ13APaymentSentUnderAnInterimAPIKeyStillBuysItsJob(t *testing.T) {
	c := newParallelFixture(t, options{Killable: true})
	c.interceptSettle(func(http.ResponseWriter, *http.Request, http.Handler) {
		c.ChangeFacilitatorKey("interim")
	}, func(_ http.ResponseWriter, r *http.Request, server http.Handler) {
		gatewaytest.Record(r, server)
		c.ChangeFacilitatorKey("")
	}, refuse("settle_exact_stellar_idempotency_conflict"))
	c.wantPayments(1, func() { c.await(c.start(c.sign()), jobapi.Succeeded) })
}

// A payer can spend one payment's nonce on nothing, in the transaction that makes an equal one.
func TestP9OneTransferBuysOneJob(t *testing.T) {
	c := newParallelFixture(t, options{Charge: jobapi.Upfront})
	c.interceptSettle(refuse("settle_exact_stellar_transaction_failed"))
	made, diverted := c.signFor(c.Payer, gatewaytest.Price, 500), c.signFor(c.Payer, gatewaytest.Price, 500)
	paid, unpaid := c.startUncertain(made), c.startUncertain(diverted)

	a, err := diverted.Authorization()
	c.check(err)
	payer, transfer := a.From.ScAddress(), a.Call()
	own := xdr.InvokeContractArgs{FunctionName: "run", ContractAddress: scval.MustAddress(c.Deploy(func(call *soroban.Call) xdr.ScVal {
		call.RequireAuth(payer)
		return scval.Void()
	}))}
	both := xdr.InvokeContractArgs{FunctionName: "run", ContractAddress: scval.MustAddress(c.Deploy(func(call *soroban.Call) xdr.ScVal {
		call.Invoke(own.ContractAddress, "run")
		return call.Invoke(transfer.ContractAddress, "transfer", transfer.Args...)
	}))}
	entries := []xdr.SorobanAuthorizationEntry{
		c.envelope(made).Operations()[0].Body.InvokeHostFunctionOp.Auth[0],
		c.envelope(diverted).Operations()[0].Body.InvokeHostFunctionOp.Auth[0],
		soroban.Authorization{Address: payer, Call: own, Nonce: a.Nonce, Expiry: a.Expiration}.Sign(c.Passphrase(), c.Payer),
	}
	c.wantPayments(1, func() {
		_, err := c.Land(c.Sign(xdr.Transaction{
			SourceAccount: xdr.MustMuxedAddress(c.Buyer.Signer.Address()), Operations: []xdr.Operation{soroban.Operation(both, entries...)},
		}))
		c.check(err)
		c.await(paid, jobapi.Succeeded)
		c.wantFailure(c.await(unpaid, jobapi.Failed), jobapi.CodePaymentFailed, false)
	})
}

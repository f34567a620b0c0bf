package facilitator

import (
	"fmt"
	"sync"
	"testing"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/internal/platform/fair"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

func from(address string) access.Caller {
	return access.Caller{Subject: access.Public, Address: address}
}

var seller = access.Caller{Subject: "key:seller", Address: "192.0.2.1"}

func TestQuietSellerGetsItsTurnBesideAFlood(t *testing.T) {
	t.Parallel()
	for name, tt := range map[string]struct {
		flooder      func(i int) access.Caller
		quiet        access.Caller
		otherReplica bool
	}{
		"a key beside many addresses":     {flooder: func(i int) access.Caller { return from(fmt.Sprint("192.0.2.", i)) }, quiet: seller},
		"an address beside another":       {flooder: func(int) access.Caller { return from("192.0.2.1") }, quiet: from("192.0.2.2")},
		"a recipient at the same address": {flooder: func(int) access.Caller { return from("192.0.2.1") }, quiet: from("192.0.2.1")},
		"a key on another replica":        {flooder: func(int) access.Caller { return from("192.0.2.1") }, quiet: seller, otherReplica: true},
	} {
		t.Run(name, func(t *testing.T) {
			w, flooded := begin(t, channels(4))
			r := flooded
			if tt.otherReplica {
				r = w.start(channels(4))
			}
			// The flood's payments are older, and expire sooner.
			own := w.NewAccount(0).Address()
			for i := range 40 {
				flooded.callAs(w.request(sandboxtest.Payment{To: own, Expiry: w.Latest().Sequence + 30}), tt.flooder(i), "")
			}
			waitfor.True(t, "the flood to queue", func() bool { return flooded.waiting() == 36 && w.Queued() == 4 })
			before := r.waiting()
			for range 4 {
				r.callAs(w.expiringIn(60), tt.quiet, "")
			}
			waitfor.True(t, "the seller to queue", func() bool {
				return r.waiting() == before+4 && (!tt.otherReplica || w.count(`channel_queues WHERE jsonb_array_length(shares) = 4`) == 1)
			})

			// The first ledger frees the channels, and the next two give the seller half of them.
			for range 3 {
				w.untilQueued(4)
				w.CloseLedger()
			}
			w.expectLedger(4, 12)
		})
	}
}

func TestFullQueueRefusesOnlyThoseWhoFillIt(t *testing.T) {
	var tickets []*queuedPayment
	for i := range maxQueued + 10 {
		share := fair.Share{access.Public, "flood", fmt.Sprint(i)}
		if i >= maxQueued {
			share[1] = "quiet"
		}
		tickets = append(tickets, &queuedPayment{share: share, done: make(chan struct{})})
	}
	shed(tickets)
	for i, waiting := range tickets {
		if want := i >= maxQueued/2 && i < maxQueued; waiting.isDone() != want {
			t.Fatalf("queuedPayment %d of %v: refused is %v", i, waiting.share, !want)
		}
	}
}

func TestFloodOfWorthlessPaymentsLeavesTheRPCToOthers(t *testing.T) {
	w, r := begin(t, channels(4))
	w.SetRateLimit(15)
	var flood sync.WaitGroup
	t.Cleanup(flood.Wait)
	pauper, before := w.NewAccount(0), w.Stats().Calls["simulateTransaction"]
	for i := range 600 {
		request, caller := w.request(sandboxtest.Payment{Payer: pauper}), from(fmt.Sprint("2001:db8:", i))
		if i%2 == 0 {
			r.callAs(request, caller, "")
		} else {
			flood.Go(func() { r.Verify(t.Context(), request, caller, "") })
		}
	}
	waitfor.True(t, "the limit to be reached", func() bool { return w.Stats().Limited > 0 })

	request := w.payment()
	if verdict, _ := r.Verify(t.Context(), request, seller, ""); !verdict.IsValid {
		t.Fatalf("got %+v", verdict)
	}
	c := r.callAs(request, seller, "")
	w.untilQueued(1)
	c.finish("")
	if simulated := w.Stats().Calls["simulateTransaction"] - before; simulated > 400 {
		t.Errorf("the sale waited for %d simulations", simulated)
	}
}

func TestKeylessCallerCannotSpendEveryonesBudget(t *testing.T) {
	w, r := begin(t, channels(30), with(func(c *NetworkConfig) { c.Sponsor.Budget.Hourly = 2_000_000 }))
	codes := w.burst(30, from("192.0.2.1"), func() sandboxtest.Payment { return sandboxtest.Payment{To: w.NewAccount(0).Address()} })
	if codes[""] < 10 || codes[x402.CodeCallerBudgetExhausted] < 5 {
		t.Errorf("got %v", codes)
	}
	r.callAs(w.payment(), from("192.0.2.2"), "").finish("")
}

func TestFailureThatTheNodeDoesNotExplainLocksNobodyOut(t *testing.T) {
	w, r := begin(t, with(func(c *NetworkConfig) { c.FailureLimit = 1 }))
	w.SetEvents(false) // and with them, diagnostics
	fickle := w.NewAccount(0).Address()
	c := r.send(w.request(sandboxtest.Payment{To: fickle, Expiry: w.Latest().Sequence + 4}))
	w.SetLimit(w.USDC(), fickle, 1)
	c.finish(x402.CodeTransactionFailed)
	r.pay(w.payment())
}

func TestLongAuthorizationDoesNotHoldAChannel(t *testing.T) {
	w, r := begin(t, channels(1))
	request := w.expiringIn(700)
	request.Requirements.MaxTimeoutSeconds = 86_400
	c := r.sendNowhere(request)
	if bound := w.stored().FeeBump.Tx.InnerTx.V1.Tx.Cond.V2.LedgerBounds.MaxLedger; uint32(bound) != w.Latest().Sequence+sendWindow+1 {
		t.Errorf("the transaction is valid until ledger %d", bound)
	}
	w.CloseLedgers(sendWindow)
	waitfor.True(t, "the channel", func() bool { return w.count(`channels WHERE transaction_id IS NULL`) == 1 })
	w.SetFaults(func(sandbox.Request) sandbox.Fault { return sandbox.NoFault })
	r.pay(w.payment())

	// Anyone can still land it, so it has not failed.
	r.verifies(request, x402.CodeInProgress)
	w.land(request)
	c.finish("")
	r.verifies(request, x402.CodeNonceUsed)
}

func TestPaddedPaymentsWinNoMoreOfALedger(t *testing.T) {
	w, r := begin(t, channels(100))
	own, stranger := w.NewAccount(0).Address(), w.NewAccount(0)
	for range 30 {
		request := w.request(sandboxtest.Payment{To: own})
		envelope := envelopeOf(t, request)
		unused := envelopeOf(t, w.request(sandboxtest.Payment{Payer: stranger, To: own})).V1.Tx.Operations[0].Body.InvokeHostFunctionOp.Auth[0]
		stellar.AddressCredentials(unused).Signature = stellar.BytesVal(make([]byte, 46_000))
		call := envelope.V1.Tx.Operations[0].Body.InvokeHostFunctionOp
		call.Auth = append(call.Auth, unused)
		padded, err := xdr.MarshalBase64(envelope)
		w.check(err)
		request.Payload.Payload = x402.TransactionPayload(padded)
		r.callAs(request, from("192.0.2.1"), "")
	}
	waitfor.True(t, "the flood to fill a ledger", func() bool { return r.waiting() == 25 && w.Queued() == 5 })
	for range 60 {
		r.callAs(w.payment(), seller, "")
	}
	waitfor.True(t, "the seller to queue", func() bool { return r.waiting()+w.count(`payments`) == 90 })

	// Half a ledger holds all that the seller has left. Taking turns one for one, it would get six.
	w.step()
	waitfor.True(t, "the seller's payments to be sent", func() bool { return w.count(`payments WHERE subject = $1`, seller.Subject) == 60 })
}

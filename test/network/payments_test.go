//go:build slow

package network

import (
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stellar/go-stellar-sdk/keypair"
	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
	"github.com/souk402/souk/test/market"
)

const price = 100_000

// payments signs so many transfers of the token, each good for 60 ledgers as a stock buyer's is.
func (c *chain) payments(t *testing.T, count int, from string, signer *keypair.Full, to string, amount int64) []x402.Request {
	terms := market.Option(to)
	terms.Asset, terms.Amount, terms.MaxTimeoutSeconds = c.token, fmt.Sprint(amount), 300
	expiry, requests := c.latest(t)+60, make([]x402.Request, count)
	for i := range requests {
		requests[i] = harness.PayUntil(expiry, x402.PaymentRequired{Accepts: []x402.Requirements{terms}}, from, signer)
	}
	return requests
}

func (c *chain) payment(t *testing.T, payer *keypair.Full, to string) x402.Request {
	return c.payments(t, 1, payer.Address(), payer, to, price)[0]
}

// transferIn is the call and authorization in a payment, which anyone can send.
func transferIn(t *testing.T, request x402.Request) xdr.Operation {
	return decode[xdr.TransactionEnvelope](t, request.Payload.Transaction()).Operations()[0]
}

func (w *world) facilitator() *x402.Client { return &x402.Client{URL: w.client["SOUK_URL"]} }

// settle asks again while the payment is pending or waits for room, as a seller should.
func (w *world) settle(t *testing.T, request x402.Request, idempotencyKey string) x402.SettleResponse {
	for deadline := time.Now().Add(5 * time.Minute); ; time.Sleep(time.Second) {
		answer, _, err := w.facilitator().Settle(t.Context(), request, idempotencyKey)
		if err != nil {
			return x402.SettleResponse{ErrorReason: "no answer", ErrorMessage: err.Error()}
		}
		unfinished := []string{x402.CodePending, x402.CodeInProgress, x402.CodeChannelUnavailable}
		if !slices.Contains(unfinished, answer.ErrorReason) || time.Now().After(deadline) {
			return answer
		}
	}
}

// settleAll settles at once. The secret, unless empty, gives each payment an idempotency key.
func (w *world) settleAll(t *testing.T, requests []x402.Request, secret string) []x402.SettleResponse {
	answers := make([]x402.SettleResponse, len(requests))
	var calls sync.WaitGroup
	for i, request := range requests {
		var key string
		if secret != "" {
			key = fmt.Sprint(secret, i)
		}
		calls.Go(func() { answers[i] = w.settle(t, request, key) })
	}
	calls.Wait()
	return answers
}

// expectAnswers counts answers by their errorReason, which is empty for a success.
func expectAnswers(t *testing.T, answers []x402.SettleResponse, want map[string]int) {
	t.Helper()
	got, examples := map[string]int{}, map[string]string{}
	for _, answer := range answers {
		got[answer.ErrorReason]++
		examples[answer.ErrorReason] = answer.ErrorMessage
	}
	if !maps.Equal(got, want) {
		t.Fatalf("the answers are %v, want %v; they say %q", got, want, examples)
	}
}

// sell verifies and settles, and returns the fee.
func (w *world) sell(t *testing.T, what string, request x402.Request) int64 {
	t.Helper()
	if verdict, err := w.facilitator().Verify(t.Context(), request); err != nil || !verdict.IsValid {
		t.Fatalf("%s: /verify answered %+v, %v", what, verdict, err)
	}
	answer := w.settle(t, request, "")
	expectAnswers(t, []x402.SettleResponse{answer}, map[string]int{"": 1})
	return w.feeOf(t, what, answer.Transaction)
}

// feeOf returns and logs what a transaction cost, which must have succeeded.
func (c *chain) feeOf(t *testing.T, what, hash string) int64 {
	t.Helper()
	found := c.awaitTransaction(t, hash)
	if found.Status != protocol.TransactionStatusSuccess {
		t.Fatalf("%s: its transaction is %s", what, found.Status)
	}
	fee := int64(decode[xdr.TransactionResult](t, found.ResultXDR).FeeCharged)
	t.Logf("%s cost %d stroops, in %d bytes", what, fee, len(ledger.Encode(new(decode[xdr.TransactionEnvelope](t, found.EnvelopeXDR)))))
	return fee
}

func (w *world) refusals(t *testing.T, payer, payee *keypair.Full) {
	untrusting := keypair.MustRandom()
	w.issue(t, nil, create(untrusting, "5"))
	for code, request := range map[string]x402.Request{
		x402.CodeInsufficientFunds:         w.payments(t, 1, payer.Address(), payer, payee.Address(), funds+1)[0],
		x402.CodePayerTrustlineMissing:     w.payment(t, untrusting, payee.Address()),
		x402.CodeRecipientTrustlineMissing: w.payment(t, payer, untrusting.Address()),
		x402.CodeAccountMissing:            w.payment(t, keypair.MustRandom(), payee.Address()),
		x402.CodeInvalidSignature:          w.payments(t, 1, payer.Address(), untrusting, payee.Address(), price)[0],
	} {
		if verdict, err := w.facilitator().Verify(t.Context(), request); err != nil || verdict.InvalidReason != code {
			t.Errorf("/verify answered %+v, %v; want %s", verdict, err, code)
		}
		if answer := w.settle(t, request, ""); answer.ErrorReason != code || answer.Transaction != "" {
			t.Errorf("/settle answered %+v, want %s", answer, code)
		}
	}
	w.expectBalance(t, w.token, payee.Address(), funds)
}

func (w *world) addresses(t *testing.T, payer, payee *keypair.Full) {
	wallet := w.newWallet(t, payer)
	w.sell(t, "A plain transfer", w.payment(t, payer, payee.Address()))
	w.sell(t, "A transfer to an M address", w.payment(t, payer, stellar.MuxedAddress(stellar.MustAddress(payee.Address()).Key(), 7).String()))
	w.sell(t, "The first transfer to a contract", w.payment(t, payer, wallet))
	w.expectBalance(t, w.token, wallet, price)
	w.sell(t, "A smart account's transfer", w.payments(t, 1, wallet, payer, payee.Address(), price)[0])
	w.expectBalance(t, w.token, payee.Address(), funds+3*price)
}

func (w *world) copies(t *testing.T, payer, payee *keypair.Full) {
	answers := w.settleAll(t, slices.Repeat([]x402.Request{w.payment(t, payer, payee.Address())}, 10), "")
	expectAnswers(t, answers, map[string]int{"": 1, x402.CodeAlreadySettled: 9})
	w.expectBalance(t, w.token, payee.Address(), funds+price)
}

// stranger has the payee land the authorization while Souk's own transaction is on its way.
func (w *world) stranger(t *testing.T, payer, payee *keypair.Full) {
	w.awaitChannelAccounts(t)
	request := w.payment(t, payer, payee.Address())
	held, landed, answered := make(chan struct{}), make(chan struct{}), make(chan x402.SettleResponse, 1)
	release := sync.OnceFunc(func() { close(landed) })
	defer release()
	// Souk sends again when it gets no answer, so every attempt is held.
	hold := sync.OnceFunc(func() { close(held) })
	w.relay.beforeSend.Store(new(func() {
		hold()
		<-landed
	}))
	defer w.relay.beforeSend.Store(nil)
	go func() { answered <- w.settle(t, request, "") }()
	select {
	case <-held:
	case answer := <-answered:
		t.Fatalf("nothing was sent: %+v", answer)
	}
	theirs := w.include(t, sign(w.draft(t, payee, transferIn(t, request)), payee))
	release()
	if answer := <-answered; !answer.Success || answer.Transaction != theirs.TransactionHash {
		t.Errorf("got %+v, want a success in %s", answer, theirs.TransactionHash)
	}
	expectAnswers(t, []x402.SettleResponse{w.settle(t, request, "")}, map[string]int{x402.CodeAlreadySettled: 1})
	w.expectBalance(t, w.token, payee.Address(), funds+price)
}

func (w *world) burst(t *testing.T, payer, payee *keypair.Full) {
	w.awaitChannelAccounts(t)
	w.settleBurst(t, w.payments(t, *burstSize, payer.Address(), payer, payee.Address(), price), "", payee)
}

func (w *world) settleBurst(t *testing.T, requests []x402.Request, secret string, payee *keypair.Full) {
	calls, began := w.relay.calls.Load(), time.Now()
	answers := w.settleAll(t, requests, secret)
	calls, took := w.relay.calls.Load()-calls, time.Since(began)
	expectAnswers(t, answers, map[string]int{"": len(requests)})
	w.expectBalance(t, w.token, payee.Address(), funds+int64(len(requests))*price)

	inLedger := map[uint32]int{}
	for _, answer := range answers {
		inLedger[w.lookUp(t, answer.Transaction).Ledger]++
	}
	ledgers := slices.Sorted(maps.Keys(inLedger))
	t.Logf("%d payments took %s and %.2f RPC calls each, in %d ledgers; the fullest held %d", len(requests), took.Round(100*time.Millisecond),
		float64(calls)/float64(len(requests)), ledgers[len(ledgers)-1]-ledgers[0]+1, slices.Max(slices.Collect(maps.Values(inLedger))))
}

func (w *world) crash(t *testing.T, payer, payee *keypair.Full) {
	const count = 20
	w.awaitChannelAccounts(t)
	requests, secret := w.payments(t, count, payer.Address(), payer, payee.Address(), price), rand.Text()
	sends := w.relay.sends.Load()
	var first sync.WaitGroup
	first.Go(func() { w.settleAll(t, requests, secret) })
	err := w.server.Await("every payment is sent", func() bool { return w.relay.sends.Load() >= sends+count })
	w.server.Kill()
	if first.Wait(); err != nil {
		t.Fatal(err)
	}
	w.serve(t)
	expectAnswers(t, w.settleAll(t, requests, secret), map[string]int{"": count})
	expectAnswers(t, w.settleAll(t, requests, ""), map[string]int{x402.CodeAlreadySettled: count})
	w.expectBalance(t, w.token, payee.Address(), funds+count*price)
}

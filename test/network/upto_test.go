//go:build slow

package network

import (
	"crypto/rand"
	"fmt"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
	"github.com/souk402/souk/sdk/upto"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

const ceiling = 5 * price

// awaitScheme waits until Souk has deployed its contracts by itself, and returns a scheme's extra.
func (w *world) awaitScheme(t *testing.T, scheme string) jsontext.Value {
	t.Helper()
	w.awaitContracts(t)
	for _, kind := range retry(t, func() (x402.Supported, error) { return w.facilitator().Supported(t.Context()) }).Kinds {
		if kind.Scheme == scheme {
			return kind.Extra
		}
	}
	t.Fatalf("/supported has no %s", scheme)
	return nil
}

// authorizations signs so many upto payments of the token.
func (w *world) authorizations(t *testing.T, count int, from string, signer *keypair.Full, to string) []x402.Request {
	extra, requests := w.awaitScheme(t, x402.SchemeUpto), make([]x402.Request, count)
	p := sandboxtest.Payment{Payer: signer, From: from, To: to, Token: w.token, Amount: ceiling, Expiry: w.latest(t) + 60}
	for i := range requests {
		requests[i] = sandboxtest.Upto(t, p, extra)
	}
	return requests
}

// claim verifies a payment under an idempotency key.
func (w *world) claim(t *testing.T, request x402.Request, key string) {
	t.Helper()
	if verdict, err := w.facilitator().VerifyWithKey(t.Context(), request, key); err != nil || !verdict.IsValid {
		t.Fatalf("/verify answered %+v, %v", verdict, err)
	}
}

// meter charges a fifth of a new payment's ceiling, and returns the fee.
func (w *world) meter(t *testing.T, what, from string, signer *keypair.Full, to string) int64 {
	t.Helper()
	request, key := w.authorizations(t, 1, from, signer, to)[0], rand.Text()
	w.claim(t, request, key)
	answer := w.settle(t, sandboxtest.Charging(request, price), key)
	if !answer.Success || answer.Amount != fmt.Sprint(price) {
		t.Fatalf("%s: /settle answered %+v", what, answer)
	}
	return w.feeOf(t, what, answer.Transaction)
}

func (w *world) upto(t *testing.T, payer, payee *keypair.Full) {
	from, to := payer.Address(), payee.Address()
	w.meter(t, "A payer's first upto payment", from, payer, to)
	repeat := w.meter(t, "Its next", from, payer, to)
	exact := w.sell(t, "An exact payment", w.payment(t, payer, to))
	ratio := harness.Ratio(repeat, exact)
	if t.Logf("A repeat payer's upto payment costs %.2f times an exact one", ratio); ratio > 1.6 {
		t.Error("that is more than 1.6")
	}
	w.meter(t, "An upto payment to an M address", from, payer, stellar.MuxedAddress(stellar.MustAddress(to).Key(), 7).String())
	w.expectBalance(t, w.token, from, funds-4*price)
	w.expectBalance(t, w.token, to, funds+4*price)

	contract := harness.Must(upto.ParseExtra(w.awaitScheme(t, x402.SchemeUpto))).Contract
	w.expectBalance(t, w.token, contract.String(), 0)
	if left := w.amountOf(t, w.token, "allowance", from, contract.String()); left != 0 {
		t.Errorf("an allowance of %d is left", left)
	}
}

func (w *world) uptoFromSmartAccount(t *testing.T, payer, payee *keypair.Full) {
	wallet := w.newFundedWallet(t, payer)
	w.meter(t, "A smart account's first upto payment", wallet, payer, payee.Address())
	w.meter(t, "Its next", wallet, payer, payee.Address())
	w.expectBalance(t, w.token, wallet, funds-2*price)
	w.expectBalance(t, w.token, payee.Address(), funds+2*price)
}

// uptoUndercut has the payer try to choose its own charge, through Souk and then on chain.
func (w *world) uptoUndercut(t *testing.T, payer, payee *keypair.Full) {
	request, key := w.authorizations(t, 1, payer.Address(), payer, payee.Address())[0], rand.Text()
	w.claim(t, request, key)
	expectAnswers(t, []x402.SettleResponse{w.settle(t, sandboxtest.Charging(request, 1), rand.Text())}, map[string]int{x402.CodeNotClaimant: 1})

	terms, entry, err := upto.Parse(request.Payload.Payload)
	harness.Check(err)
	tx := w.draft(t, payer, terms.Operation(entry.XDR, terms.Ceiling))
	if sent := w.send(t, sign(tx, payer)); sent.Status != stellarrpc.SendError {
		t.Errorf("without the settling key's signature, the network answered %s", sent.Status)
	}

	if answer := w.settle(t, sandboxtest.Charging(request, 0), key); !answer.Success || answer.Transaction != "" {
		t.Errorf("a charge of zero was answered %+v", answer)
	}
	w.expectBalance(t, w.token, payee.Address(), funds)
}

func (w *world) uptoBurst(t *testing.T, payer, payee *keypair.Full) {
	requests, secret := w.authorizations(t, *burstSize, payer.Address(), payer, payee.Address()), rand.Text()
	// Only the settlements are made at once.
	for i, request := range requests {
		w.claim(t, request, fmt.Sprint(secret, i))
		requests[i] = sandboxtest.Charging(request, price)
	}
	w.settleBurst(t, requests, secret, payee)
}

//go:build slow

package network

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

const (
	// redeemAt is the charges at which a seller is paid. No schedule comes due during a test.
	redeemAt = 10 * sandbox.Unit
	// withdrawLedgers is the withdrawal delay.
	withdrawLedgers = 16
)

// A channelBuyer pays through one payment channel, one call at a time, and plays its seller too.
type channelBuyer struct {
	*world
	channel.Channel
	t       *testing.T
	key     *keypair.Full
	session channel.SessionKey
	terms   x402.Requirements
	tally   channel.Tally
}

func (w *world) newChannelBuyer(t *testing.T, from string, signer, payee *keypair.Full, cost int64, salt byte) *channelBuyer {
	var supported channel.Supported
	harness.Check(json.Unmarshal(w.awaitScheme(t, x402.SchemeBatch), &supported))
	b := &channelBuyer{world: w, t: t, key: signer, session: channel.DeriveSessionKey([]byte(signer.Seed())), terms: x402.Requirements{
		Scheme: x402.SchemeBatch, Network: stellar.Testnet.ID, Asset: w.token, PayTo: payee.Address(), Amount: channel.Units(cost).String(),
		MaxTimeoutSeconds: 300, Extra: supported.Extra(w.token, channel.Units(cost)).JSON(),
	}}
	b.Channel = harness.Must(channel.For(b.terms, stellar.MustAddress(from), b.session.Address(), channel.Salt{salt}))
	return b
}

func (b *channelBuyer) authorize(call channel.Call) xdr.SorobanAuthorizationEntry {
	entry := call.Authorization(stellar.CredentialsV1, rand.Int64(), b.latest(b.t)+60)
	harness.Check(stellar.Testnet.Sign(&entry, b.key))
	return entry
}

func (b *channelBuyer) request(payload channel.Payload) x402.Request {
	return x402.Request{Version: x402.Version, Requirements: b.terms, Payload: x402.Payload{Version: x402.Version, Accepted: b.terms, Payload: payload.JSON()}}
}

func (b *channelBuyer) sign(ceiling channel.Amount) channel.Voucher {
	v := b.session.Sign(b.tally.Next(b.ID, ceiling, time.Now()))
	b.tally.Charge(v, nil) // Every call here costs its ceiling.
	return v
}

func (b *channelBuyer) voucher() channel.Voucher {
	return b.sign(harness.Must(channel.ParseAmount(b.terms.Amount)))
}

func (b *channelBuyer) depositing(amount int64) x402.Request {
	units := channel.Units(amount)
	return b.request(harness.Must(b.DepositPayload(b.voucher(), units, b.authorize(b.Deposit(units)))))
}

// pay verifies and settles, and returns the transaction if there was one.
func (b *channelBuyer) pay(request x402.Request) string {
	b.t.Helper()
	if verdict, err := b.facilitator().Verify(b.t.Context(), request); err != nil || !verdict.IsValid {
		b.t.Fatalf("/verify answered %+v, %v", verdict, err)
	}
	answer := b.settle(b.t, request, "")
	expectAnswers(b.t, []x402.SettleResponse{answer}, map[string]int{"": 1})
	return answer.Transaction
}

func (b *channelBuyer) call(times int) {
	b.t.Helper()
	for range times {
		if hash := b.pay(b.request(b.Payload(b.voucher()))); hash != "" {
			b.t.Fatalf("a voucher took transaction %s", hash)
		}
	}
}

func (b *channelBuyer) close() string {
	b.t.Helper()
	hash := b.pay(b.request(b.Payload(b.sign(channel.Amount{}))))
	b.tally.RefundNonce++
	return hash
}

// alone returns a call of the contract under the payer's own signature.
func (b *channelBuyer) alone(call channel.Call) xdr.TransactionEnvelope {
	return stellar.CallEnvelope(call.Args, b.authorize(call))
}

// paymentChannel makes a thousand calls, which come to redeemAt. It then closes the channel, and uses it again.
func (w *world) paymentChannel(t *testing.T, payer, payee *keypair.Full) {
	const calls = redeemAt / price
	exact := w.sell(t, "An exact payment", w.payment(t, payer, payee.Address()))
	b, since := w.newChannelBuyer(t, payer.Address(), payer, payee, price, 0), w.latest(t)
	opening := w.feeOf(t, "Opening a channel", b.pay(b.depositing(2*redeemAt)))
	b.call(calls - 1)
	redemption := w.feeOf(t, "Redeeming one channel", w.awaitTransfers(t, since, payee, redeemAt)[0])
	closing := w.feeOf(t, "Closing it with nothing owed", b.close())
	total := opening + redemption + closing
	t.Logf("%d calls cost %d stroops, which is %.1f exact payments", calls, total, harness.Ratio(total, exact))
	if total*20 > calls*exact {
		t.Error("that is more than a twentieth of their cost under exact")
	}

	w.feeOf(t, "Opening it again", b.pay(b.depositing(redeemAt)))
	w.feeOf(t, "Topping it up", b.pay(b.depositing(redeemAt)))
	b.call(3)
	w.feeOf(t, "Closing it and paying the seller", b.close())
	w.expectBalance(t, w.token, payee.Address(), funds+(calls+6)*price)
	w.expectBalance(t, w.token, payer.Address(), funds-(calls+6)*price)
}

// fullRedemption has as many channels come due together as one transaction carries.
func (w *world) fullRedemption(t *testing.T, payer, payee *keypair.Full) {
	const cost = redeemAt / channel.MaxClaims
	requests := make([]x402.Request, channel.MaxClaims)
	for i := range requests {
		requests[i] = w.newChannelBuyer(t, payer.Address(), payer, payee, cost, byte(i)).depositing(cost)
	}
	since := w.latest(t)
	expectAnswers(t, w.settleAll(t, requests, ""), map[string]int{"": len(requests)})
	hashes := w.awaitTransfers(t, since, payee, redeemAt)
	if w.feeOf(t, "Redeeming 32 channels", hashes[0]); len(hashes) > 1 {
		t.Errorf("it took %d transactions", len(hashes))
	}
}

// withdrawal has a smart account leave without Souk, which must pay the seller first.
func (w *world) withdrawal(t *testing.T, payer, payee *keypair.Full) {
	wallet := w.newFundedWallet(t, payer)
	b := w.newChannelBuyer(t, wallet, payer, payee, price, 0)
	w.feeOf(t, "A smart account's opening", b.pay(b.depositing(redeemAt)))
	b.call(2)
	send := func(what string, call channel.Call) {
		w.feeOf(t, what, w.include(t, sign(w.draft(t, payer, b.alone(call).Operations()[0]), payer)).TransactionHash)
	}
	send("Starting a withdrawal", b.InitiateWithdraw())
	if early := w.simulate(t, b.alone(b.FinalizeWithdraw())).Error; !strings.Contains(early, "#107") {
		t.Errorf("withdrawing before the delay has passed: %q", early)
	}
	await(t, "the delay", func() bool { return w.simulate(t, b.alone(b.FinalizeWithdraw())).Error == "" })
	if verdict, err := w.facilitator().Verify(t.Context(), b.request(b.Payload(b.voucher()))); err != nil || verdict.InvalidReason != x402.CodeWithdrawing {
		t.Errorf("a voucher during the withdrawal was answered %+v, %v", verdict, err)
	}
	send("Finishing it", b.FinalizeWithdraw())
	w.expectBalance(t, w.token, payee.Address(), funds+3*price)
	w.expectBalance(t, w.token, wallet, funds-3*price)
}

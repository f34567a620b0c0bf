package facilitator

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/internal/sandbox/soroban"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

func muxed(account string, id uint64) string {
	return stellar.MuxedAddress(stellar.MustAddress(account).Key(), id).String()
}

func envelopeOf(t *testing.T, request *x402.Request) (envelope xdr.TransactionEnvelope) {
	t.Helper()
	if err := xdr.SafeUnmarshalBase64(request.Payload.Transaction(), &envelope); err != nil {
		t.Fatal(err)
	}
	return envelope
}

// rewrapped returns the same authorization in another envelope, as anyone can make from the chain.
func rewrapped(t *testing.T, request *x402.Request) *x402.Request {
	t.Helper()
	envelope, other := envelopeOf(t, request), *request
	envelope.V1.Tx.Fee++
	other.Payload.Payload = x402.TransactionPayload(ledger.Base64(&envelope))
	return &other
}

func TestEveryKindOfPartySettles(t *testing.T) {
	w := newWorld(t)
	token := w.NewToken(soroban.Metadata{Name: "Token", Symbol: "TOKEN", Decimals: 7})
	r := w.start(w.accepting(token), w.accepting(w.XLM()))

	wallet, vault := w.NewSmartAccount(w.buyer.Address()), w.NewSmartAccount(w.seller)
	shared, cosigner := w.NewAccount(price).Address(), keypair.MustRandom()
	w.SetSigners(shared, 2, map[string]byte{w.buyer.Address(): 1, cosigner.Address(): 1})
	w.Mint(w.USDC(), wallet, price)
	w.Mint(token, w.buyer.Address(), price)

	for name, p := range map[string]sandboxtest.Payment{
		"account":            {},
		"ADDRESS_V2":         {V2: true},
		"multisig":           {From: shared, Cosigners: []*keypair.Full{cosigner}},
		"smart account":      {From: wallet},
		"muxed recipient":    {To: muxed(w.seller, 7)},
		"contract recipient": {To: vault},
		"XLM":                {Token: w.XLM()},
		"custom token":       {Token: token},
	} {
		request := w.request(p)
		terms := request.Requirements
		before := w.Balance(terms.Asset, terms.PayTo)
		payer := r.verifies(request, "").Payer
		c := r.pay(request)
		tx, _ := w.Transaction(c.Transaction)
		if got := w.Balance(terms.Asset, terms.PayTo) - before; got != price || tx.Hash != c.Transaction || tx.FeeSource != w.sponsor.Address() {
			t.Errorf("%s: moved %d in %+v", name, got, c.SettleResponse)
		}
		if c.Payer != payer || payer == "" || c.Network != stellar.Testnet.ID {
			t.Errorf("%s: verified %q, settled %+v", name, payer, c.SettleResponse)
		}
	}
}

func TestCopiesOnSeveralReplicasCostOneFeeAndGetOneSuccess(t *testing.T) {
	w, first := begin(t, channels(10))
	second, request := w.start(channels(10)), w.payment()
	var calls []*call
	for range 5 {
		calls = append(calls, first.call(request), second.call(request))
	}
	w.untilQueued(1)
	successes := 0
	for _, c := range calls {
		w.stepUntil("an answer", c.isDone)
		if c.Success {
			successes++
		} else {
			c.expect(x402.CodeAlreadySettled)
		}
		if c.Transaction != w.sponsored()[0].Hash {
			t.Errorf("a copy was told the hash %q", c.Transaction)
		}
	}
	if successes != 1 {
		t.Errorf("%d callers were told of success", successes)
	}
	w.expectLedger(1, 1)
	w.untilChannelsAreFree()
	second.verifies(request, x402.CodeNonceUsed)
}

func TestBurstIsConfirmedWithNoCallForEachPayment(t *testing.T) {
	const burst = 40
	w, r := begin(t, channels(burst))
	var calls []*call
	for range burst {
		calls = append(calls, r.call(w.request(sandboxtest.Payment{Payer: w.NewAccount(price)})))
	}
	w.untilQueued(burst)
	w.CloseLedger()
	for _, c := range calls {
		c.expect("")
	}
	w.expectLedger(burst, burst)
	if got := w.Stats().Calls; got["getTransaction"] != 0 || got["simulateTransaction"] != burst {
		t.Errorf("calls: %v", got)
	}
}

func TestChannelsGoToTheEarliestExpiry(t *testing.T) {
	w, r := begin(t, channels(1))
	first := r.send(w.payment())
	late, early := r.call(w.expiringIn(50)), r.call(w.expiringIn(40))
	waitfor.True(t, "both to queue", func() bool { return r.waiting() == 2 })
	for _, c := range []*call{first, early, late} {
		w.untilQueued(1)
		w.CloseLedger()
		c.expect("")
	}
	w.expectLedger(3, 3)
}

func TestUnsignedPaymentIsNeverSent(t *testing.T) {
	w, r := begin(t, channels(1))
	hurried := w.start(channels(1), with(func(c *NetworkConfig) { c.QueueTimeout = 2 * time.Second }))
	holder := r.send(w.payment())

	timedOut := w.payment()
	if c := hurried.call(timedOut).expect(x402.CodeChannelUnavailable); c.Transaction != "" {
		t.Errorf("a payment that was not sent has the hash %q", c.Transaction)
	}
	left := r.call(w.payment())
	waitfor.True(t, "the payment to queue", func() bool { return r.waiting() == 1 })
	left.hangUp()
	<-left.done

	holder.finish("")
	r.pay(timedOut)
	w.step()
	w.expectLedger(2, 2)
}

func TestRetryAfterPendingCollectsTheSuccess(t *testing.T) {
	w, r := begin(t)
	hasty := w.start(with(func(c *NetworkConfig) { c.AnswerTimeout = time.Millisecond }))
	request := w.payment()
	first := hasty.call(request).expect(x402.CodePending)
	hasty.verifies(request, x402.CodeInProgress)

	w.untilQueued(1)
	w.untilSettled(1)
	// However late the retry, and though the authorization has expired.
	w.CloseLedgers(70)
	r.verifies(request, "")
	r.verifies(rewrapped(t, request), x402.CodeNonceUsed)
	r.call(rewrapped(t, request)).expect(x402.CodeIdempotencyConflict)
	if c := r.call(request).expect(""); c.Transaction != first.Transaction {
		t.Errorf("pending in %q, settled in %q", first.Transaction, c.Transaction)
	}
	r.verifies(request, x402.CodeNonceUsed)
	hasty.call(request).expect(x402.CodeAlreadySettled)
	w.expectLedger(1, 1)
}

func TestUncollectedPaymentVerifiesForTenMinutes(t *testing.T) {
	w, r := begin(t)
	request := w.payment()
	c := r.send(request)
	c.hangUp()
	c.expect(x402.CodePending)
	w.untilSettled(1)
	w.exec(`UPDATE payments SET finished_at = now() - interval '9 minutes'`)
	r.verifies(request, "")
	w.exec(`UPDATE payments SET finished_at = now() - interval '11 minutes'`)
	r.verifies(request, x402.CodeNonceUsed)
	r.call(request).expect("")
}

func TestAnotherReplicaFinishesAfterACrash(t *testing.T) {
	w, crashed := begin(t)
	landed, unsent := w.payment(), w.payment()
	calls := []*call{crashed.send(landed)}
	w.SetFaults(failing("sendTransaction", sandbox.LostRequest))
	calls = append(calls, crashed.call(unsent))
	waitfor.True(t, "both to be stored", func() bool { return w.count(`transactions`) == 2 })
	crashed.stop()
	for _, c := range calls {
		c.hangUp()
		c.expect(x402.CodePending)
	}
	w.SetFaults(nil)
	w.CloseLedger()

	// A stock seller verifies first, and may do so before the new replica has looked at the chain.
	r := w.launch()
	waitfor.True(t, "the landed payment to verify", func() bool {
		response, _ := r.Verify(t.Context(), landed, access.Caller{}, "")
		return response.IsValid
	})
	r.call(landed).expect("")
	// Nobody asks after the other, and it is sent all the same.
	w.untilSettled(2)
	r.call(unsent).expect("")
	w.expectLedger(2, 2)
}

func TestIdempotencyKeyRepeatsTheAnswerToItsOwnerAlone(t *testing.T) {
	w, r := begin(t)
	request, seller := w.payment(), access.Caller{Subject: "key:seller"}
	first := r.callAs(request, seller, "secret")
	w.untilQueued(1)
	first.finish("")

	again := r.callAs(request, seller, "secret").expect("")
	var marked map[string]map[string]map[string]any
	w.check(x402.DecodeHeader(again.extensions, &marked))
	if !reflect.DeepEqual(again.SettleResponse, first.SettleResponse) || marked["souk"]["settlement"]["repeat"] != true || first.extensions != "" {
		t.Errorf("first %+v, then %+v with %v", first.SettleResponse, again.SettleResponse, marked)
	}
	r.callAs(request, seller, "another").expect(x402.CodeAlreadySettled)
	r.callAs(request, seller, "").expect(x402.CodeAlreadySettled)
	r.callAs(request, access.Caller{Subject: "key:stranger"}, "secret").expect(x402.CodeIdempotencyConflict)
}

func TestRivalThatWasNeverSentLeavesNoConflict(t *testing.T) {
	w, r := begin(t)
	r.call(w.request(sandboxtest.Payment{Nonce: 7, Amount: 1_000_000 * price})).expect(x402.CodeInsufficientFunds)
	r.pay(w.request(sandboxtest.Payment{Nonce: 7}))

	r.call(w.request(sandboxtest.Payment{Nonce: 7, Amount: 2 * price})).expect(x402.CodeIdempotencyConflict)
	w.expectLedger(1, 1)
}

func TestRepeatIsAnsweredDuringAnOutage(t *testing.T) {
	w, r := begin(t)
	request := w.payment()
	c := r.send(request)
	c.hangUp()
	w.untilSettled(1)
	w.SetFaults(func(sandbox.Request) sandbox.Fault { return sandbox.Unavailable })
	r.verifies(request, "")
	r.call(request).expect("")

	if response := r.verifies(w.payment(), x402.CodeUnexpectedVerify); !strings.Contains(response.InvalidMessage, "RPC") {
		t.Errorf("the message does not name the RPC: %s", response.InvalidMessage)
	}
}

func failing(method string, fault sandbox.Fault) func(sandbox.Request) sandbox.Fault {
	return func(request sandbox.Request) sandbox.Fault {
		if request.Method == method {
			return fault
		}
		return sandbox.NoFault
	}
}

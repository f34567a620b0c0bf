package facilitator

import (
	"cmp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/facilitator/upto"
	"github.com/souk402/souk/facilitator/upto/contract"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

const ceiling = 5 * price

var (
	nobody  = access.Caller{}
	shopKey = access.Caller{Subject: "key:shop"}
)

func metering(settlingKeys ...*keypair.Full) option {
	return with(func(c *NetworkConfig) {
		c.Serve(upto.Scheme{})
		c.Sponsor.SettlingKeys = settlingKeys
	})
}

// startMetered starts a replica that serves upto too, through a contract that is deployed already.
func (w *world) startMetered(options ...option) *replica {
	w.t.Helper()
	w.Install(w.sponsor.Address(), contract.Wasm)
	return w.start(append([]option{metering()}, options...)...)
}

// authorization returns an upto payment on this replica's terms. It defaults to the world's buyer and seller.
func (r *replica) authorization(p sandboxtest.Payment) *x402.Request {
	w := r.world
	p.Payer, p.To, p.Amount = cmp.Or(p.Payer, w.buyer), cmp.Or(p.To, w.seller), cmp.Or(p.Amount, ceiling)
	p.Token, p.Expiry = w.USDC(), cmp.Or(p.Expiry, w.Latest().Sequence+60)
	return new(sandboxtest.Upto(w.t, p, r.Supported().Kinds[1].Extra))
}

func charging(request *x402.Request, amount int64) *x402.Request {
	return new(sandboxtest.Charging(*request, amount))
}

type verifyExtra struct {
	ExpiresInSeconds int    `json:"expiresInSeconds"`
	Repeat           bool   `json:"repeat"`
	ChargedAmount    string `json:"chargedAmount"`
}

func (r *replica) verifiesAs(request *x402.Request, caller access.Caller, idempotencyKey, code string) (extra verifyExtra) {
	r.world.t.Helper()
	response, _ := r.Verify(r.world.t.Context(), request, caller, idempotencyKey)
	if response.InvalidReason != code {
		r.world.t.Fatalf("got %+v, want code %q", response, code)
	}
	if response.IsValid {
		r.world.check(json.Unmarshal(response.Extra, &extra))
	}
	return extra
}

// held returns a new payment that this caller has verified.
func (r *replica) held(caller access.Caller, idempotencyKey string) *x402.Request {
	r.world.t.Helper()
	request := r.authorization(sandboxtest.Payment{})
	r.verifiesAs(request, caller, idempotencyKey, "")
	return request
}

func TestASellerChargesLessThanTheCeiling(t *testing.T) {
	w := newWorld(t)
	r := w.startMetered()
	wallet := w.NewSmartAccount(w.buyer.Address())
	w.Mint(w.USDC(), wallet, ceiling)
	for _, p := range []sandboxtest.Payment{{}, {V2: true}, {From: wallet}, {To: stellar.MuxedAddress(stellar.MustAddress(w.seller).Key(), 7).String()}} {
		request := r.authorization(p)
		if extra := r.verifiesAs(request, nobody, "secret", ""); extra.Repeat || extra.ExpiresInSeconds > 60*5 {
			t.Errorf("got %+v", extra)
		}
		answer := r.callAs(charging(request, price), nobody, "secret").finish("")
		sale, err := LoadSale(t.Context(), w.db, w.record(request).ID)
		w.check(err)
		if charge := strconv.Itoa(price); answer.Amount != charge || sale.Amount != charge || sale.Requirements.Amount != strconv.Itoa(ceiling) {
			t.Errorf("got %+v and %+v", answer.SettleResponse, sale)
		}
	}
	w.expectLedger(4, 4)
}

func TestOnlyTheClaimantChoosesTheCharge(t *testing.T) {
	w := newWorld(t)
	r, other := w.startMetered(), w.start(metering())
	r.verifiesAs(r.authorization(sandboxtest.Payment{}), nobody, "", x402.CodeSecretMissing)

	for _, seller := range []struct {
		caller               access.Caller
		verifyKey, settleKey string
	}{{nobody, "secret", "secret"}, {shopKey, "", ""}, {shopKey, "", "added at /settle"}, {shopKey, "secret", "secret"}} {
		request := r.held(seller.caller, seller.verifyKey)
		// The buyer tries on another replica, with no secret, a made-up one, and a key of its own.
		for key, buyer := range map[string]access.Caller{"": nobody, "guess": nobody, "secret": {Subject: "key:buyer"}} {
			if key != "" {
				other.verifiesAs(request, buyer, key, x402.CodeAlreadyClaimed)
			}
			for _, amount := range []int64{0, 1, ceiling} {
				other.callAs(charging(request, amount), buyer, key).expect(x402.CodeNotClaimant)
			}
		}
		other.callAs(charging(request, ceiling+1), seller.caller, seller.settleKey).expect(x402.CodeExceedsCeiling)
		other.callAs(charging(request, price), seller.caller, seller.settleKey).finish("")
		for _, amount := range []int64{0, price + 1} {
			r.callAs(charging(request, amount), seller.caller, seller.settleKey).expect(x402.CodeIdempotencyConflict)
		}
		r.verifiesAs(request, seller.caller, seller.verifyKey, x402.CodeNonceUsed)
	}
	w.expectLedger(4, 4)
}

func TestABuyerWhoCallsFirstGetsNoWorkDone(t *testing.T) {
	w := newWorld(t)
	r, other := w.startMetered(), w.start(metering())
	verified := r.held(nobody, "the buyer's")
	other.verifiesAs(verified, shopKey, "", x402.CodeAlreadyClaimed)

	settled := r.authorization(sandboxtest.Payment{})
	r.callAs(charging(settled, 0), nobody, "the buyer's").expect(x402.CodeNotClaimant)
	r.callAs(charging(settled, 1), nobody, "the buyer's").expect(x402.CodeNotClaimant)
	inFlight := r.send(settled)
	if verdict, _ := other.Verify(t.Context(), settled, shopKey, ""); verdict.IsValid {
		t.Error("a payment in flight was claimed")
	}
	inFlight.finish("")
	w.expectLedger(ceiling/price, 1)
}

func TestOnlyAnIdempotencyKeyVerifiesTwice(t *testing.T) {
	w := newWorld(t)
	r := w.startMetered()
	r.verifiesAs(r.held(shopKey, ""), shopKey, "", x402.CodeAlreadyClaimed)
	request := r.held(shopKey, "first")
	r.verifiesAs(request, shopKey, "second", x402.CodeAlreadyClaimed)
	if extra := r.verifiesAs(request, shopKey, "first", ""); !extra.Repeat {
		t.Errorf("got %+v", extra)
	}

	r.uncollected(charging(request, price), shopKey, "first")
	r.verifiesAs(request, shopKey, "", x402.CodeNonceUsed)
	if extra := r.verifiesAs(request, shopKey, "first", ""); extra.ChargedAmount != strconv.Itoa(price) {
		t.Errorf("got %+v", extra)
	}
	r.callAs(charging(request, price), shopKey, "first").expect("")
}

func TestAZeroChargeSendsNothingAndHasOneSuccess(t *testing.T) {
	w := newWorld(t)
	r := w.startMetered()
	request := r.held(shopKey, "")
	var calls []*call
	for range 8 {
		calls = append(calls, r.callAs(charging(request, 0), shopKey, ""))
	}
	type answer struct{ code, amount, transaction string }
	answers := map[answer]int{}
	for _, c := range calls {
		<-c.done
		answers[answer{c.ErrorReason, c.Amount, c.Transaction}]++
	}
	if answers[answer{amount: "0"}] != 1 || answers[answer{code: x402.CodeAlreadySettled}] != 7 {
		t.Errorf("got %v", answers)
	}
	r.verifiesAs(request, shopKey, "", x402.CodeNonceUsed)
	r.callAs(charging(request, price), shopKey, "").expect(x402.CodeIdempotencyConflict)
	r.call(request).expect(x402.CodeNotClaimant)

	keyed := charging(r.held(nobody, "secret"), 0)
	first, again := r.callAs(keyed, nobody, "secret").expect(""), r.callAs(keyed, nobody, "secret").expect("")
	if x402.ReadExtensionResponses(first.extensions).Souk.Settlement.Repeat || !x402.ReadExtensionResponses(again.extensions).Souk.Settlement.Repeat {
		t.Error("only the second success should be marked as a repeat")
	}
	if w.Queued() > 0 || w.count(`payments`) > 0 {
		t.Error("a zero charge was stored or sent")
	}
}

func TestAZeroAndAChargeAtOnceHaveOneSuccess(t *testing.T) {
	w := newWorld(t)
	r, paid := w.startMetered(), 0
	for range 6 {
		request := r.held(shopKey, "")
		charge, zero := r.callAs(request, shopKey, ""), r.callAs(charging(request, 0), shopKey, "")
		w.stepUntil("both answers", func() bool { return zero.isDone() && charge.isDone() })
		if zero.Success == charge.Success {
			t.Fatalf("got %+v and %+v", zero.SettleResponse, charge.SettleResponse)
		}
		if charge.Success {
			paid++
		}
	}
	w.expectLedger(paid*ceiling/price, paid)
}

func TestOnlyPayableAuthorizationsAreHeldAndOnlyUntilTheyExpire(t *testing.T) {
	w := newWorld(t)
	r := w.startMetered()
	forged := r.authorization(sandboxtest.Payment{From: w.buyer.Address(), Payer: keypair.MustRandom(), Nonce: 7})
	r.verifiesAs(forged, nobody, "forger", x402.CodeInvalidSignature)
	r.call(forged).expect(x402.CodeInvalidSignature)
	r.verifiesAs(r.authorization(sandboxtest.Payment{Amount: 1001 * price}), shopKey, "", x402.CodeInsufficientFunds)
	r.verifiesAs(charging(r.authorization(sandboxtest.Payment{}), 0), shopKey, "", x402.CodeAcceptedMismatch)
	expiry := w.Latest().Sequence + 9
	r.verifiesAs(r.authorization(sandboxtest.Payment{Nonce: 7, Expiry: expiry}), shopKey, "", "")
	for i, want := range []int{1, 0} {
		w.check(r.store.PruneHolds(t.Context(), r.id, expiry+uint32(i)))
		if got := w.count(`holds`); got != want {
			t.Errorf("%d ledgers after the expiry there are %d holds", i, got)
		}
	}
}

func TestAChargeUnderTheMinimumLeavesTheClaim(t *testing.T) {
	w := newWorld(t)
	r := w.startMetered(with(func(c *NetworkConfig) { c.Assets = withMinimums(c.Assets) }))
	request := r.held(shopKey, "")
	r.callAs(charging(request, price-1), shopKey, "").expect(x402.CodeAmountOutOfRange)
	r.callAs(charging(request, 0), shopKey, "").expect("")
}

func TestAChargeIsProvedAfterACrash(t *testing.T) {
	w := newWorld(t)
	crashed := w.startMetered()
	request := charging(crashed.held(shopKey, ""), price)
	crashed.callAs(request, shopKey, "")
	w.untilQueued(1)
	crashed.stop()
	for range 2 * maxLag { // Too long ago for the events of recent ledgers.
		w.CloseLedger()
	}
	if answer := w.start(metering()).callAs(request, shopKey, "").finish(""); answer.Amount != strconv.Itoa(price) {
		t.Errorf("got %+v", answer.SettleResponse)
	}
	w.expectLedger(1, 1)
}

func TestTheTransferEventCorrectsTheAmountOfALostClaim(t *testing.T) {
	w := newWorld(t)
	r := w.startMetered()
	request := r.held(nobody, "secret")
	r.callAs(charging(request, price), nobody, "secret")
	w.untilQueued(1)
	r.stop()
	// As if a failover had lost the claim, and a repeat for another amount had taken its place.
	w.exec(`UPDATE payments SET amount = amount * 2`)
	r = w.start(metering())
	if answer := r.callAs(charging(request, 2*price), nobody, "secret").finish(x402.CodeIdempotencyConflict); w.record(request).Amount != strconv.Itoa(price) {
		t.Errorf("got %+v and %+v", answer.SettleResponse, w.record(request))
	}
	r.callAs(charging(request, price), nobody, "secret").expect("")
	w.expectLedger(1, 1)
}

func TestAPayerWhoSpendsItsNonceOnLessHasNotPaid(t *testing.T) {
	w := newWorld(t)
	r := w.startMetered()
	request := r.authorization(sandboxtest.Payment{Nonce: 7})
	pending := r.sendNowhere(request)
	w.land(w.request(sandboxtest.Payment{Nonce: 7, Amount: 1}))
	pending.finish(x402.CodeNonceUsed)
}

func TestTheSettlingKeyRotatesWithPaymentsInFlight(t *testing.T) {
	w := newWorld(t)
	old, fresh := w.NewAccount(0), keypair.MustRandom()
	w.Install(w.sponsor.Address(), contract.Wasm)
	before := w.start(metering(old), channels(3))
	verified, sent, tooLate := before.held(shopKey, ""), charging(before.held(shopKey, ""), price), before.held(shopKey, "")

	during := w.start(metering(fresh, old), channels(3))
	if extra := during.Supported().Kinds[1].Extra; !strings.Contains(string(extra), fresh.Address()) {
		t.Errorf("/supported has %s", extra)
	}
	during.callAs(charging(verified, price), shopKey, "").finish("")
	before.callAs(sent, shopKey, "")
	w.untilQueued(1)
	before.stop()
	during.stop()

	after := w.start(metering(fresh), channels(3))
	after.callAs(sent, shopKey, "").finish("")
	after.callAs(tooLate, shopKey, "").expect(x402.CodeWrongFacilitator)
	after.callAs(charging(after.held(shopKey, ""), price), shopKey, "").finish("")
	w.expectLedger(3, 3)
	if got := w.count(`payments WHERE state = $1`, store.Settled); got != 3 {
		t.Errorf("%d payments settled", got)
	}
}

func TestAMovedTransactionIsSignedByItsSettlingAccountAgain(t *testing.T) {
	w := newWorld(t)
	r := w.startMetered()
	request := r.authorization(sandboxtest.Payment{})
	pending := r.sendNowhere(request)
	w.EditAccount(w.stored().SourceAccount().ToAccountId().Address(), func(account *xdr.AccountEntry) { account.SeqNum++ })
	w.SetFaults(nil)
	pending.finish("")
	w.expectLedger(ceiling/price, 1)
}

// A stream is served before it is settled, so each of these would be free.
func TestNoWorkStartsForAPaymentThatWouldNotBeSent(t *testing.T) {
	w := newWorld(t)
	r, other := w.startMetered(), w.start(metering())

	poor := access.Caller{Subject: "key:poor", HourlyFeeBudget: 1}
	overBudget := r.authorization(sandboxtest.Payment{})
	r.verifiesAs(overBudget, poor, "", x402.CodeCallerBudgetExhausted)
	r.verifiesAs(overBudget, shopKey, "", "")

	payer := w.NewAccount(ceiling)
	inFlight := other.send(w.request(sandboxtest.Payment{Payer: payer, Nonce: 7}))
	r.verifiesAs(r.authorization(sandboxtest.Payment{Payer: payer}), shopKey, "", x402.CodePayerRateLimited)
	r.verifiesAs(r.authorization(sandboxtest.Payment{Payer: payer, Nonce: 7}), shopKey, "", x402.CodeInProgress)
	inFlight.finish("")

	// The chain forgets a nonce long before the database does.
	w.exec(`UPDATE payments SET nonce = 8`)
	r.verifiesAs(r.authorization(sandboxtest.Payment{Payer: payer, Nonce: 8, Amount: price}), shopKey, "", x402.CodeNonceUsed)

	w.exec(`UPDATE payments SET blamed = payer, blamed_at = now()`)
	strict := w.start(metering(), with(func(c *NetworkConfig) { c.FailureLimit = 1 }))
	strict.verifiesAs(r.authorization(sandboxtest.Payment{Payer: payer, Amount: price}), shopKey, "", x402.CodePayerCooldown)
}

func TestOneBalanceStartsNoMoreWorkThanItCanPayFor(t *testing.T) {
	w := newWorld(t)
	replicas, payer := []*replica{w.startMetered(), w.start(metering())}, w.NewAccount(3*ceiling)
	r, valid := replicas[0], make(chan *x402.Request, 20)
	var calls sync.WaitGroup
	for i := range cap(valid) {
		request := r.authorization(sandboxtest.Payment{Payer: payer})
		calls.Go(func() {
			if response, _ := replicas[i%2].Verify(t.Context(), request, shopKey, ""); response.IsValid {
				valid <- request
			} else if response.InvalidReason != x402.CodePayerRateLimited {
				t.Errorf("got %+v", response)
			}
		})
	}
	if calls.Wait(); len(valid) != 3 {
		t.Fatalf("%d payments are valid", len(valid))
	}

	// A ceiling is free again once it is waived, or has expired.
	if response, _ := r.Settle(t.Context(), charging(<-valid, 0), shopKey, ""); !response.Success {
		t.Fatalf("got %+v", response)
	}
	r.verifiesAs(r.authorization(sandboxtest.Payment{Payer: payer}), shopKey, "", "")
	r.verifiesAs(r.authorization(sandboxtest.Payment{Payer: payer}), shopKey, "", x402.CodePayerRateLimited)
	w.CloseLedgers(60)
	r.verifiesAs(r.authorization(sandboxtest.Payment{Payer: payer, Amount: 3 * ceiling}), shopKey, "", "")
}

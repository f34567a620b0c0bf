package batch

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
	"github.com/souk402/souk/sdk/x402"
)

// risks returns what an alert would be told of each channel that owes.
func (w *world) risks() (risks []string) {
	for _, a := range w.owing() {
		risks = append(risks, a.risk(w.now()))
	}
	return risks
}

func (w *world) owing() []*account {
	accounts, err := listAccounts(w.t.Context(), w.db, stellar.Testnet.ID, isOwing)
	w.check(err)
	return accounts
}

func (w *world) payouts() int {
	return w.count(`payments WHERE pay_to = $1 AND state = 'settled'`, w.seller.Address())
}

func TestChannelsAreRedeemedByValueInOneTransaction(t *testing.T) {
	w := newWorld(t)
	w.settings.RedeemAt = "0.005"
	r := w.start()
	w.start()
	buyers := make([]*buyer, 4)
	var opening sync.WaitGroup
	for i := range buyers {
		opening.Go(func() { buyers[i] = r.open() })
	}
	opening.Wait()
	if w.count(`payment_channels WHERE payout_nonce IS NOT NULL`)+w.payouts() != 0 {
		t.Fatal("a redemption began before it was due")
	}
	r.pay(buyers[0].call())
	w.untilRedeemed(5, 5*price)
	if w.payouts() != 1 {
		t.Errorf("two replicas made %d redemptions", w.payouts())
	}
}

func TestAWithdrawalIsSeenAndOutrun(t *testing.T) {
	w := newWorld(t)
	w.settings.RedeemEverySeconds = 1 << 30
	r := w.start()
	b := r.open()
	b.terms.MaxTimeoutSeconds = 3600
	inFlight := r.verify(b.call())
	b.alone(b.InitiateWithdraw())
	w.pass(time.Minute)
	w.untilRedeemed(1, price)

	r.invalid(b.call(), x402.CodeWithdrawing)
	r.invalid(b.call().depositing(deposit), x402.CodeWithdrawing)
	r.settle(inFlight)
	w.pass(24 * time.Hour / 16)
	w.untilRedeemed(2, 2*price)

	r.stop()
	w.pass(24 * time.Hour)
	<-w.NextClose()
	b.alone(b.FinalizeWithdraw())
	if b.balance() != funds-2*price {
		t.Errorf("the buyer left with %d", b.balance())
	}
}

func TestABlindFacilitatorStopsInTime(t *testing.T) {
	w, r, b := begin(t)
	r.cutOff()
	r.pay(b.call())
	if risks := w.risks(); !slices.Equal(risks, []string{""}) {
		t.Errorf("the risks are %q at once", risks)
	}

	b.alone(b.InitiateWithdraw())
	w.pass(6*time.Hour - time.Minute)
	if risks := w.risks(); !slices.Equal(risks, []string{riskUnread}) {
		t.Errorf("the risks are %q", risks)
	}
	b.terms.MaxTimeoutSeconds = 3600
	slow, tooSlow := r.verify(b.call()), r.verify(b.call())
	w.pass(time.Minute)
	r.settle(slow.charging(1))
	r.invalid(b.call(), x402.CodeChannelUnread)
	w.pass(6 * time.Hour)
	r.unsettled(tooSlow, x402.CodeChannelUnread)

	r.node.SetFaults(nil)
	w.untilRedeemed(3, 2*price+1)
}

func TestChargesAreForfeitedOnlyAfterTheWholeDelay(t *testing.T) {
	w, r, b := begin(t)
	r.stop()
	b.alone(b.InitiateWithdraw())
	w.pass(24 * time.Hour)
	<-w.NextClose()
	b.alone(b.FinalizeWithdraw())

	r = w.start()
	w.until(`channel_sales WHERE state = 'forfeited'`)
	// The next deposit does not pay for what was lost.
	b.tally = channel.NewTally(b.onChain())
	r.pay(b.call().depositing(deposit))
	r.pay(b.refund())
	w.untilRedeemed(1, price)
}

func TestAnotherReplicaFinishesARedemption(t *testing.T) {
	w, r, _ := begin(t)
	r.holdBack()
	w.pass(10 * time.Minute)
	w.until(`payments WHERE state = 'pending'`)
	r.stop()
	w.start()
	w.untilRedeemed(1, price)
	if w.payouts() != 1 {
		t.Errorf("%d redemptions landed", w.payouts())
	}
}

func TestFailingRefundsCannotHoldOffARedemption(t *testing.T) {
	w := newWorld(t)
	w.settings.RedeemEverySeconds = 1 << 30
	r := w.start()
	b := r.open()
	// The buyer's trustline fills after each simulation of a refund, so that the refund fails on chain.
	r.node.SetFaults(func(request sandbox.Request) sandbox.Fault {
		if request.Method == "sendTransaction" {
			w.SetLimit(w.USDC(), b.key.Address(), b.balance())
		}
		return sandbox.NoFault
	})
	if failed := r.trySettle(b.refund()); failed.Success || failed.Transaction == "" {
		t.Fatalf("got %+v, want a failure on chain", failed)
	}
	if w.count(`payments WHERE blamed = $1`, w.seller.Address()) != 0 {
		t.Error("the seller is blamed for the buyer's trustline")
	}
	waitfor.True(t, "a redemption between refunds", func() bool {
		r.trySettle(b.refund())
		return w.payouts() == 1
	})
	w.untilRedeemed(1, price)
}

func TestASellerThatCannotBePaidIsTriedAgain(t *testing.T) {
	w, _, _ := begin(t)
	w.SetLimit(w.USDC(), w.seller.Address(), 1)
	w.pass(10 * time.Minute)
	w.until(`payment_channels WHERE failed_payouts > 0`)
	w.SetLimit(w.USDC(), w.seller.Address(), funds)
	w.untilRedeemed(1, price)
}

func TestASellerRedeemsAlone(t *testing.T) {
	w, r, b := begin(t)
	r.settle(r.verify(b.call()).charging(1))
	gone := r.open()
	export, err := Export(t.Context(), w.db, stellar.Testnet, w.seller.Address())
	w.check(err)
	r.pay(gone.refund())
	r.stop()

	// A hostile facilitator's export may have anything.
	forged, foreign := export.Vouchers[0], export.Vouchers[0]
	forged.TotalClaimed, foreign.Contract = channel.Units(deposit), stellar.MustAddress(w.USDC())
	export.Vouchers = append(export.Vouchers, forged, foreign, export.Vouchers[0])
	rpc, err := stellarrpc.New(w.Passphrase(), w.URL)
	w.check(err)
	sender := stellarrpc.Sender{RPC: rpc, Network: stellar.Testnet, Key: w.seller}
	paid, err := export.Redeem(t.Context(), sender)
	if problems, _ := err.(interface{ Unwrap() []error }); len(paid) != 1 || paid[0].Amount.String() != "10001" || problems == nil || len(problems.Unwrap()) != 3 {
		t.Fatalf("got %+v, %v", paid, err)
	}
	export.Vouchers = export.Vouchers[:2]
	if paid, err := export.Redeem(t.Context(), sender); paid != nil || err != nil {
		t.Errorf("a second time: got %+v, %v", paid, err)
	}

	r = w.start()
	w.pass(time.Minute)
	w.untilRedeemed(3, 2*price+1)
	r.pay(b.call())
	if w.count(`channel_sales WHERE state = 'earned' AND resource IS NOT NULL`) != 1 {
		t.Error("the next call's row does not name its resource")
	}
}

func TestASaleNamesOnlyTheTransactionThatCarriedIt(t *testing.T) {
	w, r, b := begin(t)
	payBothRoutes := func() {
		other := b.call()
		other.url += "/other"
		r.pay(other)
		r.pay(b.call())
	}
	payBothRoutes()
	stale, err := Export(t.Context(), w.db, stellar.Testnet, w.seller.Address())
	w.check(err)
	payBothRoutes()
	rpc, err := stellarrpc.New(w.Passphrase(), w.URL)
	w.check(err)
	_, err = stale.Redeem(t.Context(), stellarrpc.Sender{RPC: rpc, Network: stellar.Testnet, Key: w.seller})
	w.check(err)

	w.pass(time.Minute)
	w.until(`channel_sales WHERE state = 'redeemed'`)
	if redeemed, earned := w.sales("redeemed"), w.sales("earned"); redeemed != [2]int64{3, 3 * price} || earned != [2]int64{2, 2 * price} {
		t.Errorf("the books have %v redeemed and %v earned", redeemed, earned)
	}
	payBothRoutes()
	w.pass(10 * time.Minute)
	w.untilRedeemed(7, 7*price)
	if w.count(`(SELECT FROM channel_sales GROUP BY transaction_hash, transferred HAVING sum(amount) = transferred) AS whole`) != 1 {
		t.Error("the sales that name the redemption do not add up to its transfer")
	}
	if w.count(`channel_sales WHERE resource IS NULL OR id NOT IN (TABLE payment_changes)`) != 0 {
		t.Error("a sale is unnamed, or would not reach the books")
	}
}

func TestAnArchivedChannelIsRedeemed(t *testing.T) {
	w, _, b := begin(t)
	w.EditEntry(b.Key(), func(entry *ledger.Entry) { entry.LiveUntil = 1 })
	w.pass(10 * time.Minute)
	w.untilRedeemed(1, price)
}

func TestChannelsAreRedeemedAfterTheKeysChange(t *testing.T) {
	w := newWorld(t)
	w.settlers = []*keypair.Full{w.NewAccount(0)}
	r := w.start()
	b := r.open()
	r.stop()

	w.sponsor, w.settlers = keypair.MustRandom(), append([]*keypair.Full{w.NewAccount(0)}, w.settlers...)
	w.Fund(w.sponsor.Address())
	w.Install(w.sponsor.Address(), Scheme{}.Wasm())
	_, err := w.db.Exec(t.Context(), `DELETE FROM channels`) // as `souk channels close --all` does
	w.check(err)
	w.start().invalid(b.call(), x402.CodeAuthorizerMismatch)
	w.pass(10 * time.Minute)
	w.untilRedeemed(1, price)
}

func TestAWithdrawalIsOutrunWhenRedemptionsHaveSpentTheirFees(t *testing.T) {
	w := newWorld(t)
	w.hourlyFees = 100_000_000
	b := w.start().open()
	_, err := w.db.Exec(t.Context(), `INSERT INTO fee_spending (network, minute, subject, costly, stroops) VALUES ($1, now(), $2, false, $3)`,
		stellar.Testnet.ID, redeemer+" other-sellers", w.hourlyFees/2)
	w.check(err)
	w.pass(10 * time.Minute)
	w.until(`payment_channels WHERE failed_payouts > 0`)

	b.alone(b.InitiateWithdraw())
	w.pass(time.Minute)
	w.untilRedeemed(1, price)
}

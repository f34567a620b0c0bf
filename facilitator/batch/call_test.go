package batch

import (
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/internal/platform/retry"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

func TestAVoucherHasOneSuccessOnAnyReplica(t *testing.T) {
	w, r, b := begin(t)
	replicas := []*replica{r, w.start()}
	raced := b.call()
	var valid, settled atomic.Int32
	var racers sync.WaitGroup
	for i := range 16 {
		racers.Go(func() {
			if replicas[i%2].tryVerify(raced).IsValid {
				valid.Add(1)
			}
			if answer := replicas[i%2].trySettle(raced); answer.Success {
				settled.Add(1)
			} else if answer.ErrorReason != x402.CodeAlreadySettled {
				t.Errorf("a loser was told %+v", answer)
			}
		})
	}
	racers.Wait()
	if valid.Load() != 1 || settled.Load() != 1 {
		t.Errorf("%d were valid and %d settled", valid.Load(), settled.Load())
	}

	keyed := r.verify(b.call().keyed("secret"))
	if again := replicas[1].tryVerify(keyed.withoutPendingID()); !decode[channel.Verified](t, again.Extra).Repeat {
		t.Errorf("the same key verified again and was told %+v", again)
	}
	r.settle(keyed.charging(7))
	if again := replicas[1].trySettle(keyed.charging(7)); !again.Success || decode[channel.Receipt](t, again.Extra).Charged.String() != "7" {
		t.Errorf("a lost success was asked for again: %+v", again)
	}
	r.unsettled(keyed.charging(8), x402.CodeIdempotencyConflict)
	r.unsettled(keyed.charging(7).keyed("another"), x402.CodeAlreadySettled)
	r.invalid(keyed.withoutPendingID(), x402.CodeVoucherUsed)
	if earned := w.sales("earned"); earned != [2]int64{3, 2*price + 7} {
		t.Errorf("the books have %v", earned)
	}
}

func TestOnlyTheVerifierLowersOrCancelsACharge(t *testing.T) {
	w, r, b := begin(t)
	keyless := r.verify(b.call())
	r.unsettled(keyless.withoutPendingID().charging(1), x402.CodePendingIDMismatch)
	r.unsettled(keyless.withoutPendingID().cancelled(), x402.CodePendingIDMismatch)
	r.unsettled(keyless.charging(price+1), x402.CodeChargeTooHigh)
	if receipt := decode[channel.Receipt](t, r.settle(keyless.cancelled()).Extra); !receipt.Charged.IsZero() || !receipt.State.Reserved.IsZero() {
		t.Errorf("a cancelled call has the receipt %+v", receipt)
	}
	r.unsettled(keyless, x402.CodeAlreadySettled)

	shop := b.call()
	shop.caller = access.Caller{Subject: "key:shop", Network: stellar.Testnet.ID}
	r.verify(shop)
	stranger := shop
	stranger.caller = access.Caller{}
	r.unsettled(stranger, x402.CodePendingIDMismatch)
	r.settle(shop.keyed("added at settle").charging(5))

	unverified := b.call()
	r.unsettled(unverified.charging(1), x402.CodePendingIDMismatch)
	r.settle(unverified)
	if earned := w.sales("earned"); earned != [2]int64{3, 2*price + 5} {
		t.Errorf("the books have %v", earned)
	}
}

func TestParallelCallsShareAChannelUpToItsBalance(t *testing.T) {
	w, r, b := begin(t)
	replicas := []*replica{r, w.start()}
	var paid atomic.Int64
	var calls sync.WaitGroup
	for i := range 150 {
		p := b.call()
		calls.Go(func() {
			verified := replicas[i%2].tryVerify(p)
			if verified.IsValid && replicas[(i+1)%2].trySettle(p).Success {
				paid.Add(1)
			} else if verified.InvalidReason != x402.CodeExceedsBalance {
				t.Errorf("call %d: %+v", i, verified)
			}
		})
	}
	calls.Wait()
	if paid.Load() != 99 {
		t.Errorf("%d calls were paid, and the channel had room for 99", paid.Load())
	}
	w.pass(10 * time.Minute)
	w.untilRedeemed(100, deposit)
}

func TestRefusedVouchersCostNothing(t *testing.T) {
	w, r, b := begin(t)
	stranger := stellar.MustAddress(keypair.MustRandom().Address())
	resigned := func(change func(*channel.Voucher)) func(*payment) {
		return func(p *payment) {
			change(&p.Voucher)
			p.Voucher = b.session.Sign(p.Voucher)
		}
	}
	// The buyer and the seller agree on other terms than the facilitator's.
	agreed := func(change func(*channel.Extra)) func(*payment) {
		return func(p *payment) {
			extra := decode[channel.Extra](t, b.terms.Extra)
			change(&extra)
			other := &buyer{world: w, session: b.session, terms: b.terms}
			other.terms.Extra = extra.JSON()
			other.Channel, _ = channel.For(other.terms, b.Payer, b.PayerAuthorizer, channel.Salt{})
			*p = other.call()
		}
	}
	signedAt := func(offset time.Duration) func(*payment) {
		return resigned(func(v *channel.Voucher) { v.CallID = channel.NewCallID(time.Now().Add(offset), channel.Units(price)) })
	}
	for code, changes := range map[string][]func(*payment){
		x402.CodeVoucherPayload: {
			func(p *payment) { p.Type = channel.TypeRefund },
			resigned(func(v *channel.Voucher) { v.CallID = channel.NewCallID(time.Now(), channel.Units(price-1)) }),
		},
		x402.CodeUnexpectedPendingID: {func(p *payment) { p.PendingID = "00" }},
		x402.CodeUnexpectedCancel:    {func(p *payment) { p.Cancel = true }, func(p *payment) { *p = p.cancelled() }},
		x402.CodeAcceptedMismatch:    {func(p *payment) { *p = p.charging(1) }},
		x402.CodeTokenMismatch:       {func(p *payment) { p.Config.Token = stellar.MustAddress(w.XLM()) }},
		x402.CodeReceiverMismatch:    {func(p *payment) { p.Config.Receiver = stranger }},
		x402.CodeAuthorizerMismatch: {
			func(p *payment) { p.Config.ReceiverAuthorizer = stranger },
			agreed(func(e *channel.Extra) { e.ReceiverAuthorizer = stranger }),
			agreed(func(e *channel.Extra) { e.Contract = channel.Address(stellar.Testnet, stranger) }),
		},
		x402.CodeDelayMismatch:     {func(p *payment) { p.Config.WithdrawDelay++ }, agreed(func(e *channel.Extra) { e.WithdrawDelay-- })},
		x402.CodeChannelIDMismatch: {func(p *payment) { p.Config.Salt[0] = 1 }},
		x402.CodeVoucherSignature:  {func(p *payment) { p.Voucher.MaxClaimable = channel.Units(deposit) }},
		x402.CodeVoucherExpired:    {signedAt(-3 * time.Minute), signedAt(3 * time.Minute)},
		x402.CodeCumulativeMismatch: {
			resigned(func(v *channel.Voucher) { v.MaxClaimable = channel.Units(2*price - 1) }),
			resigned(func(v *channel.Voucher) { v.RefundNonce++ }),
		},
		x402.CodeExceedsBalance: {
			resigned(func(v *channel.Voucher) { v.MaxClaimable = channel.Units(deposit + 1) }),
			agreed(func(e *channel.Extra) { e.WithdrawDelay++ }), // a channel that does not exist
		},
		x402.CodeDepositTooSmall: {func(p *payment) { *p = p.depositing(deposit - 1) }},
		x402.CodeDepositPayload: {func(p *payment) {
			*p = p.depositing(deposit)
			p.Deposit.Amount = channel.Units(2 * deposit)
		}},
		x402.CodeInsufficientFunds: {func(p *payment) { *p = p.depositing(funds) }},
	} {
		for _, change := range changes {
			p := b.call()
			p.refused()
			change(&p)
			r.invalid(p, code)
		}
	}
	if calls, channels := w.count(`voucher_calls`), w.count(`payment_channels`); calls != 1 || channels != 1 {
		t.Errorf("%d calls and %d channels are stored", calls, channels)
	}

	b.terms.MaxTimeoutSeconds = math.MaxInt32
	r.pay(b.call())
}

func TestRefusedVouchersCauseFewRPCCalls(t *testing.T) {
	w := newWorld(t)
	r := w.start()
	unopened, before := r.newBuyer(), time.Now()
	var lookups int
	for range 2 * lookupsPerMinute {
		if r.tryVerify(unopened.call()).InvalidReason == x402.CodeExceedsBalance {
			lookups++
		}
	}
	if most := lookupsPerMinute * (1 + time.Since(before).Minutes()); lookups < lookupsPerMinute || float64(lookups) > most {
		t.Errorf("the chain was asked for %d of %d vouchers", lookups, 2*lookupsPerMinute)
	}
	r.open()
}

func TestABuyerThatLostItsTallyRecovers(t *testing.T) {
	_, r, b := begin(t)
	r.pay(b.call())
	b.tally = channel.NewTally(b.onChain())
	stale := b.call()
	correction := decode[channel.Correction](t, r.invalid(stale, x402.CodeCumulativeMismatch))
	stale.refused()
	r.check(b.tally.Correct(b.Channel, b.onChain(), correction))
	if next := b.call(); next.Voucher.MaxClaimable.String() != "30000" || !r.pay(next).Success {
		t.Errorf("it signed for %s", next.Voucher.MaxClaimable)
	}
}

func TestAReservationLapses(t *testing.T) {
	w, r, b := begin(t)
	late, tooLate := r.verify(b.call()), r.verify(b.call())
	r.invalid(b.refund(), x402.CodeChannelBusy)
	w.pass(61 * time.Second)
	r.settle(late)
	r.pay(b.refund())
	r.unsettled(tooLate, x402.CodeCumulativeMismatch)
	w.untilRedeemed(2, 2*price)
}

func TestASellersUnredeemedChargesAreCapped(t *testing.T) {
	w := newWorld(t)
	w.settings.RedeemAt, w.settings.MaxUnredeemed = "0.003", "0.003"
	r := w.start()
	first, second := r.open(), r.open()
	r.cutOff()
	r.pay(first.call())
	refused := second.call()
	r.invalid(refused, x402.CodeReceiverCapReached)

	r.node.SetFaults(nil)
	w.untilRedeemed(3, 3*price)
	r.pay(refused)
}

func TestOldCallsAreForgottenAndStayRefused(t *testing.T) {
	w, r, b := begin(t)
	used := b.call()
	r.pay(used)
	w.check(prune(t.Context(), w.db, w.now()))
	r.invalid(used, x402.CodeVoucherUsed)

	r.pay(b.refund())
	// A round that began before the refund ended may read the channel once more, which starts its retention again.
	waitfor.True(t, "the channel to be pruned", func() bool {
		w.pass(emptyRetention + time.Minute)
		w.check(prune(t.Context(), w.db, w.now()))
		return w.count(`payment_channels`) == 0
	})
	if calls := w.count(`voucher_calls`); calls != 0 || w.sales("redeemed") != [2]int64{2, 2 * price} {
		t.Errorf("%d calls are left, and the books have %v", calls, w.sales("redeemed"))
	}
	r.unsettled(used, x402.CodeVoucherExpired)
	b.tally = channel.NewTally(b.onChain())
	r.pay(b.call().depositing(deposit))
}

func TestAChannelIsNotPrunedWhileItChanges(t *testing.T) {
	w, r, b := begin(t)
	r.pay(b.refund())
	w.pass(emptyRetention + time.Minute)
	b.alone(b.Deposit(channel.Units(deposit)))

	// Pruning comes between the reading of the empty row and the writing of the new balance.
	pruned := make(chan error, 1)
	w.check(r.desk.update(t.Context(), w.Latest().Sequence, []*account{{Channel: b.Channel}}, func(*entry, uint32) {
		go func() { pruned <- prune(t.Context(), w.db, w.now()) }()
		_ = retry.Until(t.Context(), time.Millisecond, 50*time.Millisecond, func() bool {
			return len(pruned) > 0 || w.count(`pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'`) > 0
		})
	}))
	w.check(<-pruned)
	if w.count(`payment_channels WHERE balance > total_claimed`) != 1 {
		t.Error("the change was committed to no row")
	}
}

func TestAnEarlierPaymentLiftsNoLimitFromAVoucher(t *testing.T) {
	w := newWorld(t)
	r := w.start()
	b := r.open()
	_, err := w.db.Exec(t.Context(), `UPDATE payments SET nonce = 0`)
	w.check(err)
	b.terms.Asset = w.XLM()
	b.Channel, err = channel.For(b.terms, b.Payer, b.session.Address(), channel.Salt{})
	w.check(err)
	r.invalid(b.call(), x402.CodeAssetNotAccepted)
}

func TestAChargeWhoseCommitIsUnknownIsPending(t *testing.T) {
	w, r, b := begin(t)
	p := r.verify(b.call().keyed("secret"))
	_, err := w.db.Exec(t.Context(), `ALTER TABLE voucher_calls ADD CONSTRAINT broken CHECK (collector IS NULL) NOT VALID`)
	w.check(err)
	r.unsettled(p, x402.CodePending)
	_, err = w.db.Exec(t.Context(), `ALTER TABLE voucher_calls DROP CONSTRAINT broken`)
	w.check(err)
	r.settle(p)
}

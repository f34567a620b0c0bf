package batch

import (
	"testing"
	"time"

	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/x402"
)

func TestAChannelFromDepositToClose(t *testing.T) {
	w := newWorld(t)
	r := w.start()
	b := r.newBuyer()
	if opened := r.pay(b.call().depositing(deposit)); opened.Transaction == "" || opened.Amount != "1000000" || b.balance() != funds-deposit {
		t.Fatalf("the deposit was answered %+v, and the buyer holds %d", opened, b.balance())
	}

	r.pay(b.call())
	paid := r.settle(r.verify(b.call()).charging(4000))
	receipt := decode[channel.Receipt](t, paid.Extra)
	if paid.Transaction != "" || paid.Payer != b.key.Address() || receipt.Charged.String() != "4000" || receipt.State.Charged.String() != "24000" || receipt.ChargeCount != 3 {
		t.Errorf("the third call was answered %+v with %s", paid, paid.Extra)
	}
	if earned := w.sales("earned"); earned != [2]int64{3, 24_000} || w.count(`channel_sales`) != 1 || w.Balance(w.USDC(), w.seller.Address()) != 0 {
		t.Errorf("before any redemption, the books have %v in %d rows", earned, w.count(`channel_sales`))
	}

	w.pass(10 * time.Minute)
	w.untilRedeemed(3, 24_000)

	r.pay(b.call())
	unspent := b.call()
	unspent.refused()
	closed := r.pay(b.refund())
	w.untilRedeemed(4, 34_000)
	if closed.Transaction == "" || closed.Amount != "966000" || b.balance() != funds-34_000 {
		t.Errorf("the refund was answered %+v, and the buyer holds %d", closed, b.balance())
	}

	// The next deposit reuses the entry, and a voucher from before is worth nothing.
	b.tally = channel.NewTally(b.onChain())
	r.pay(b.call().depositing(deposit))
	r.invalid(unspent, x402.CodeCumulativeMismatch)

	waitfor.True(t, "the sales to be announced", func() bool { return w.count(`channel_sales WHERE state = 'redeemed' AND announced`) == 2 })
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.announced) != 2 {
		t.Fatalf("%d sales were announced, want one for each payout and none for a deposit", len(w.announced))
	}
	for i, amount := range []string{"24000", "10000"} {
		sale, err := LoadSale(t.Context(), w.db, w.announced[i].ID)
		if err != nil || sale.Amount != amount || sale.Payer != b.key.Address() || sale.Transaction == "" || sale.Ledger == 0 {
			t.Errorf("sale %d is %+v, %v", i, sale, err)
		}
	}
}

package facilitator

import (
	"errors"
	"testing"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/facilitator/sponsor"
	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

func TestASuccessIsCollectedAfterItsAssetIsNoLongerAccepted(t *testing.T) {
	w, r := begin(t)
	request := w.payment()
	r.send(request).hangUp()
	w.untilSettled(1)
	r.stop()

	r = w.start(with(func(c *NetworkConfig) { c.Assets = []stellar.Asset{{Contract: w.XLM(), Symbol: "XLM", Decimals: 7}} }))
	r.verifies(request, "")
	r.call(request).expect("")
	r.call(w.payment()).expect(x402.CodeAssetNotAccepted)
	w.expectLedger(1, 1)
}

func TestAStaleViewAbandonsNoNewerAttempt(t *testing.T) {
	w, r := begin(t)
	r.sendNowhere(w.expiringIn(60))
	open, err := r.store.Open(t.Context(), r.id)
	w.check(err)
	w.EditAccount(open[0].Channel.Address, func(a *xdr.AccountEntry) { a.SeqNum += 5 })
	w.stepUntil("a move", func() bool { return w.count(`(SELECT DISTINCT inner_hash FROM transactions) AS signed`) == 2 })

	w.check(r.store.Abandon(t.Context(), &open[0], store.Cause{Code: x402.CodeTransactionFailed, Reason: "stale"}, nil))
	if abandoned := w.count(`transactions WHERE abandoned`); abandoned != 0 {
		t.Errorf("%d attempts were abandoned", abandoned)
	}
}

func TestChannelAccountsAreOpenedOnlyWithinTheBudget(t *testing.T) {
	w, r := begin(t, with(func(c *NetworkConfig) { c.Sponsor.Budget.Hourly = 10_000 }))
	if err := r.sponsor.Grow(t.Context(), 100); !errors.Is(err, sponsor.ErrBudget) || w.Queued() != 0 {
		t.Errorf("got %v, and %d transactions were sent", err, w.Queued())
	}
}

func TestSouksOwnPayerIsNeverLockedOut(t *testing.T) {
	w, r := begin(t)
	for range 3 {
		r.pay(w.payment())
	}
	w.exec(`UPDATE payments SET blamed = payer, blamed_at = now()`)
	r.call(w.payment()).expect(x402.CodePayerCooldown)
	r.callAs(w.payment(), access.Caller{Subject: "prepaid:withdrawal", IsPayer: true}, "").finish("")
}

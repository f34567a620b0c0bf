package wallet

import (
	"math/big"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/souk402/souk/internal/platform/seeded"
	"github.com/souk402/souk/sdk/stellar"
)

func TestADaysSumIsThatOfEachPaymentsLastLine(t *testing.T) {
	t.Parallel()
	networks, assets := rapid.SampledFrom([]stellar.Network{stellar.Testnet, stellar.Pubnet}), rapid.SampledFrom([]stellar.Address{payer, payee})
	times := rapid.Map(rapid.IntRange(-8, 8), func(n int) time.Time { return lateEvening.Add(time.Duration(n) * 15 * time.Second) })
	ledgers := rapid.Uint32Range(0, 3)
	seeded.Check(t, func(t *rapid.T) {
		d, last := newDay(""), byNonce{}
		for range rapid.IntRange(1, 20).Draw(t, "lines") {
			p := &Payment{
				Nonce: rapid.Int64Range(1, 8).Draw(t, "nonce"), Time: times.Draw(t, "time"), Status: rapid.SampledFrom([]Status{Pending, Paid, Unpaid}).Draw(t, "status"),
				Network: networks.Draw(t, "network"), Asset: assets.Draw(t, "asset"), amount: big.NewInt(rapid.Int64Range(0, 1000).Draw(t, "amount")),
				SignedLedger: ledgers.Draw(t, "signed"), ExpirationLedger: ledgers.Draw(t, "expiration"),
			}
			d.put(p)
			last[p.Nonce] = p

			start, ledger := times.Draw(t, "start"), ledgers.Draw(t, "ledger")
			var want int64
			for _, q := range last {
				mayLand := q.Status == Pending && ledger != 0 && q.SignedLedger <= ledger && ledger < q.ExpirationLedger
				if q.Network == p.Network && q.Asset == p.Asset && q.Status != Unpaid && (q.Time.After(start) || mayLand) {
					want += q.amount.Int64()
				}
			}
			if got := d.spent(p.purse(), start, ledger); got.Int64() != want {
				t.Fatalf("%v was spent, want %d", got, want)
			}
		}
	})
}

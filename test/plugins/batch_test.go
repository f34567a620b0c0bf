//go:build slow

package plugins

import (
	"net/http"
	"testing"
	"time"

	"github.com/souk402/souk/internal/gateway/gatewaytest"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

// deposit is Souk's default minimum, which holds ten ceilings.
const deposit = 1_000_000

func (d *deal) close(url string) {
	d.t.Helper()
	if got := d.order("close", url); got.Error != "" {
		d.t.Fatal(got.Error)
	}
}

func (d *deal) wantDeposited(amount int64) {
	d.t.Helper()
	if got := funds - d.Balance(d.USDC(), d.key.Address()); got != amount {
		d.t.Errorf("the payer has deposited %d, want %d", got, amount)
	}
}

func TestPluginsSpeakBatchSettlement(t *testing.T) {
	w := newWorld(t)
	w.each(t, x402.SchemeBatch, map[string]func(*testing.T, *deal){
		"the npm buyer opens, uses, closes and reopens a channel to Express": func(t *testing.T, d *deal) {
			url := d.expressSeller()
			d.buy(url+"&charge=0.003", 30_000)
			d.buy(url+"&charge=0", 0)
			d.buy(url+"&charge=5", ceiling)
			d.wantDeposited(deposit)

			runs := string(harness.Get(d.express + "/runs"))
			if d.close(url); string(harness.Get(d.express+"/runs")) != runs {
				t.Error("the refund ran the handler")
			}
			d.wantPaid(30_000 + ceiling)

			d.buy(url, ceiling)
			d.close(url)
			d.wantPaid(30_000 + 2*ceiling)
		},
		"parallel calls to the Go seller share a channel, and top it up as needed": func(_ *testing.T, d *deal) {
			url := d.goSeller(nil)
			d.buyAtOnce(25, url, ceiling)
			d.wantDeposited(3 * deposit)
			d.close(url)
			d.wantPaid(25 * ceiling)
		},
		"a buyer that has lost count is corrected by either seller": func(_ *testing.T, d *deal) {
			express, inGo := d.expressSeller(), d.goSeller(nil)
			for _, url := range []string{express, express, inGo} {
				d.buy(url, ceiling)
				d.order("forget", "")
			}
			d.close(express)
			d.wantPaid(3 * ceiling)
		},
		"the Go buyer pays Express, and shares its channel with the npm buyer": func(t *testing.T, d *deal) {
			b, request := d.goBuyer(), buyer.Request{Method: http.MethodGet, URL: d.expressSeller()}
			b.Channels = &buyer.Channels{Key: buyer.KeySigner{Key: d.key}.SessionKey()}
			opening := d.wantGoods(b.OpenChannel(t.Context(), request, "0.1"))
			d.buy(request.URL, ceiling)
			d.wantGoods(b.Pay(t.Context(), request))
			d.wantDeposited(deposit)
			if _, err := b.CloseChannel(t.Context(), opening.Channel.ID, buyer.Closing{}); err != nil {
				t.Fatal(err)
			}
			d.wantPaid(3 * ceiling)

			d.buy(request.URL, ceiling)
			d.close(request.URL)
			d.wantPaid(4 * ceiling)
		},
		"a smart account pays": func(_ *testing.T, d *deal) {
			d.useSmartAccount()
			d.buy(d.expressSeller(), ceiling)
			d.close(d.expressSeller())
			d.wantPaid(ceiling)
		},
		"a lost success is collected, and a replay is refused": func(_ *testing.T, d *deal) {
			url := d.expressSeller() + "&charge=0.003"
			for range 2 { // a deposit, then a voucher
				d.facilitator.Once("/settle", gatewaytest.LoseAnswer)
				d.wantRefused(url, d.buy(url, 30_000).Payment)
			}
			d.close(url)
			d.wantPaid(2 * 30_000)
		},
		"failed work costs nothing, and leaves the channel free to close": func(t *testing.T, d *deal) {
			url := d.expressSeller()
			fail := func() {
				if got := d.order("pay", url+"&status=500"); got.Status != http.StatusInternalServerError {
					t.Errorf("got %+v", got)
				}
			}
			for range 12 {
				fail()
			}
			d.wantDeposited(0)
			d.buy(url, ceiling)
			fail()
			d.close(url)
			d.wantPaid(ceiling)
		},
		"nothing is signed for another contract": func(_ *testing.T, d *deal) {
			d.wantError(d.order("pay", d.goSeller(map[string]any{"settlementContract": d.USDC()})), "unknown code")
		},
	})

	// Last, since it moves the network's clock.
	t.Run("the npm buyer withdraws alone", func(t *testing.T) {
		d := w.newDeal(t, x402.SchemeBatch)
		withdraw := func(want string) {
			t.Helper()
			if got := d.order("withdraw", ""); got.Body != want {
				t.Fatalf("got %+v, want %q", got, want)
			}
		}
		d.buy(d.expressSeller(), ceiling)
		withdraw("waiting")
		withdraw("waiting")
		waitfor.True(t, "the redemption", func() bool { return d.Balance(d.USDC(), d.payTo) > 0 })
		d.AdvanceTime(3 * time.Minute)
		<-d.NextClose()
		withdraw("done")
		d.wantPaid(ceiling)
	})
}

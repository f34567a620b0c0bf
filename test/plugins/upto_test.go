//go:build slow

package plugins

import (
	"net/http"
	"testing"

	"github.com/souk402/souk/internal/gateway/gatewaytest"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/x402"
)

func TestPluginsSpeakUpto(t *testing.T) {
	newWorld(t).each(t, x402.SchemeUpto, map[string]func(*testing.T, *deal){
		"the npm buyer pays Express what its handler charges": func(_ *testing.T, d *deal) {
			url := d.expressSeller()
			d.buy(url+"&charge=0.003", 30_000)
			d.buy(url+"&charge=0", 0)
			d.buy(url+"&charge=5", ceiling)
			d.buy(url, ceiling)
			d.wantPaid(30_000 + 2*ceiling)
		},
		"the npm buyer pays the Go seller, many calls at once": func(_ *testing.T, d *deal) {
			d.buyAtOnce(5, d.goSeller(nil)+"&charge=0.003", 30_000)
			d.wantPaid(5 * 30_000)
		},
		"the Go buyer pays Express": func(t *testing.T, d *deal) {
			d.wantGoods(d.goBuyer().Pay(t.Context(), buyer.Request{Method: http.MethodGet, URL: d.expressSeller() + "&charge=0.003"}))
			d.wantPaid(30_000)
		},
		"a smart account pays": func(_ *testing.T, d *deal) {
			d.useSmartAccount()
			d.buy(d.expressSeller()+"&charge=0.003", 30_000)
			d.wantPaid(30_000)
		},
		"a lost success is collected, and a replay is refused": func(_ *testing.T, d *deal) {
			d.facilitator.Once("/settle", gatewaytest.LoseAnswer)
			url := d.expressSeller() + "&charge=0.003"
			d.wantRefused(url, d.buy(url, 30_000).Payment)
			d.wantPaid(30_000)
		},
		"failed work costs nothing": func(t *testing.T, d *deal) {
			if got := d.order("pay", d.expressSeller()+"&status=500"); got.Status != http.StatusInternalServerError {
				t.Errorf("got %+v", got)
			}
			d.wantPaid(0)
		},
		"nothing is signed for another contract": func(_ *testing.T, d *deal) {
			d.wantError(d.order("pay", d.goSeller(map[string]any{"settlementContract": d.USDC()})), "unknown code")
		},
	})
}

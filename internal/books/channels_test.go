package books

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/souk402/souk/internal/signin"
	"github.com/souk402/souk/sdk/x402"
)

func TestCallsThroughAChannelCountOnlyOnceTheirMoneyArrives(t *testing.T) {
	w := newWorld(t)
	token := w.signIn(w.seller, signin.Manage)
	must(w.Pool.Exec(t.Context(), `
		INSERT INTO channel_sales (id, channel_id, period_start, resource_key, network, payer, pay_to, asset, subject, calls, amount, last_call_at, through,
		                           ceiling, max_timeout_seconds, served)
		SELECT gen_random_uuid(), '', 0, calls, $1, 'GPAYER', $2, $3, 'public', calls, amount, now(), 0, 100, 60, $4
		FROM (VALUES (1000, 100000), (20, 2000), (3, 300), (7, 0)) AS sums (calls, amount)`,
		testnet, w.seller.Address(), usdc, []byte(x402.Served{Method: "GET", URL: "https://shop.example/weather/oslo", Route: "/weather/:city"}.Header())))
	expect := func(arrived, unredeemed []Sum) {
		t.Helper()
		if got := decode[Totals](w.call(200, http.MethodGet, TotalsPath, token)); !slices.Equal(got.Total, arrived) || !slices.Equal(got.Unredeemed, unredeemed) {
			t.Errorf("got %+v", got)
		}
	}
	expect(nil, []Sum{{Asset: usdc, Sales: 1023, Amount: "102300"}})

	must(w.Pool.Exec(t.Context(), `UPDATE channel_sales SET state = 'redeemed', finished_at = now(), transaction_hash = 'ab12' WHERE calls IN (1000, 7)`))
	must(w.Pool.Exec(t.Context(), `UPDATE channel_sales SET state = 'forfeited', finished_at = now() WHERE calls = 20`))
	expect([]Sum{{Asset: usdc, Sales: 1000, Amount: "100000"}}, []Sum{{Asset: usdc, Sales: 3, Amount: "300"}})

	const route = "https://shop.example/weather/:city"
	redeemed := Sale{
		State: Redeemed, Scheme: x402.SchemeBatch, Payer: "GPAYER", PayTo: w.seller.Address(), Asset: usdc,
		Amount: "100000", Calls: 1000, Forfeited: "0", Transaction: "ab12", Name: Name{"GET", route, "GET " + route, ByCaller},
	}
	forfeited := redeemed
	forfeited.State, forfeited.Amount, forfeited.Calls, forfeited.Forfeited, forfeited.Transaction = Forfeited, "0", 20, "2000", ""
	sales := w.sales(token, "")
	if !slices.EqualFunc(sales, []Sale{forfeited, redeemed}, sameSale) || len(w.sales(token, "?uncollected=true")) > 0 {
		t.Fatalf("got %+v", sales)
	}
	w.call(404, http.MethodPost, SalesPath+"/"+sales[1].ID.String()+"/close", token)

	html := string(w.call(200, http.MethodGet, decode[Link](w.call(200, http.MethodPost, LinksPath, token)).Path, "").Body)
	for _, want := range []string{"not yet redeemed", "0.00003 USDC", "000 calls", "0.0002 USDC never arrived"} {
		if !strings.Contains(html, want) {
			t.Errorf("the page lacks %q", want)
		}
	}
}

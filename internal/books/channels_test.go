package books

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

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

func TestAKeysVoucherCallsAreCountedOnce(t *testing.T) {
	w := newWorld(t)
	must(w.Pool.Exec(t.Context(), `
		INSERT INTO channel_sales (id, channel_id, period_start, resource_key, network, payer, pay_to, asset, subject, calls, amount, last_call_at, through, ceiling, max_timeout_seconds)
		SELECT gen_random_uuid(), '', 0, calls, $1, 'GPAYER', $2, $3, subject, calls, calls, now(), 0, 1, 60
		FROM (VALUES ('key:0123', 1000), ('key:0123', 20), ('key:0123', 3), ('key:4567', 500)) AS sums (subject, calls)`, testnet, w.seller.Address(), usdc))
	today := time.Now().UTC().Truncate(24 * time.Hour)
	yesterday := today.AddDate(0, 0, -1)
	must(w.Pool.Exec(t.Context(), `
		UPDATE channel_sales SET state = CASE calls WHEN 20 THEN 'forfeited' ELSE 'redeemed' END, finished_at = $1 WHERE calls > 3`, yesterday))
	w.sales(w.signIn(w.seller, signin.Read), "") // Reading the books brings them up to date.
	for _, period := range []struct {
		first, last time.Time
		want        int64
	}{{yesterday, yesterday, 1020}, {today, today.AddDate(0, 0, 1), 3}, {time.Time{}, today.AddDate(0, 0, 1), 1023}} {
		if got := must(VoucherCalls(t.Context(), w.Pool, testnet, "key:0123", period.first, period.last)); got != period.want {
			t.Errorf("%+v: got %d", period, got)
		}
	}
}

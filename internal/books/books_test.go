package books

import (
	"context"
	"encoding/csv"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/internal/signin"
	"github.com/souk402/souk/sdk/x402"
)

const echoed = `{"url":"https://shop.example/echoed?secret=1"}`

func (w *world) payment(payer *keypair.Full, payTo string, amount int64, served string) x402.Request {
	terms := x402.Requirements{
		Scheme: x402.SchemeExact, Network: testnet, Asset: usdc, PayTo: payTo, Amount: fmt.Sprint(amount), MaxTimeoutSeconds: 60, Extra: x402.SponsoredFees(),
	}
	envelope := w.Pay(sandboxtest.Payment{Payer: payer, To: payTo, Amount: amount, Expiry: w.Latest().Sequence + 5000})
	return x402.Request{
		Version: x402.Version, Requirements: terms, Served: served,
		Payload: x402.Payload{Version: x402.Version, Accepted: terms, Payload: x402.TransactionPayload(envelope), Resource: []byte(echoed)},
	}
}

func (w *world) settle(request x402.Request, apiKey, idempotencyKey string) x402.SettleResponse {
	response, _, err := (&x402.Client{URL: w.url, APIKey: apiKey}).Settle(w.t.Context(), request, idempotencyKey)
	if err != nil {
		w.t.Fatal(err)
	}
	return response
}

func (w *world) newKey(name, owner string) string {
	secret := must(access.CreateKey(w.t.Context(), w.Pool, access.Key{Name: name, Network: testnet}))
	must(w.Pool.Exec(w.t.Context(), `UPDATE api_keys SET owner = nullif($2, ''), address = '' WHERE name = $1`, name, owner))
	return secret
}

func sameSale(got, want Sale) bool {
	want.ID, want.Time = got.ID, got.Time
	return got == want
}

func TestTheBooksAgreeWithTheLedgerAndSayWhoseWordAResourceIs(t *testing.T) {
	w := newWorld(t)
	w.startFacilitator()
	buyer, account := w.NewAccount(sandbox.Unit), w.seller.Address()
	muxed := new(must(xdr.MuxedAccountFromAccountId(account, 7))).Address()
	ownKey, buyersKey, operatorsKey := w.newKey("own", account), w.newKey("buyer", buyer.Address()), w.newKey("operator", "")
	header := x402.Served{Method: "GET", URL: "https://shop.example/weather/oslo?key=1", Route: "/weather/:city"}.Header()
	served := func(by Source) Name {
		return Name{"GET", "https://shop.example/weather/oslo", "GET https://shop.example/weather/:city", by}
	}
	buyersWord := Name{"", "https://shop.example/echoed", "https://shop.example/echoed", ByBuyer}

	var want []Sale
	for i, tt := range []struct {
		payTo, header, apiKey string
		want                  Name
	}{
		{account, "", "", buyersWord},
		{account, "", ownKey, buyersWord},
		{muxed, header, ownKey, served(BySeller)},
		{account, header, "", served(ByCaller)},
		{account, header, buyersKey, served(ByCaller)},
		{account, header, operatorsKey, served(ByCaller)},
		{account, "\xff not base64", "", buyersWord},
		{account, strings.Repeat("A", 50_000), "", buyersWord},
	} {
		amount := int64(1000 + i)
		response := w.settle(w.payment(buyer, tt.payTo, amount, tt.header), tt.apiKey, "")
		if !response.Success {
			t.Fatalf("payment %d: %+v", i, response)
		}
		want = slices.Insert(want, 0, Sale{
			State: Collected, Scheme: "exact", Payer: buyer.Address(), PayTo: tt.payTo, Asset: usdc, Amount: fmt.Sprint(amount),
			Calls: 1, Forfeited: "0", Transaction: response.Transaction, Name: tt.want,
		})
		if public := w.call(200, http.MethodGet, "/settlements/"+response.Transaction, ""); strings.Contains(string(public.Body), "shop.example") {
			t.Errorf("anyone can link a payment to its resource: %s", public.Body)
		}
	}

	token := w.signIn(w.seller, signin.Read)
	if got := w.sales(token, ""); !slices.EqualFunc(got, want, sameSale) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
	totals := decode[Totals](w.call(200, http.MethodGet, TotalsPath, token))
	if onChain := fmt.Sprint(w.Balance(usdc, account)); !slices.Equal(totals.Total, []Sum{{Asset: usdc, Sales: 8, Amount: onChain}}) || len(totals.Routes) != 3 {
		t.Errorf("the ledger has %s, and the books %+v", onChain, totals)
	}
	if got := w.sales(operatorsKey, ""); len(got) != 1 || got[0].Name != served(BySeller) || got[0].Amount != "1005" {
		t.Errorf("an API key reads %+v", got)
	}
	if got := w.sales(w.signIn(buyer, signin.Read), ""); len(got) != 0 {
		t.Errorf("another account reads %+v", got)
	}
	w.call(401, http.MethodGet, SalesPath, "")
}

func TestBooksThatAreStuckDoNotDelayAPayment(t *testing.T) {
	w := newWorld(t)
	w.startFacilitator()
	buyer := w.NewAccount(sandbox.Unit)
	w.insert(row{})
	tx := must(w.Pool.Begin(t.Context()))
	defer func() { _ = tx.Rollback(context.Background()) }()
	must(tx.Exec(t.Context(), `LOCK sales, sale_totals`))
	if _, err := store.TakeChanges(t.Context(), tx, changesPerCommit); err != nil {
		t.Fatal(err)
	}
	if response := w.settle(w.payment(buyer, w.seller.Address(), 1000, ""), "", ""); !response.Success {
		t.Errorf("got %+v", response)
	}
	token := w.signIn(w.seller, signin.Read)
	w.call(503, http.MethodGet, TotalsPath, token)
	_ = tx.Rollback(t.Context())
	if got := w.sales(token, ""); len(got) != 2 {
		t.Errorf("got %+v", got)
	}
}

func TestASellerClosesAnUncollectedSale(t *testing.T) {
	w := newWorld(t)
	w.startFacilitator()
	buyer, apiKey := w.NewAccount(sandbox.Unit), w.newKey("seller", "")
	read, manage := w.signIn(w.seller, signin.Read), w.signIn(w.seller, signin.Manage)
	// Its caller hangs up once the payment is claimed. The node hears of it only then.
	abandon := func(idempotencyKey string) (x402.Request, string) {
		request, before := w.payment(buyer, w.seller.Address(), 1000, ""), len(w.sales(read, ""))
		ctx, hangUp := context.WithCancel(t.Context())
		defer hangUp()
		w.SetFaults(func(r sandbox.Request) sandbox.Fault {
			if r.Method == "sendTransaction" {
				hangUp()
			}
			return sandbox.NoFault
		})
		subject := decode[Page](w.call(200, http.MethodGet, SalesPath, apiKey)).Seller
		w.facilitator.Settle(ctx, &request, access.Caller{Subject: subject, Network: testnet}, idempotencyKey)
		waitfor.True(t, "the sale", func() bool { return len(w.sales(read, "")) > before })
		return request, SalesPath + "/" + w.sales(read, "?uncollected=true")[0].ID.String() + "/close"
	}
	refused := func(status int, path, bearer, code string) {
		t.Helper()
		if body := string(w.call(status, http.MethodPost, path, bearer).Body); !strings.Contains(body, code) {
			t.Errorf("got %s, want %s", body, code)
		}
	}

	request, path := abandon("")
	link := decode[Link](w.call(200, http.MethodPost, LinksPath, manage))
	refused(403, path, read, "forbidden")
	refused(403, path, strings.TrimPrefix(link.Path, PagePath+"?token="), "forbidden")
	refused(404, path, w.signIn(buyer, signin.Manage), CodeSaleNotFound)
	refused(404, path, w.newKey("stranger", ""), CodeSaleNotFound)
	for _, bearer := range []string{manage, apiKey} {
		if sale := decode[Sale](w.call(200, http.MethodPost, path, bearer)); sale.State != Closed || sale.Payer != buyer.Address() {
			t.Errorf("got %+v", sale)
		}
	}
	if response := w.settle(request, apiKey, ""); response.ErrorReason != x402.CodeAlreadySettled {
		t.Errorf("a closed sale: %+v", response)
	}

	request, path = abandon("secret")
	refused(409, path, manage, CodeSaleReserved)
	if response := w.settle(request, apiKey, "secret"); !response.Success {
		t.Errorf("a reserved sale: %+v", response)
	}
	refused(409, path, manage, CodeSaleCollected)

	_, path = abandon("")
	must(postgres.DeclareRestore(t.Context(), w.Pool))
	refused(409, path, manage, CodeSaleWithheld)

	var states []State
	for _, sale := range w.sales(read, "") {
		states = append(states, sale.State)
	}
	totals := decode[Totals](w.call(200, http.MethodGet, TotalsPath, read))
	if !slices.Equal(states, []State{Withheld, Collected, Closed}) || len(w.sales(apiKey, "?uncollected=true")) != 2 || totals.Total[0].Amount != "3000" {
		t.Errorf("got %v and %+v", states, totals)
	}
}

func TestSalesOutliveTheirPaymentsAndLast400Days(t *testing.T) {
	w := newWorld(t)
	ctx, now, token := t.Context(), time.Now(), w.signIn(w.seller, signin.Manage)
	apiKey := w.newKey("seller", "")
	subject := decode[Page](w.call(200, http.MethodGet, SalesPath, apiKey)).Seller
	id := w.insert(row{resource: "https://shop.example/a", uncollected: true, subject: subject})
	w.insert(row{subject: "withdrawal"})
	w.insert(row{network: "stellar:pubnet"})
	w.sales(token, "")
	if err := (store.Store{Pool: w.Pool}).Prune(ctx, now.Add(100*day)); err != nil || must(store.Store{Pool: w.Pool}.Get(ctx, id)) != nil {
		t.Fatalf("the payment was not pruned: %v", err)
	}
	w.call(200, http.MethodPost, SalesPath+"/"+id.String()+"/close", token)

	for _, age := range []time.Duration{KeptDays, KeptDays + 2} {
		if err := w.prune(ctx, now.Add(age*day)); err != nil {
			t.Fatal(err)
		}
		for _, bearer := range []string{token, apiKey} {
			sales, totals := w.sales(bearer, ""), decode[Totals](w.call(200, http.MethodGet, TotalsPath, bearer))
			kept := len(sales) == 1 && sales[0].Resource == "https://shop.example/a" && sales[0].State == Closed && len(totals.Total) == 1
			if gone := len(sales)+len(totals.Total)+len(totals.Routes) == 0; age == KeptDays && !kept || age > KeptDays && !gone {
				t.Errorf("after %d days: %+v, %+v", age, sales, totals)
			}
		}
	}
}

func TestPagesAndTheExportHoldEachSaleOnce(t *testing.T) {
	w := newWorld(t)
	const sales = 2*maxLimit + 1
	token := w.signIn(w.seller, signin.Read)
	w.insert(row{resource: "https://shop.example/a;=1", amount: "170141183460469231731687303715884105727"})
	// All at one instant, as those of one commit are.
	must(w.Pool.Exec(t.Context(), `
		INSERT INTO payments SELECT copy.* FROM payments p, generate_series(2, $1) n, json_populate_record(p, json_build_object(
			'id', md5(n::text), 'nonce', n, 'transfer_index', n, 'resource', NULL,
			'served', $2::text)) copy`, sales, x402.Served{Tool: "=HYPERLINK(1)\x00\n", URL: "mcp://tool/x"}.Header()))
	if err := w.CatchUp(t.Context()); err != nil {
		t.Fatal(err)
	}

	seen := map[string]bool{}
	for cursor := new(""); cursor != nil; {
		page := decode[Page](w.call(200, http.MethodGet, SalesPath+"?limit=700&cursor="+*cursor, token))
		for _, sale := range page.Items {
			seen[sale.ID.String()] = true
		}
		cursor = page.Pagination.Cursor
	}
	export := string(w.call(200, http.MethodGet, CSVPath, token).Body)
	rows := must(csv.NewReader(strings.NewReader(export)).ReadAll())
	if len(seen) != sales || len(rows) != sales+1 {
		t.Fatalf("%d sales in pages, and %d rows", len(seen), len(rows))
	}
	for _, r := range rows[1:] {
		if delete(seen, r[len(r)-1]); r[2] != "17014118346046923173168730371588.4105727" || r[5] != "" && !strings.HasPrefix(r[5], "'=HYPERLINK") {
			t.Fatalf("got %q", r)
		}
	}
	if len(seen) > 0 || strings.Contains(export, ";=") || strings.Contains(export, "\x00") {
		t.Errorf("the export lacks %d sales, or holds a formula", len(seen))
	}
	for _, query := range []string{"since=yesterday", "since=2001-01-01&until=2001-01-02", "since=9999-01-01", "limit=0", "cursor=1", "from=2026-01-01", "uncollected=2", "token=" + token} {
		w.call(400, http.MethodGet, SalesPath+"?"+query, token)
	}
}

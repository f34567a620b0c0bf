//go:build slow

package publishing

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"image/color"
	"image/png"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/internal/platform/rpcqueue"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/publish"
	"github.com/souk402/souk/sdk/bazaar"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

// The paid routes of testdata/workshop.py, and their prices in base units.
const (
	workshopRoutes                             = 30
	uploadPrice, imagePrice, streamPrice       = 500000, 200001, 30000
	deviationPrice                             = 150000
	workshopTotal                        int64 = uploadPrice + imagePrice + streamPrice + deviationPrice + (workshopRoutes-4)*price
)

func TestAFastAPIServiceGoesFromNothingToListedPaidAndBooked(t *testing.T) {
	w := newWorld(t, nil) // Every quota and limit is the default.
	owner := w.NewAccount(0)
	upstream, file := startWorkshop(t)
	paywall := w.startPaywall(t, owner.Address(), "--upstream", upstream, "--price", "0.01", "--openapi", file)

	u, args := w.newUser(t, paywall, file), []string{"--yes", "--delete", "/notes/{name}"}
	first := u.publishJSON(args...)
	if len(publish.In(first.Routes, publish.Published)) != workshopRoutes || len(publish.In(first.Routes, publish.Free)) != 1 || first.Payments != workshopRoutes {
		t.Fatalf("%d payments published %d routes", first.Payments, len(publish.In(first.Routes, publish.Published)))
	}
	listed := w.awaitVerifiedListings(t, owner.Address(), workshopRoutes)

	u.publish(0, args, "30 published, 1 free. Nothing was paid.")
	if balance := w.Balance(w.USDC(), owner.Address()); balance != workshopTotal {
		t.Fatalf("after two runs the seller has %d, want %d", balance, workshopTotal)
	}

	earned := workshopTotal + w.buyWithStockPackages(t, listed)
	w.expectBooks(t, owner, workshopRoutes+4, earned, map[string]int64{
		"POST " + paywall + "/files/digest":      2 * uploadPrice,
		"GET " + paywall + "/swatches/:grey.png": 2 * imagePrice,
		"GET " + paywall + "/countdown":          2 * streamPrice,
		"POST " + paywall + "/series/deviation":  deviationPrice,
	})
}

// startWorkshop returns the service's URL, and a file with the OpenAPI document that it generates.
func startWorkshop(t *testing.T) (url, file string) {
	uvicorn, err := exec.LookPath("uvicorn")
	if err != nil {
		t.Fatalf("install .ci/requirements.txt in a virtual environment, and add its bin to PATH: %v", err)
	}
	port := harness.FreePort()
	server, err := harness.StartServer(exec.Command(filepath.Join(filepath.Dir(uvicorn), "python3"), "testdata/workshop.py", port), port, "/health")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Stop)
	file = filepath.Join(t.TempDir(), "openapi.json")
	harness.Check(os.WriteFile(file, []byte(get(t, server.URL+"/openapi.json")), 0o600))
	return server.URL, file
}

// awaitVerifiedListings returns the catalog's items by method and path, once it shows that many.
func (w *world) awaitVerifiedListings(t *testing.T, owner string, want int) (items map[string]bazaar.Item) {
	waitfor.True(t, "the catalog to show every route as verified", func() bool {
		items = map[string]bazaar.Item{}
		for item, err := range (bazaar.Client{URL: w.service}).All(t.Context(), bazaar.Query{PayTo: owner}) {
			harness.Check(err)
			if item.Souk.Listings[0].Trust == "domain_verified" && item.Description != "" {
				items[item.Souk.Method+" /"+strings.SplitN(item.Resource, "/", 4)[3]] = item
			}
		}
		return len(items) == want
	})
	return items
}

// buyWithStockPackages calls four listings with @x402/fetch, checks what each delivers, and returns the sum of their prices.
func (w *world) buyWithStockPackages(t *testing.T, listed map[string]bazaar.Item) int64 {
	rpc, certificate := w.TLS()
	env := harness.Env{"PAYER_SECRET": w.NewAccount(1e9).Seed(), "RPC_URL": rpc, "NODE_EXTRA_CA_CERTS": certificate}
	buy := func(env harness.Env, args ...string) []byte {
		var got struct {
			Status  int                 `json:"status"`
			Body    []byte              `json:"base64"`
			Payment x402.SettleResponse `json:"payment"`
		}
		if err := harness.RunJSON(harness.Node(env, "js/buyer.mjs", args...), &got); err != nil || got.Status != http.StatusOK || !got.Payment.Success {
			t.Fatalf("%s: got %d %s, %+v (%v)", args[0], got.Status, got.Body, got.Payment, err)
		}
		return got.Body
	}

	content, upload := make([]byte, 3<<20), filepath.Join(t.TempDir(), "upload")
	_, _ = rand.Read(content)
	harness.Check(os.WriteFile(upload, content, 0o600))
	want := fmt.Sprintf(`{"size":%d,"sha256":"%x"}`, len(content), sha256.Sum256(content))
	if got := buy(env.With(harness.Env{"UPLOAD": upload}), listed["POST /files/digest"].Resource, "POST"); string(got) != want {
		t.Errorf("the upload gave %s, want %s", got, want)
	}
	if image, err := png.Decode(bytes.NewReader(buy(env, listed["GET /swatches/:grey.png"].Souk.ExampleURL))); err != nil || image.At(5, 5) != (color.Gray{Y: 128}) {
		t.Errorf("the image is not the grey of its example URL: %v", err)
	}
	if got := buy(env, listed["GET /countdown"].Resource+"?start=2"); string(got) != "data: 2\n\ndata: 1\n\n" {
		t.Errorf("the stream gave %q", got)
	}
	if got := buy(env, listed["POST /text/slug"].Resource, "POST", `{"text":"Open Sesame"}`); string(got) != `{"text":"open-sesame"}` {
		t.Errorf("the JSON route gave %s", got)
	}
	return uploadPrice + imagePrice + streamPrice + price
}

// A row is a sale or a sum, as souk sales prints it.
type row struct {
	Route       string `json:"route"`
	Amount      string `json:"amount"`
	Payer       string `json:"payer"`
	Transaction string `json:"transaction"`
}

// expectBooks holds souk sales to the ledger: each sale to its transaction's transfer, and each way of adding them up to the payee's balance.
func (w *world) expectBooks(t *testing.T, owner *keypair.Full, sales int, earned int64, byRoute map[string]int64) {
	var report struct {
		Total       []row `json:"total"`
		Days        []row `json:"days"`
		Routes      []row `json:"routes"`
		Sales       []row `json:"sales"`
		Uncollected []row `json:"uncollected"`
	}
	env := harness.Env{"SOUK_URL": w.service, "SOUK_OWNER_SECRET": owner.Seed()}
	harness.Check(harness.RunJSON(harness.Souk(env, "sales", "--json", "--limit", "100"), &report))
	if len(report.Sales) != sales || len(report.Uncollected) > 0 || len(report.Routes) != workshopRoutes {
		t.Errorf("the books have %d sales on %d routes, and %d uncollected", len(report.Sales), len(report.Routes), len(report.Uncollected))
	}

	units := func(amount string) int64 { return harness.Must(strconv.ParseInt(amount, 10, 64)) }
	finder := landing.NewFinder(harness.Must(rpcqueue.NewClient(stellar.Testnet.Passphrase, w.URL)), stellar.Testnet)
	sums := map[string]int64{"the ledger": w.Balance(w.USDC(), owner.Address()), "sales": 0, "total": 0, "days": 0, "routes": 0}
	for _, sale := range report.Sales {
		sums["sales"] += units(sale.Amount)
		tx, _, err := finder.Lookup(t.Context(), 0, sale.Transaction)
		if tx == nil || !slices.ContainsFunc(tx.Transfers(), func(made stellar.Transfer) bool {
			return made.From.String() == sale.Payer && made.To.String() == owner.Address() && made.Amount.String() == sale.Amount
		}) {
			t.Errorf("the ledger has no transfer for %+v (%v)", sale, err)
		}
	}
	for name, rows := range map[string][]row{"total": report.Total, "days": report.Days, "routes": report.Routes} {
		for _, r := range rows {
			sums[name] += units(r.Amount)
		}
	}
	for name, sum := range sums {
		if sum != earned {
			t.Errorf("the sum by %s is %d, want %d", name, sum, earned)
		}
	}
	maps.DeleteFunc(byRoute, func(route string, want int64) bool {
		return slices.ContainsFunc(report.Routes, func(r row) bool { return r.Route == route && units(r.Amount) == want })
	})
	if len(byRoute) > 0 {
		t.Errorf("the books lack %v in %+v", byRoute, report.Routes)
	}
}

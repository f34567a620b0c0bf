//go:build slow

package publishing

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
	"github.com/souk402/souk/test/market"
)

// price is that of market.Option, in base units.
const price = 100000

// A shop is a seller that uses none of Souk's middleware. It sells every path for 0.01 USDC, unless its mux says otherwise.
type shop struct {
	*http.ServeMux
	*world
	url, payTo string

	mu    sync.Mutex
	calls map[string]int // by method and path
}

func (w *world) newShop(t *testing.T) *shop {
	s := &shop{ServeMux: http.NewServeMux(), world: w, payTo: w.NewAccount(0).Address(), calls: map[string]int{}}
	s.Handle("/", s.sell(nil))
	s.Handle("/.well-known/", http.NotFoundHandler())
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		s.calls[r.Method+" "+r.URL.Path]++
		s.mu.Unlock()
		s.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

// A hook runs around a paid request's settlement, and reports whether to answer 200.
type hook func(payment *x402.Request, settle func() bool) bool

func (s *shop) sell(around hook) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		goods := market.NewGoods(s.url+r.URL.Path, s.payTo)
		goods.Input["method"] = r.Method
		payment := x402.Request{Version: x402.Version, Requirements: goods.Accepts[0]}
		if x402.DecodeHeader(r.Header.Get(x402.HeaderPaymentSignature), &payment.Payload) != nil {
			goods.ServeHTTP(w, r)
			return
		}
		settle := func() bool {
			receipt, _, _ := (&x402.Client{URL: s.service}).Settle(r.Context(), payment, "")
			w.Header().Set(x402.HeaderPaymentResponse, harness.Must(x402.EncodeHeader(receipt)))
			return receipt.Success
		}
		if around == nil && !settle() || around != nil && !around(&payment, settle) {
			w.WriteHeader(http.StatusUnprocessableEntity)
		}
	}
}

func (s *shop) claimPayee() {
	s.Handle("/.well-known/stellar.toml", market.Text(`ACCOUNTS = ["`+s.payTo+`"]`))
}

func (s *shop) called(route string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls[route]
}

// expectPayments counts them by the payee's balance on the ledger.
func (s *shop) expectPayments(t *testing.T, want int64) {
	t.Helper()
	if balance := s.Balance(s.USDC(), s.payTo); balance != want*price {
		t.Fatalf("the seller has %d base units, want %d payments of %d", balance, want, price)
	}
}

// user returns the publisher of an OpenAPI file with these routes, each a method and a path.
func (s *shop) user(t *testing.T, routes ...string) *user {
	return s.newUser(t, s.url, writeOpenAPI(t, routes))
}

func writeOpenAPI(t *testing.T, routes []string) (file string) {
	paths := map[string]market.Object{}
	for _, route := range routes {
		method, path, _ := strings.Cut(route, " ")
		paths[path] = market.Object{strings.ToLower(method): market.Object{"responses": market.Object{"200": market.Object{"description": "OK"}}}}
	}
	file = filepath.Join(t.TempDir(), "openapi.json")
	harness.Check(os.WriteFile(file, market.JSON(market.Object{"openapi": "3.0.3", "info": market.Object{"title": "Shop", "version": "1"}, "paths": paths}), 0o600))
	return file
}

func numbered(n int) (routes []string) {
	for i := range n {
		routes = append(routes, fmt.Sprintf("GET /%02d", i))
	}
	return routes
}

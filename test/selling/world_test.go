// Package selling runs sellers made with sdk/seller, the paywall and the manual's Python seller, against the real service.
package selling

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stellar/go-stellar-sdk/keypair"

	batchcontract "github.com/souk402/souk/facilitator/batch/contract"
	uptocontract "github.com/souk402/souk/facilitator/upto/contract"
	"github.com/souk402/souk/internal/gateway/gatewaytest"
	"github.com/souk402/souk/internal/paywall"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/rpcqueue"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/bazaar"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/seller"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// price is 0.01 USDC.
const price = 100_000

type object = map[string]any

// A world is a network with a facilitator.
type world struct {
	*sandboxtest.Sandbox
	url string
}

func newWorld(t *testing.T) *world {
	network := sandboxtest.Start(t)
	sponsor := network.NewAccount(0)
	// The service would deploy these itself, and refuse payments until it had.
	network.Install(sponsor.Address(), uptocontract.Wasm)
	network.Install(sponsor.Address(), batchcontract.Wasm)
	service := harness.Must(harness.Serve(harness.Env{
		"DATABASE_URL": pgtest.URL(t), "DISCOVERY_ALLOW_LOOPBACK": "true", "RATE_LIMIT_PER_MINUTE": "0",
		"ORIGIN_CHECKS_PER_HOST_PER_MINUTE": "600",
		"TESTNET_RPC_URL":                   network.URL, "TESTNET_SPONSOR_SECRET": sponsor.Seed(), "TESTNET_CHANNEL_COUNT": "8",
	}))
	t.Cleanup(service.Stop)
	return &world{network, service.URL}
}

func (w *world) buyer(payer *keypair.Full) *buyer.Buyer {
	rpc := harness.Must(rpcqueue.NewClient(w.Passphrase(), w.URL))
	chain := buyer.Chain{Network: stellar.Testnet, RPC: rpc, Assets: []stellar.Asset{stellar.Testnet.DefaultAsset()}}
	return &buyer.Buyer{Signer: buyer.KeySigner{Key: payer}, Max: "1", Chains: []buyer.Chain{chain}}
}

// awaitListing waits until an account has a listing that its origin has confirmed.
func (w *world) awaitListing(t *testing.T, payTo string) (item bazaar.Item) {
	t.Helper()
	waitfor.True(t, "a listing", func() bool {
		page := harness.Must(bazaar.Client{URL: w.url}.List(t.Context(), bazaar.Query{PayTo: payTo}))
		if len(page.Items) > 0 {
			item = page.Items[0]
		}
		return len(item.Souk.Listings) > 0 && item.Souk.Listings[0].Trust == "origin_verified"
	})
	return item
}

// A shop is one test's seller and buyer. Its calls to the facilitator pass through a spy.
type shop struct {
	*world
	t           *testing.T
	facilitator *gatewaytest.Spy
	config      seller.Config
	payer       *keypair.Full
	runs        atomic.Int32 // of its handlers
	finished    chan struct{}
	// proxied makes the handlers an upstream, which the paywall sells.
	proxied bool
}

func (w *world) newShop(t *testing.T) *shop {
	proxy := httputil.NewSingleHostReverseProxy(harness.Must(url.Parse(w.url)))
	spy := gatewaytest.NewSpy(t, proxy)
	return &shop{world: w, t: t, facilitator: spy, payer: w.NewAccount(100 * price), finished: make(chan struct{}, 100), config: seller.Config{
		Facilitator: &x402.Client{URL: spy.URL}, PayTo: w.NewAccount(0).Address(), Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
	}}
}

// each runs tests side by side, each with a shop of its own.
func (w *world) each(t *testing.T, tests map[string]func(*testing.T, *shop)) {
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, w.newShop(t))
		})
	}
}

func (s *shop) newSeller() *seller.Seller { return harness.Must(seller.New(s.t.Context(), s.config)) }

func (s *shop) serve(handler http.Handler) string {
	server := httptest.NewServer(handler)
	s.t.Cleanup(server.Close)
	return server.URL
}

// sell starts a process's worth of seller, with one route.
func (s *shop) sell(route seller.Route, handler http.HandlerFunc) string {
	route.Price, route.TimeoutSeconds = "0.01", 900
	paid := harness.Must(s.charge(route, func(w http.ResponseWriter, r *http.Request) {
		s.runs.Add(1)
		handler(w, r)
	}))
	return s.serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get(x402.HeaderPaymentSignature) != "" {
			defer func() { s.finished <- struct{}{} }()
		}
		paid.ServeHTTP(w, r)
	}))
}

func (s *shop) charge(route seller.Route, handler http.HandlerFunc) (http.Handler, error) {
	if !s.proxied {
		return s.newSeller().Handler(route, handler)
	}
	api := http.NewServeMux()
	api.Handle("/{$}", handler)
	config := paywall.Config{Seller: s.config, Upstream: harness.Must(url.Parse(s.serve(api))), Price: route.Price, TimeoutSeconds: route.TimeoutSeconds}
	for _, option := range route.Options {
		config.Schemes = append(config.Schemes, option.Scheme)
	}
	return paywall.New(s.t.Context(), config)
}

// bothWays adds each test for the middleware, and again for the paywall.
func bothWays(all, tests map[string]func(*testing.T, *shop)) map[string]func(*testing.T, *shop) {
	for name, test := range tests {
		all[name] = test
		all[name+" through the paywall"] = func(t *testing.T, s *shop) {
			s.proxied = true
			test(t, s)
		}
	}
	return all
}

func goods(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Download-Token", "secret")
	_, _ = io.WriteString(w, "goods")
}

func (s *shop) demand(url string) x402.PaymentRequired {
	return harness.Must(s.send(url, nil).Challenge())
}

// sign returns a payment for a URL's first option. It lasts long enough for a loaded machine.
func (s *shop) sign(url string) *x402.Payload {
	request := harness.PayUntil(s.Latest().Sequence+200, s.demand(url), s.payer.Address(), s.payer)
	return &request.Payload
}

func (s *shop) open(ctx context.Context, url string, payment *x402.Payload, body io.Reader) (*http.Response, error) {
	request := harness.Must(http.NewRequestWithContext(ctx, http.MethodGet, url, body))
	if payment != nil {
		request.Header.Set(x402.HeaderPaymentSignature, harness.Must(x402.EncodeHeader(payment)))
	}
	return harness.Client.Do(request)
}

func (s *shop) send(url string, payment *x402.Payload) *buyer.Response {
	response, err := s.open(s.t.Context(), url, payment, nil)
	harness.Check(err)
	defer response.Body.Close()
	return &buyer.Response{Status: response.StatusCode, Header: response.Header, Body: harness.Must(io.ReadAll(response.Body))}
}

// hangUpWhileSettling sends a payment, and leaves once the seller has asked to settle it.
func (s *shop) hangUpWhileSettling(url string, payment *x402.Payload, noticed <-chan context.Context) {
	ctx, hangUp := context.WithCancel(s.t.Context())
	defer hangUp()
	s.facilitator.Once("/settle", func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		hangUp()
		<-(<-noticed).Done()
		server.ServeHTTP(w, r)
	})
	if response, err := s.open(ctx, url, payment, nil); err == nil {
		response.Body.Close()
		s.t.Fatal("the answer came before its settlement")
	}
	<-s.finished
}

func (s *shop) wantGoods(got *buyer.Response) {
	s.t.Helper()
	if got.Status != http.StatusOK || string(got.Body) != "goods" || !got.Settlement().Success {
		s.t.Fatalf("got %d %s with the receipt %+v, want the goods", got.Status, got.Body, got.Settlement())
	}
}

func (s *shop) wantRefusal(got *buyer.Response, status int, code string) {
	s.t.Helper()
	if got.Status != status || !strings.Contains(string(got.Body), code) || strings.Contains(string(got.Body), "goods") || got.Header.Get("Download-Token") != "" {
		s.t.Fatalf("got %d %v %s, want %d %s and nothing of the goods", got.Status, got.Header, got.Body, status, code)
	}
}

func (s *shop) earned() int64 { return s.Balance(s.USDC(), s.config.PayTo) }

func (s *shop) wantTotals(earned int64, runs int32) {
	s.t.Helper()
	if s.earned() != earned || s.runs.Load() != runs {
		s.t.Errorf("the seller earned %d for %d runs of its handler, want %d for %d", s.earned(), s.runs.Load(), earned, runs)
	}
}

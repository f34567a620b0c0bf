package selling

import (
	"errors"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

func commandTakesVouchersBesideExact(t *testing.T, s *shop) {
	api, port := http.NewServeMux(), harness.FreePort()
	api.HandleFunc("/goods", goodsAtTheirWord)
	paywall := harness.Must(harness.StartServer(harness.Souk(harness.Env{"PORT": port, "SOUK_URL": s.url}, "paywall",
		"--upstream", s.serve(api), "--pay-to", s.config.PayTo, "--price", "0.01", "--timeout", "900", "--scheme", "exact,batch-settlement",
	), port, "/.well-known/stellar.toml"))
	defer paywall.Stop()

	url := paywall.URL + "/goods"
	b := s.openTab(url)
	s.wantGoods(b.call(url + "?charge=0.002"))
	b.close(url, 20_000)
	// No payment but a voucher has been made, so the listing comes from the channel.
	if item := s.awaitListing(t, s.config.PayTo); item.Resource != url || len(item.Accepts) != 2 {
		t.Errorf("listed as %+v", item)
	}
	s.wantGoods(s.send(url, s.sign(url)))
	s.wantTotals(20_000+price, 0)
}

// A payment that is pending can be collected only with the key that sent it.
func commandKeepsItsKeysAcrossACrash(t *testing.T, s *shop) {
	port, upstream := harness.FreePort(), s.serve(http.HandlerFunc(goods))
	env := harness.Env{"PORT": port, "SOUK_URL": s.facilitator.URL, "DATA_DIR": t.TempDir()}
	start := func() *harness.Server {
		command := harness.Souk(env, "paywall", "--upstream", upstream, "--pay-to", s.config.PayTo, "--price", "0.01", "--timeout", "900", "--unlisted")
		return harness.Must(harness.StartServer(command, port, "/.well-known/stellar.toml"))
	}
	first, keys := start(), make(chan string, 2)
	defer first.Kill()
	payment := s.sign(first.URL)
	s.facilitator.Once("/settle", func(_ http.ResponseWriter, r *http.Request, _ http.Handler) {
		keys <- r.Header.Get(x402.HeaderIdempotencyKey)
		first.Kill()
	})
	if response, err := s.open(t.Context(), first.URL, payment, nil); err == nil {
		response.Body.Close()
		t.Fatal("the paywall answered before its settlement")
	}

	second := start()
	defer second.Stop()
	s.facilitator.Once("/settle", func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		keys <- r.Header.Get(x402.HeaderIdempotencyKey)
		server.ServeHTTP(w, r)
	})
	s.wantGoods(s.send(second.URL, payment))
	if before, after := <-keys, <-keys; before == "" || before != after {
		t.Errorf("the key was %q, and after the restart %q", before, after)
	}
}

func commandNamesEachMistake(t *testing.T, s *shop) {
	const misconfigured = 78
	keyed := harness.Must(harness.Serve(harness.Env{
		"DATABASE_URL": pgtest.URL(t), "TESTNET_RPC_URL": s.URL, "TESTNET_SPONSOR_SECRET": s.NewAccount(0).Seed(),
		"TESTNET_CHANNEL_COUNT": "1", "TESTNET_SCHEMES": "exact", "TESTNET_REQUIRE_API_KEY": "true",
	}))
	defer keyed.Stop()
	for _, tt := range []struct {
		flags, want string
		status      int
	}{
		{"--price=$1", "--price", misconfigured},
		{"--upstream=http://127.0.0.1:1/api", "keeps each request's path", misconfigured},
		{"--openapi=missing.json", "--openapi", misconfigured},
		{"--scheme=barter", `"batch-settlement" "exact" "upto"`, misconfigured},
		{"--scheme=batch-settlement --pay-to=MA7QYNF7SOWQ3GLR2BGMZEHXAVIRZA4KVWLTJJFC7MGXUA74P7UJUAAAAAAAAAAAACJUQ", "an M address", misconfigured},
		{"--secret=short", "PAYWALL_SECRET", misconfigured},
		{"--data-dir=/dev/null", "PAYWALL_SECRET", misconfigured},
		{"--url=" + keyed.URL, "needs a valid key", misconfigured},
		{"--url=" + keyed.URL + " --facilitator-api-key=wrong", "needs a valid key", misconfigured},
		{"--url=http://127.0.0.1:1", "is a facilitator at", 1},
	} {
		args := "paywall --upstream=http://127.0.0.1:1 --price=1 --pay-to=" + keypair.MustRandom().Address() + " " + tt.flags
		output, err := harness.Souk(harness.Env{"PORT": harness.FreePort(), "SOUK_URL": s.url}, strings.Fields(args)...).CombinedOutput()
		if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != tt.status || !strings.Contains(string(output), tt.want) {
			t.Errorf("%s: got %v, want status %d and %q:\n%s", tt.flags, err, tt.status, tt.want, output)
		}
	}
}

//go:build slow

package gateway

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/souk402/souk/internal/gateway"
	"github.com/souk402/souk/internal/gateway/gatewaytest"
	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

// The official facilitator ignores Idempotency-Key, and calls a landed payment invalid.
func TestJ13TheOfficialFacilitatorServesTooEvenIfItsAnswerIsLost(t *testing.T) {
	t.Parallel()
	// Any faster, and it would find the buyer's authorization too long-lived.
	network := sandboxtest.Start(t, sandboxtest.LedgerTime(3*time.Second))
	payer, payTo := network.NewAccount(100*price), network.NewAccount(0).Address()
	official, err := harness.Official(network.URL)
	check(t, err)
	defer official.Stop()
	supported, err := (&x402.Client{URL: official.URL}).Supported(t.Context())
	check(t, err)
	network.Fund(supported.Signers["stellar:*"][0])

	target, _ := url.Parse(official.URL)
	var settlements atomic.Int32
	lossy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		proxy := httputil.NewSingleHostReverseProxy(target)
		if r.URL.Path == "/settle" && settlements.Add(1) == 2 {
			gatewaytest.LoseAnswer(w, r, proxy)
		}
		proxy.ServeHTTP(w, r)
	}))
	defer lossy.Close()
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, `{"words":2}`) }))
	defer api.Close()

	port, file := harness.FreePort(), filepath.Join(t.TempDir(), "gateway.toml")
	check(t, os.WriteFile(file, []byte(fillIn(gateway.Starter, payTo, port, lossy.URL, api.URL)), 0o600))
	env := harness.Env{"TESTNET_RPC_URL": network.URL, "DATABASE_URL": pgtest.URL(t), "DATA_DIR": t.TempDir()}
	selling, err := harness.StartServer(harness.Souk(env, "gateway", file), port, jobapi.ManifestPath)
	check(t, err)
	defer selling.Stop()
	for range 2 {
		output, said, err := souk(env.With(harness.Env{"SOUK_PAYER_SECRET": payer.Seed()}), "pay", "--dev", selling.URL+"/services/word-count/jobs", "-d", input)
		if err != nil || output != `{"words":2}`+"\n" {
			t.Fatalf("got %q, %v\n%s\n%s\n%s", output, err, said, selling.Output(), official.Output())
		}
	}
	if got := network.Balance(network.USDC(), payTo); got != 2*price || settlements.Load() < 3 {
		t.Errorf("the seller received %d after %d calls to settle", got, settlements.Load())
	}
}

func fillIn(starter, payTo, port, facilitatorURL, apiURL string) string {
	return strings.NewReplacer(
		`pay_to = ""`, fmt.Sprintf("pay_to = %q", payTo), ":8402", ":"+port, "http://127.0.0.1:8080", facilitatorURL, "http://127.0.0.1:3000", apiURL,
	).Replace(starter)
}

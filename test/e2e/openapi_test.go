//go:build slow

package e2e

import (
	"bytes"
	"flag"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/internal/prepaid/prepaidclient"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

var (
	phases   = flag.String("phases", "fuzzing", "schemathesis's phases; add coverage for a longer search")
	examples = flag.String("examples", "12", "schemathesis's cases for each operation")
)

func TestTheServiceKeepsToItsOpenAPIDocument(t *testing.T) {
	port := harness.FreePort()
	dev, err := harness.StartServer(harness.Souk(harness.Env{"PORT": port, "RATE_LIMIT_PER_MINUTE": "1000000"}, "dev", "--ledger-time=200ms"), port, "/ready")
	must(t, err)
	t.Cleanup(dev.Stop)
	must(t, dev.Await("the samples", func() bool { return strings.Contains(dev.Output(), "Ctrl-C") }))

	payee := find(t, dev.URL+"/discovery/resources", `"payTo":"(\w+)"`)
	origin := shop(t, x402.Requirements{
		Scheme: x402.SchemeExact, Network: stellar.Testnet.ID, Asset: stellar.Testnet.USDC, PayTo: payee,
		Amount: "100000", MaxTimeoutSeconds: 60, Extra: x402.SponsoredFees(),
	})
	_, changes := call(dev.URL+"/discovery/changes", nil)
	_, settlements := call(dev.URL+"/settlements?payTo="+payee, nil)
	known, _ := json.Marshal(map[string]any{
		"id": matches(t, changes, `"id":"([0-9a-f-]{36})"`), "hash": matches(t, settlements, `"transaction":"(\w{64})"`),
		"payTo": []string{payee}, "account": []string{payee}, "network": []string{stellar.Testnet.ID}, "amount": []string{"0.01"},
		"query": []string{"weather", "translate under 1 cent"}, "name": []string{"souk.css", "icon.svg"}, "method": []string{"GET", "tools/list"},
		// The sample tool fails on other input, which the billing proxy rightly reports as 502.
		"tool_name": []string{"count_words"}, "input": []any{map[string]string{"text": "two words"}},
	})
	tokens, _ := json.Marshal(signIn(t, dev))
	hooks, err := filepath.Abs("testdata/hooks.py")
	must(t, err)

	run := exec.Command("schemathesis", "run", guard(t, dev.URL, origin)+"/openapi.json",
		"--checks=not_a_server_error,status_code_conformance,content_type_conformance,response_headers_conformance,response_schema_conformance",
		"--phases="+*phases, "--mode=all", "--seed=1", "--max-examples="+*examples, "--generation-database=none", "--no-shrink",
		"--suppress-health-check=all", "--continue-on-failure", "--request-timeout=60", "--no-color")
	run.Dir = t.TempDir()
	run.Env = harness.Env{
		"SCHEMATHESIS_HOOKS": hooks, "PYTHONDONTWRITEBYTECODE": "1", "PYTHONHASHSEED": "1",
		"STAND_IN_ORIGIN": origin, "KNOWN_VALUES": string(known), "TOKENS": string(tokens),
	}.List()
	output, err := run.CombinedOutput()
	t.Logf("%s", output)
	must(t, err)
}

// matches returns the distinct values of the pattern's group.
func matches(t *testing.T, text, pattern string) (values []string) {
	t.Helper()
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		if !slices.Contains(values, match[1]) {
			values = append(values, match[1])
		}
	}
	if values == nil {
		t.Fatalf("nothing matches %s in %s", pattern, text)
	}
	return values
}

// signIn returns the owner's token and both kinds of key for the sample buyer's prepaid account.
func signIn(t *testing.T, dev *harness.Server) []string {
	seed, err := os.ReadFile(matches(t, dev.Output(), `SOUK_PAYER_SECRET_FILE=(\S+)`)[0])
	must(t, err)
	wallet, err := prepaidclient.SignIn(t.Context(), dev.URL, &buyer.Buyer{
		Signer: buyer.KeySigner{Key: keypair.MustParseFull(strings.TrimSpace(string(seed)))}, Chains: []buyer.Chain{{Network: stellar.Testnet, Assets: []stellar.Asset{stellar.Testnet.DefaultAsset()}}},
	})
	must(t, err)
	tokens := []string{wallet.Bearer}
	for _, kind := range []string{"consumer", "provider"} {
		key, err := wallet.NewKey(t.Context(), kind)
		must(t, err)
		tokens = append(tokens, key.Secret)
	}
	return tokens
}

// guard returns a proxy for the service. Should the hooks ever miss a generated
// URL, the request stops here and the test fails.
func guard(t *testing.T, service, origin string) string {
	target, err := url.Parse(service)
	must(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	urlField := regexp.MustCompile(`"(?:endpoint_)?url":\s*("[^"]*")?`)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		form, _ := url.ParseQuery(r.URL.RawQuery + "&" + string(body))
		sent := form["url"]
		for _, match := range urlField.FindAllSubmatch(body, -1) {
			sent = append(sent, strings.Trim(string(match[1]), `"`))
		}
		if slices.ContainsFunc(sent, func(value string) bool { return value != origin }) {
			t.Errorf("%s %s carries a URL other than the stand-in: %q", r.Method, r.URL.Path, sent)
			http.Error(w, "not forwarded", http.StatusBadGateway)
			return
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

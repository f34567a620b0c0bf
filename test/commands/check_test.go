package commands

import (
	"encoding/base64"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
	"github.com/souk402/souk/test/market"
)

func run(t *testing.T, env harness.Env, status int, mentions string, args ...string) {
	t.Helper()
	cmd := harness.Souk(env, args...)
	if output, _ := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != status || !strings.Contains(string(output), mentions) {
		t.Errorf("souk %q ended with %d, want %d and %q in:\n%s", args, cmd.ProcessState.ExitCode(), status, mentions, output)
	}
}

func TestACheckPassesExactlyWhenAPaymentSettlesAndLists(t *testing.T) {
	t.Parallel()
	network := sandboxtest.Start(t)
	seller := network.NewAccount(0).Address()
	env := harness.Env{
		"DATABASE_URL": pgtest.URL(t), "TESTNET_RPC_URL": network.URL, "TESTNET_SPONSOR_SECRET": network.NewAccount(0).Seed(),
		"TESTNET_CHANNEL_COUNT": "2", "DISCOVERY_ALLOW_LOOPBACK": "true", "ORIGIN_CHECKS_PER_HOST_PER_MINUTE": "600",
	}
	serve := func(env harness.Env) string {
		server, err := harness.Serve(env)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(server.Stop)
		return server.URL
	}
	// The checks go to a replica that has no facilitator.
	facilitator, payer := &x402.Client{URL: serve(env)}, network.NewAccount(1e9)
	env["SOUK_URL"] = serve(env.With(harness.Env{"ROLES": "discovery"}))
	pool := pgtest.Open(t, env["DATABASE_URL"])

	const casePayTo = "GB2GT2V6JLZWJH2JU6W5VXE7BWJ2G6VFNU7ZKR5XVR5EORJ3UVJRWKSD"
	for _, tt := range []struct {
		file, old, with, body string
		fault                 string
	}{
		{file: "check-timeout-1200"},
		{file: "check-timeout-1200", old: "1200", with: "31536000", fault: "Stock buyers cannot pay"},
		{file: "check-timeout-1200", old: "1200", with: "5", fault: "maxTimeoutSeconds"},
		{file: "check-timeout-1200", old: `"exact"`, with: `"barter"`, fault: "scheme"},
		{file: "check-timeout-1200", old: `"exact"`, with: `"upto"`, fault: "settlementContract"},
		{file: "check-timeout-1200", old: stellar.Testnet.USDC, with: stellar.Pubnet.USDC, fault: "The asset must be"},
		{file: "check-timeout-1200", old: casePayTo, with: market.Account(), fault: "trustline"},
		{file: "check-unsponsored", fault: "extra.areFeesSponsored"},
		{file: "ref-fix-wrong-place", fault: `"#/properties/output/properties/example"`},
		{file: "empty-probe-500", body: `{"ports":["Brest"]}`},
	} {
		text, err := os.ReadFile("testdata/" + tt.file + ".json")
		if err != nil {
			t.Fatal(err)
		}
		shop := httptest.NewUnstartedServer(nil)
		url := "http://" + shop.Listener.Addr().String() + "/tides"
		demand := []byte(strings.NewReplacer(tt.old, tt.with).Replace(string(text)))
		demand = []byte(strings.NewReplacer("http://127.0.0.1:PORT/tides", url, casePayTo, seller).Replace(string(demand)))
		shop.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if body, _ := io.ReadAll(r.Body); tt.body != "" && !strings.Contains(string(body), "ports") {
				w.WriteHeader(http.StatusInternalServerError)
				return
			}
			w.Header().Set(x402.HeaderPaymentRequired, base64.StdEncoding.EncodeToString(demand))
			w.WriteHeader(http.StatusPaymentRequired)
		})
		shop.Start()
		t.Cleanup(shop.Close)

		status := map[bool]int{true: 0, false: 1}[tt.fault == ""]
		if tt.body != "" {
			run(t, env, status, tt.fault, "check", url, "-d", tt.body)
		} else {
			run(t, env, status, tt.fault, "check", url)
			run(t, env, status, tt.fault, "check", "--local", url)
		}

		sold, _ := x402.ReadDemand(demand)
		terms := sold.Options()[0].Requirements
		// Stock buyers sign for all of the timeout.
		expiry := network.Latest().Sequence + uint32(terms.MaxTimeoutSeconds+4)/5
		signed := network.Pay(sandboxtest.Payment{Payer: payer, To: terms.PayTo, Amount: 10000, Expiry: expiry})
		answer, header, err := facilitator.Settle(t.Context(), x402.Request{Version: 2, Requirements: terms, Payload: x402.Payload{
			Version: 2, Accepted: terms, Payload: x402.TransactionPayload(signed), Resource: sold.Resource, Extensions: sold.Extensions,
		}}, "")
		var outcomes map[string]bazaar.Outcome
		_ = x402.DecodeHeader(header, &outcomes) // A refused payment has no header.
		if lists := answer.Success && outcomes["bazaar"].Status != "rejected"; err != nil || lists != (tt.fault == "") {
			t.Fatalf("%+v: the payment gave %+v and %+v, %v", tt, answer, outcomes, err)
		}
		switch {
		case tt.fault == "":
			waitfor.True(t, url+" to be published", func() bool {
				found, _ := bazaar.Find(t.Context(), pool, url)
				return len(found) == 1 && found[0].State == bazaar.Published
			})
		case answer.Success:
			run(t, env, 1, "made no listing. bazaar_schema_invalid", "check", url)
		}
	}
}

func TestABusyServiceIsWaitedForAndIsNoFailure(t *testing.T) {
	t.Parallel()
	var requests atomic.Int32
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if requests.Add(1) <= 2 {
			w.Header().Set("Retry-After", "1")
			http.Error(w, `{"error":{"code":"check_host_busy","reason":"Wait.","retryable":true}}`, http.StatusTooManyRequests)
			return
		}
		_, _ = io.WriteString(w, `{"result":"confirmed"}`)
	}))
	defer service.Close()
	env := harness.Env{"SOUK_URL": service.URL}
	run(t, env, 75, "was not checked", "check", "--no-wait", service.URL+"/weather")
	run(t, env, 0, "PASS", "check", service.URL+"/weather")
}

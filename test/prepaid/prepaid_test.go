//go:build slow

// Package prepaid uses prepaid balances through the souk binary, as users and operators do.
package prepaid

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

type world struct {
	*sandboxtest.Sandbox
	t        *testing.T
	treasury *keypair.Full
	// base is what every command gets; service adds what only a facilitator needs.
	base, service harness.Env
}

func newWorld(t *testing.T, databaseURL string) *world {
	w := &world{Sandbox: sandboxtest.Start(t, sandboxtest.LedgerTime(100*time.Millisecond)), t: t}
	port := harness.FreePort()
	w.treasury = w.NewAccount(0)
	w.base = harness.Env{"DATABASE_URL": databaseURL, "DATA_DIR": t.TempDir(), "TESTNET_RPC_URL": w.URL, "BAZAAR_ENABLED": "false", "SOUK_URL": "http://127.0.0.1:" + port}
	w.service = w.base.With(harness.Env{
		"PORT": port, "TESTNET_SPONSOR_SECRET": w.NewAccount(0).Seed(), "TESTNET_CHANNEL_COUNT": "8", "DISCOVERY_ALLOW_LOOPBACK": "true",
		"PREPAID_ENABLED": "true", "PREPAID_TREASURY_SECRET": w.treasury.Seed(), "RECEIPT_SIGNING_SECRET": rand.Text() + rand.Text(),
	})
	return w
}

func (w *world) keep(server *harness.Server, err error) *harness.Server {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
	w.t.Cleanup(func() {
		if server.Kill(); w.t.Failed() {
			w.t.Log(server.Output())
		}
	})
	return server
}

func (w *world) as(user *keypair.Full) harness.Env {
	return w.base.With(harness.Env{"SOUK_PAYER_SECRET": user.Seed()})
}

// run checks a command's exit status and that it prints the wanted pattern, whose match it returns.
func (w *world) run(env harness.Env, status int, want string, args ...string) string {
	w.t.Helper()
	cmd := harness.Souk(env, args...)
	output, _ := cmd.CombinedOutput()
	match := regexp.MustCompile(want).Find(output)
	if cmd.ProcessState.ExitCode() != status || match == nil {
		w.t.Fatalf("souk %s ended with %d, want %d and %q:\n%s", strings.Join(args, " "), cmd.ProcessState.ExitCode(), status, want, output)
	}
	return string(match)
}

// send returns status 0 if no answer came.
func (w *world) send(method, path, key, idempotencyKey, body string) (int, []byte) {
	req, _ := http.NewRequestWithContext(w.t.Context(), method, w.base["SOUK_URL"]+path, strings.NewReader(body))
	req.Header = http.Header{"Content-Type": {"application/json"}, "X-Api-Key": {key}}
	if idempotencyKey != "" {
		req.Header.Set("Idempotency-Key", idempotencyKey)
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return 0, nil
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	if err != nil {
		return 0, nil
	}
	return resp.StatusCode, answer
}

// openGateway sells the agent at an endpoint for a cent, and returns the gateway's URL.
func (w *world) openGateway(seller *keypair.Full, endpoint string) string {
	did := w.run(w.as(seller), 0, `did:pkh:\S+`, "prepaid", "balance")
	port := harness.FreePort()
	cmd := harness.Souk(w.base, "gateway", "a2a", endpoint, "--did", did, "--price=0.01", "--port", port)
	return w.keep(harness.StartServer(cmd, port, "/.well-known/agent-card.json")).URL
}

func TestUnsafeSettingsAreRefused(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "postgres://127.0.0.1:1/never_reached")
	for want, change := range map[string]harness.Env{
		"PREPAID_TREASURY_SECRET: set it":       {"PREPAID_TREASURY_SECRET": ""},
		"PREPAID_TREASURY_SECRET: .* a sponsor": {"PREPAID_TREASURY_SECRET": w.service["TESTNET_SPONSOR_SECRET"]},
		"PREPAID_TREASURY_ADDRESS: it is not":   {"PREPAID_TREASURY_ADDRESS": "G"},
		"RECEIPT_SIGNING_SECRET: set it":        {"RECEIPT_SIGNING_SECRET": "short"},
		"PREPAID_NETWORK: .* not one of":        {"PREPAID_NETWORK": "pubnet"},
		"PREPAID_ASSET: it must name":           {"PREPAID_ASSET": "EURC"},
		"PREPAID_ASSET: .* dollar":              {"PREPAID_ASSET": "XLM", "TESTNET_ASSETS": w.XLM() + ":XLM:7"},
		"PREPAID_ASSET: it must have 6 to":      {"TESTNET_ASSETS": w.USDC() + ":USDC:2"},
		"PREPAID_PUBLIC_URL: set it":            {"HOST": "0.0.0.0"},
		"PREPAID_PUBLIC_URL: it must be https":  {"PREPAID_PUBLIC_URL": "http://souk.example.com"},
	} {
		w.run(w.service.With(change), 78, want, "serve")
	}
}

func TestItIsOffByDefault(t *testing.T) {
	t.Parallel()
	w := newWorld(t, pgtest.URL(t))
	w.keep(harness.Serve(w.service.With(harness.Env{"PREPAID_ENABLED": ""})))
	w.run(w.as(w.NewAccount(0)), 1, "PREPAID_ENABLED", "prepaid", "balance")
	w.run(w.base, 1, "never been enabled", "prepaid", "reconcile")
	if status, _ := w.send(http.MethodGet, "/verify", "", "", ""); status != http.StatusNotFound {
		t.Errorf("the receipt page answers %d", status)
	}
}

func TestCommandsWorkWithTheRolesApart(t *testing.T) {
	t.Parallel()
	w := newWorld(t, pgtest.URL(t))
	w.keep(harness.Serve(w.service.With(harness.Env{"ROLES": "facilitator"})))
	w.keep(harness.Serve(w.base.With(harness.Env{"ROLES": "worker"})))
	payer, seller := w.NewAccount(10*sandbox.Unit), w.NewAccount(0)

	agent := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			_, _ = io.WriteString(rw, `{"name":"Oracle","url":"http://`+r.Host+`"}`)
		} else if body, _ := io.ReadAll(r.Body); bytes.Contains(body, []byte(`"message/send"`)) {
			_, _ = io.WriteString(rw, `{"jsonrpc":"2.0","id":1,"result":{"kind":"message","parts":[{"kind":"text","text":"forty-two"}]}}`)
		}
	}))
	defer agent.Close()
	shop := w.openGateway(seller, agent.URL)

	w.run(w.as(payer), 1, "0 USDC is available and 0.01 USDC is required", "pay", "--a2a", "why?", shop)
	w.run(w.as(payer), 1, "not a decimal number", "prepaid", "deposit", "1,5")
	w.run(w.as(payer), 0, "Deposited 5 USDC in transaction", "prepaid", "deposit", "5")
	w.run(w.as(payer), 1, "raise --max", "pay", "--a2a", "why?", "--max=0.001", shop)
	w.run(w.as(payer), 0, `Paid 0.01 USDC to did:pkh:.*\nforty-two\n`, "pay", "--a2a", "why?", shop)
	w.run(w.as(seller), 0, "Withdrew 0.01 USDC", "prepaid", "withdraw", "0.01")
	if earned := w.Balance(w.USDC(), seller.Address()); earned != sandbox.Unit/100 {
		t.Errorf("the seller holds %d", earned)
	}
	w.run(w.base, 0, `Owed to users: +4.99 USDC\n.*\nHeld on chain: +4.99 USDC`, "prepaid", "reconcile")

	w.run(w.base, 0, "frozen", "prepaid", "freeze")
	w.run(w.as(payer), 1, "frozen", "prepaid", "withdraw", "1")
	forgotten, err := w.Land(w.Envelope(sandboxtest.Payment{Payer: w.treasury, To: payer.Address(), Amount: sandbox.Unit}))
	if err != nil {
		t.Fatal(err)
	}
	w.CloseLedger()
	w.run(w.base, 1, forgotten+" +1 USDC to "+payer.Address(), "prepaid", "reconcile", "--unfreeze")
	w.run(w.base, 0, "Booked", "prepaid", "book", forgotten)
	w.run(w.base, 1, "too soon", "prepaid", "reconcile", "--unfreeze", "--wait=0s")
	w.CloseLedgers(3000)
	w.run(w.base, 0, "not frozen", "prepaid", "reconcile", "--unfreeze")
	w.run(w.as(payer), 0, `"available": "3.99"`, "prepaid", "balance", "--json")
}

func TestReplicaWithoutTheSettingStillTakesDeposits(t *testing.T) {
	t.Parallel()
	w := newWorld(t, pgtest.URL(t))
	plain := w.keep(harness.Serve(w.service.With(harness.Env{"PREPAID_ENABLED": "", "PORT": harness.FreePort()})))
	w.keep(harness.Serve(w.service)).Kill() // It opens the book, after the other has started.

	payer := w.NewAccount(sandbox.Unit)
	wallet := w.NewSmartAccount(payer.Address())
	w.Mint(w.USDC(), wallet, sandbox.Unit)
	offer := x402.PaymentRequired{Accepts: []x402.Requirements{{
		Scheme: x402.SchemeExact, Network: stellar.Testnet.ID, Asset: w.USDC(), PayTo: w.treasury.Address(),
		Amount: fmt.Sprint(sandbox.Unit), MaxTimeoutSeconds: 60, Extra: x402.SponsoredFees(),
	}}}
	pay := func(path, from string) string {
		body := harness.Must(json.Marshal(harness.Pay(w.Network, offer, from, payer)))
		_, answer := harness.Send(http.MethodPost, plain.URL+path, string(body))
		return string(answer)
	}
	waitfor.True(t, "a deposit to land", func() bool {
		pay("/settle", payer.Address())
		return w.Balance(w.USDC(), payer.Address()) == 0
	})
	waitfor.True(t, "its credit", func() bool { return strings.Contains(w.run(w.base, 0, "Owed.*", "prepaid", "reconcile"), " 1 USDC") })
	waitfor.True(t, "a contract's to be refused", func() bool { return strings.Contains(pay("/verify", wallet), "prepaid_contract_payer") })
}

//go:build slow

package network

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/txnbuild"

	"github.com/souk402/souk/internal/gateway"
	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/test/harness"
)

func startServer(t *testing.T, cmd *exec.Cmd, port, path string) *harness.Server {
	t.Helper()
	server, err := harness.StartServer(cmd, port, path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if server.Stop(); t.Failed() {
			t.Log(server.Output())
		}
	})
	return server
}

// stockClients makes a sale with the npm packages, and follows it into the catalog and its log.
func (w *world) stockClients(t *testing.T, payer, payee *keypair.Full) {
	env := harness.Env{"PORT": harness.FreePort(), "FACILITATOR_URL": w.client["SOUK_URL"], "PAY_TO": payee.Address(), "ASSET": w.token}
	resource := startServer(t, harness.Node(env, "js/seller.mjs"), env["PORT"], "/health").URL + "/weather"
	env = harness.Env{"PAYER_SECRET": payer.Seed(), "RPC_URL": w.relay.secureURL, "NODE_EXTRA_CA_CERTS": w.relay.certificateFile}
	var got map[string]any
	if err := harness.RunJSON(harness.Node(env, "js/buyer.mjs", resource+"?city=Oslo"), &got); err != nil || got["body"] != `{"celsius":4}` {
		t.Fatalf("the buyer got %v, %v", got, err)
	}
	w.expectBalance(t, w.token, payee.Address(), funds+price)

	var page struct {
		Items []struct {
			Souk struct {
				Options []struct {
					Listing    string `json:"listing"`
					Name       string `json:"name"`
					Receivable bool   `json:"receivable"`
				} `json:"options"`
			} `json:"souk"`
		} `json:"items"`
	}
	await(t, "the listing, with its token's facts", func() bool {
		harness.Check(json.Unmarshal(harness.Get(w.client["SOUK_URL"]+"/discovery/resources?payTo="+payee.Address()), &page))
		return len(page.Items) == 1 && page.Items[0].Souk.Options[0].Name != ""
	})
	option := page.Items[0].Souk.Options[0]
	if option.Name != symbol+":"+w.issuer.Address() || !option.Receivable {
		t.Errorf("the facts are %+v", option)
	}
	souk(t, w.client, resource, "audit", option.Listing)
}

// commands sells through the paywall to a wallet, under upto and then through a payment channel. The seller redeems alone, and the buyer at last withdraws alone.
func (w *world) commands(t *testing.T, payer, payee *keypair.Full) {
	const charge = 40_000
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X402-Charge", "0.004")
		_, _ = io.WriteString(w, "goods")
	}))
	defer api.Close()
	w.awaitContracts(t)
	port := harness.FreePort()
	url := startServer(t, harness.Souk(w.client.With(harness.Env{"PORT": port}), "paywall", "--upstream", api.URL, "--pay-to", payee.Address(),
		"--price", "0.01", "--asset", w.token+":"+symbol+":7", "--scheme", "upto,batch-settlement"), port, "/.well-known/stellar.toml").URL + "/goods"
	buyer, seller := w.client.With(harness.Env{"DATA_DIR": t.TempDir()}), w.client.With(harness.Env{"SOUK_OWNER_SECRET": payee.Seed()})
	souk(t, buyer, "", "wallet", "new")
	harness.Check(os.WriteFile(filepath.Join(buyer["DATA_DIR"], "wallet", "key"), []byte(payer.Seed()), 0o600))

	souk(t, buyer, "goods", "pay", url)
	w.expectBalance(t, w.token, payee.Address(), funds+charge)
	souk(t, buyer, "goods", "wallet", "channel", "open", url, "--deposit", "0.2")
	souk(t, buyer, "goods", "pay", url)
	souk(t, seller, "Redeemed 0.008 "+symbol, "vouchers", "redeem")
	souk(t, buyer, "goods", "pay", url)
	souk(t, buyer, "0.188 "+symbol+" was refunded", "wallet", "channel", "close", url)

	souk(t, buyer, "goods", "wallet", "channel", "open", url, "--deposit", "0.2")
	await(t, "the withdrawal", func() bool {
		time.Sleep(w.ledgerTime())
		return strings.Contains(souk(t, buyer, "", "wallet", "channel", "close", url, "--alone"), "0.196 "+symbol+" was refunded")
	})
	w.expectBalance(t, w.token, payee.Address(), funds+5*charge)
	w.expectBalance(t, w.token, payer.Address(), funds-5*charge)
}

func (w *world) gateway(t *testing.T, _, payee *keypair.Full) {
	if w.usdcHolder == nil {
		t.Skip("the gateway sells only for USDC: set TEST_USDC_SECRET to the key of an account that holds 0.01")
	}
	usdc := txnbuild.CreditAsset{Code: "USDC", Issuer: stellar.Testnet.USDCIssuer}
	w.deploy(t, harness.Must(usdc.ToXDR()))
	w.issue(t, []*keypair.Full{payee}, trust(payee, usdc))
	const output = `{"words":2}`
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, output) }))
	defer api.Close()
	port, file := harness.FreePort(), filepath.Join(t.TempDir(), "gateway.toml")
	harness.Check(os.WriteFile(file, []byte(strings.NewReplacer(
		`pay_to = ""`, fmt.Sprintf("pay_to = %q", payee.Address()), ":8402", ":"+port,
		"http://127.0.0.1:8080", w.client["SOUK_URL"], "http://127.0.0.1:3000", api.URL,
	).Replace(gateway.Starter)), 0o600))
	shop := startServer(t, harness.Souk(w.client.With(harness.Env{"DATABASE_URL": pgtest.URL(t)}), "gateway", file), port, jobapi.ManifestPath)

	buyer := w.client.With(harness.Env{"SOUK_PAYER_SECRET": w.usdcHolder.Seed()})
	souk(t, buyer, output, "pay", "--dev", "--max=0.01", shop.URL+"/services/word-count/jobs", "-d", `{"text":"one two"}`)
	w.expectBalance(t, stellar.Testnet.USDC, payee.Address(), price)
}

func (w *world) prepaid(t *testing.T, payer, _ *keypair.Full) {
	user := w.client.With(harness.Env{"SOUK_PAYER_SECRET": payer.Seed()})
	souk(t, user, "Deposited 5 "+symbol, "prepaid", "deposit", "5")
	w.expectBalance(t, w.token, payer.Address(), funds-5*sandbox.Unit)
	souk(t, user, "Withdrew 2 "+symbol, "prepaid", "withdraw", "2")
	w.expectBalance(t, w.token, payer.Address(), funds-3*sandbox.Unit)
	// The treasury was opened with funds of its own.
	if report := souk(t, w.service, "", "prepaid", "reconcile"); !regexp.MustCompile(`(?s)Owed to users: +3 .*Held on chain: +103 `).MatchString(report) {
		t.Errorf("the reconciliation says:\n%s", report)
	}
}
